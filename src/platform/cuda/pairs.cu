#include "platform/cuda/pairs.h"

#include <cub/device/device_radix_sort.cuh>

namespace eaves::cuda {

Pairs::Pairs(const Plan& plan, std::int64_t count)
    : plan_(plan),
      count_(count),
      memory_(plan, 4 * count * static_cast<std::int64_t>(sizeof(std::int64_t))),
      keys_{memory_.get<std::uint64_t>(), memory_.get<std::uint64_t>() + count},
      values_{memory_.get<std::int64_t>() + 2 * count, memory_.get<std::int64_t>() + 3 * count} {}

void Pairs::sort(int bits) {
  if (bits == 0 || count_ < 2) return;
  const DeviceScope scope(plan_.device);
  cub::DoubleBuffer<std::uint64_t> keys(keys_[current_], keys_[1 - current_]);
  cub::DoubleBuffer<std::int64_t> values(values_[current_], values_[1 - current_]);
  std::size_t bytes = 0;
  const auto run = [&](void* room) {
    check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, values, count_, 0, bits,
                                          stream_of(plan_)));
  };
  run(nullptr);
  run(Scratch(plan_, static_cast<std::int64_t>(bytes)).get());
  current_ ^= keys.selector;
}

}  // namespace eaves::cuda
