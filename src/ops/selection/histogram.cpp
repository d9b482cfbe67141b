#include "skeleton/histogram.h"

#include <cmath>

#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "skeleton/sizing.h"

namespace eaves {
namespace {

constexpr Site kHistc = "histc";

Tensor limits_of(const Tensor& x, std::int64_t bins, double min, double max) {
  const Aside aside;
  Tensor limits = Tensor::empty(2, compute_type(x.dtype()), x.device());
  const Tensor low = limits.narrow(0, 0, 1);
  const Tensor high = limits.narrow(0, 1, 1);
  const bool from_data = min == max && x.numel() > 0;
  assign(low, from_data ? amin(x) : Tensor(min));
  assign(high, from_data ? amax(x) : Tensor(max));
  const Tensor is_finite = lt(mul(sub(high, low), bins), math::kInfinity);
  if (first_outside(is_finite, 1, 1, "whether the range is finite", kHistc)) {
    fail(Error::Kind::value, kHistc, from_data ? "x" : "min and max",
         "a finite range, even times the bins", "another");
  }
  return limits;
}

}  // namespace

Tensor bincount(const Tensor& x, const Tensor& weights, std::int64_t minlength,
                const SizeOptions& options) {
  require_integers(x, "x");
  require(x.rank() == 1, "x", "one axis", x.shape());
  require(minlength >= 0, "minlength", "zero or more", minlength);
  DType dtype = DType::int64;
  if (weights.defined()) {
    require_array(weights, "weights");
    require_shape(weights, x.shape(), "weights", "x's");
    dtype = weights.dtype() == DType::float32 ? DType::float32 : DType::float64;
  }
  std::int64_t bins = 0;
  {
    const Sizing sizing({{x, "x"}}, options.output_size);
    const Tensor most =
        x.numel() > 0 ? reduce(x, {Fold::max, 1, false, DType::int64}).values : Tensor(-1);
    bins = sizing.size(maximum(add(most, 1), minlength));
  }
  return count_integers(x, bins, dtype, weights);
}
EAVES_OP(bincount);

Tensor histc(const Tensor& x, std::int64_t bins, double min, double max) {
  require_array(x, "x");
  require_floating(x, "x");
  require(bins > 0 && bins <= kMostEqualBins, "bins", "1 to " + text(kMostEqualBins), bins);
  require(std::isfinite(min), "min", "a finite number", min);
  require(std::isfinite(max) && max >= min, "max", "a finite number, not below min", max);
  return count_reals(x, bins, limits_of(detach(x), bins, min, max), x.dtype());
}
EAVES_OP(histc);

}  // namespace eaves
