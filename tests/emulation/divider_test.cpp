#include <gtest/gtest.h>

#include <random>

#include "platform/cuda/space.h"

namespace eaves::cuda {
namespace {

TEST(Divider, IsExactUpTo2To63) {
  std::mt19937_64 random(1);
  const auto any_size = [&] { return static_cast<std::int64_t>(random() >> (1 + random() % 63)); };
  for (int round = 0; round < 200000; ++round) {
    const std::int64_t divisor = std::max<std::int64_t>(any_size(), 1);
    const std::int64_t multiple = any_size() / divisor * divisor;
    for (const std::int64_t n :
         {any_size(), multiple, std::max<std::int64_t>(multiple - 1, 0), INT64_MAX}) {
      std::int64_t quotient = n;
      ASSERT_EQ(Divider(divisor).take(quotient), n % divisor) << n << " / " << divisor;
      ASSERT_EQ(quotient, n / divisor);
    }
  }
}

TEST(Divider, IsExactIn32BitsUpTo2To31) {
  std::mt19937 random(1);
  const auto any_size = [&] { return static_cast<int>(random() >> (1 + random() % 31)); };
  for (int round = 0; round < 200000; ++round) {
    const int divisor = round == 0 ? INT32_MAX : std::max(any_size(), 1);
    const int multiple = any_size() / divisor * divisor;
    for (const int n : {any_size(), multiple, std::max(multiple - 1, 0), INT32_MAX}) {
      int quotient = n;
      ASSERT_EQ(Divider(divisor).take(quotient), n % divisor) << n << " / " << divisor;
      ASSERT_EQ(quotient, n / divisor);
    }
  }
}

}  // namespace
}  // namespace eaves::cuda
