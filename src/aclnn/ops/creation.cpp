#include <algorithm>

#include "aclnn/function.h"

namespace eaves::acl {
namespace {

// The multiplier is odd, so the counters of a seed never meet.
RandomOptions drawn(DType dtype, std::uint64_t seed, std::uint64_t counter) {
  return {dtype, static_cast<int64_t>(seed + counter * 0x9E3779B97F4A7C15)};
}

double rounded_down(double x, DType dtype) {
  if (dtype == DType::float64 || !std::isfinite(x)) return x;
  const bool is_half = dtype == DType::float16;
  const int digits = is_half ? 10 : (dtype == DType::bfloat16 ? 7 : 23);
  const double spacing = std::ldexp(1.0, std::max(std::ilogb(x), is_half ? -14 : -126) - digits);
  return std::floor(x / spacing) * spacing;
}

}  // namespace

/// aclnn_fill_scalar.h: Sets every element to value.
void InplaceFillScalar(Out x, Scalar value) { copy(x, value); }

/// aclnn_zero.h: Sets every element to 0.
void InplaceZero(Out x) { copy(x, 0); }

/// aclnn_arange.h: start, start + step and so on, up to stop.
void Arange(Scalar start, Scalar stop, Scalar step, Out y) {
  const double length = number(stop) - number(start);
  const double count = std::ceil(length / number(step));
  expect(count >= 0 && std::isfinite(count), "step", "one that leads from start to stop",
         number(step));
  // A caller may have counted in float32.
  const double rough = std::ceil(static_cast<float>(length) / static_cast<float>(number(step)));
  const auto size = static_cast<double>(y.numel());
  expect(size == count || size == rough, "y", text(count) + " elements", y.shape());
  put(y, [&] {
    const Tensor steps = iota(y.numel(), y.device());
    return add(mul(is_floating(y.dtype()) ? cast(steps, DType::float64) : steps, step), start);
  });
}

/// aclnn_uniform.h: Uniform values from low up to, but never, high. Each seed and counter have a
/// sequence of their own.
void InplaceUniform(Out x, double low, double high, int64_t seed, int64_t counter) {
  require_floating(x, "x", kCaller);
  const double least = -rounded_down(-low, x.dtype());
  const double most = low == high ? least : rounded_down(std::nextafter(high, low), x.dtype());
  expect(low <= high && least <= most && std::isfinite(high - low), "high",
         "a finite range from low with a value of x's dtype in it", high);
  put(x, [&] {
    if (low == 0 && high == 1) return rand_like(like(x), drawn(x.dtype(), seed, counter));
    const Tensor unit = rand_like(like(x), drawn(compute_type(x.dtype()), seed, counter));
    return clamp(add(low, unit, {high - low}), least, most);
  });
}

/// aclnn_normal_out.h: Normal values. Each seed and counter have a sequence of their own.
void NormalFloatFloat(float mean, float std, int64_t seed, int64_t counter, Out y) {
  require_floating(y, "y", kCaller);
  expect(std >= 0, "std", "zero or more", double{std});
  put(y, [&] {
    if (mean == 0 && std == 1) return randn_like(like(y), drawn(y.dtype(), seed, counter));
    return add(mean, randn_like(like(y), drawn(compute_type(y.dtype()), seed, counter)), {std});
  });
}

}  // namespace eaves::acl
