#include "eaves/ops/loss.h"

#include "ops/operator.h"

namespace eaves {
namespace {

struct Counted {
  static constexpr bool kDifferentiable = false;
  double repeats;

  EAVES_FN auto operator()(auto mask) const {
    return select(mask != 0, repeats, decltype(mask)(0));
  }
};

struct Share {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto count) const { return 1 / at_least(count, 1); }
};

struct MaskedSquare {
  EAVES_FN auto operator()(auto pred, auto target, auto mask, auto share) const {
    return square(select(mask != 0, pred - target, 0)) * constant(share);
  }
};

// One over the number of elements in each mean. The mask is counted before it is broadcast.
Tensor shares(const Tensor& mask, const Dims& shape, const Dims& means, DType dtype) {
  const Aside aside;
  const Tensor small = compact(detach(mask).expand(shape));
  double repeats = 1;
  Dims counted = means;
  for (int i = 0; i < shape.size(); ++i) {
    if (means[i] == 1) {
      repeats *= small.size(i) == 1 ? static_cast<double>(shape[i]) : 1;
    } else {
      counted[i] = small.size(i);
    }
  }
  const Tensor count = map(Counted{repeats}, {small},
                           {.dtype = DType::float64, .compute = dtype, .sum_to = counted});
  return map(Share{}, {count}, {.dtype = dtype});
}

}  // namespace

Tensor masked_mse_loss(const Tensor& pred, const Tensor& target, const Tensor& mask,
                       bool per_sample) {
  require_array(pred, "pred");
  require_floating(pred, "pred");
  require_floating(target, "target");
  require_shape(target, pred.shape(), "target", "pred's");
  require_array(mask, "mask");
  require_broadcasts(mask, pred.shape(), "mask");
  require(!per_sample || pred.rank() > 0, "pred", "a batch axis", pred.shape());
  const DType dtype = compute_type(promote(pred.dtype(), target.dtype()));
  const Dims means = reduced_shape(pred.shape(), per_sample ? ~1U : ~0U);
  const Tensor share = shares(mask, pred.shape(), means, dtype);
  return map(MaskedSquare{}, {pred, target, mask, share},
             {.dtype = dtype, .compute = dtype, .sum_to = means})
      .view(per_sample ? Dims(pred.size(0)) : Dims());
}
EAVES_OP(masked_mse_loss);

}  // namespace eaves
