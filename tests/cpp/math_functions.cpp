#include "math_functions.h"

#include <string_view>

#include "math/special.h"
#include "platform/cpu/lanes.h"

namespace {

template <class V>
void evaluate_as(std::string_view name, const float* x, const float* y, float* out,
                 std::size_t count) {
  const auto apply = [&](auto f) {
    for (std::size_t i = 0; i < count; i += V::kWidth)
      f(V::load(x + i), V::load(y + i)).store(out + i);
  };
#define EAVES_CASE(f) \
  if (name == #f) apply([](V a, V /*unused*/) { return f(a); });
  EAVES_UNARY_FUNCTIONS(EAVES_CASE)
  if (name == "pow") apply([](V a, V b) { return pow(a, b); });
  if (name == "fmod") apply([](V a, V b) { return fmod(a, b); });
}

}  // namespace

void evaluate(const char* name, Precision precision, const float* x, const float* y, float* out,
              std::size_t count) {
  if (precision == Precision::coarse)
    return evaluate_as<eaves::math::CoarseLanes>(name, x, y, out, count);
  evaluate_as<eaves::math::FineLanes>(name, x, y, out, count);
}
