#include "eaves/ops/norm.h"
#include "ops/norm/weights.h"
#include "skeleton/fused_row.h"

namespace eaves {
namespace {

// One kernel takes both kinds of mask: a logit is filled where the mask exceeds `limit`, and
// elsewhere the mask is added.
struct Mask {
  Tensor values;
  double limit;
};

constexpr double kFillsWhereSet = 0;
constexpr double kNeverFills = math::kInfinity;

struct MaskedSoftmax {
  static constexpr int kActivations = 3;
  static constexpr bool kMayOverflow = false;
  double scale;
  double limit;
  double fill;

  EAVES_FN auto operator()(Row auto x, Row auto mask, Row auto bias) const {
    const auto logits = keep(select(mask > limit, fill, x * scale + mask + bias)).first;
    const auto [e, total] = keep(exp(logits - peak(logits)));
    return e * (1 / total);
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto mask, Row auto bias) const {
    const auto y = (*this)(x, mask, bias);
    const auto pull = select(mask > limit, 0, y * (g - sum(g * y)));
    return pack(pull * scale, pull, pull);
  }
};

struct MaskedSoftmaxBackward {
  static constexpr int kActivations = 3;
  static constexpr bool kMayOverflow = false;
  double scale;
  double limit;

  EAVES_FN auto operator()(Row auto g, Row auto y, Row auto mask) const {
    return select(mask > limit, 0, y * (g - sum(g * y)) * scale);
  }

  EAVES_FN auto backward(Row auto grad, Row auto g, Row auto y, Row auto mask) const {
    const auto h = select(mask > limit, 0, grad * scale);
    const auto hy = sum(h * y);
    return pack(y * (h - hy), h * (g - sum(g * y)) - g * hy, 0 * mask);
  }
};

// Each row is a window on one line of zeros and then ones.
Tensor causal_mask(const Tensor& x) {
  const Aside aside;
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const Tensor line = Tensor::empty(rows + columns, x.dtype(), x.device());
  assign(line.narrow(0, 0, rows), 0);
  assign(line.narrow(0, rows, columns), 1);
  return flipped({line.data(), x.dtype(), {rows, columns}, {1, 1}, x.device(), line.owner()}, 0);
}

Mask mask_for(const Tensor& x, const Tensor& mask, bool is_causal, Site site = EAVES_CALLER) {
  if (is_causal) {
    require(!mask.defined(), "mask", "none with is_causal", "a mask", site);
    require(x.rank() >= 2, "is_causal", "a tensor with rows and columns", x.shape(), site);
    return {causal_mask(x), kFillsWhereSet};
  }
  if (!mask.defined()) return {zero_rows(x), kNeverFills};
  const bool is_bool = mask.dtype() == DType::boolean;
  require_dtype(mask, is_bool || is_floating(mask.dtype()), "mask", "bool or a floating dtype",
                site);
  require_broadcasts(mask, x.shape(), "mask", site);
  return {mask, is_bool ? kFillsWhereSet : kNeverFills};
}

}  // namespace

Tensor scaled_masked_softmax(const Tensor& x, const Tensor& mask, double scale,
                             const MaskedSoftmaxOptions& options) {
  require_rows(x);
  const Mask given = mask_for(x, mask, options.is_causal);
  const Tensor bias = value_or(options.bias, zero_rows(x));
  require_floating(bias, "bias");
  require_broadcasts(bias, x.shape(), "bias");
  return fused_row(MaskedSoftmax{scale, given.limit, options.fill}, {x, given.values, bias})[0];
}
EAVES_OP(scaled_masked_softmax);

Tensor scaled_masked_softmax_backward(const Tensor& grad, const Tensor& y, const Tensor& mask,
                                      double scale, const MaskedSoftmaxBackwardOptions& options) {
  require_rows(y, "y");
  require_floating(grad, "grad");
  require_shape(grad, y.shape(), "grad", "y's");
  Mask given = mask_for(y, mask, options.is_causal);
  // A mask that was added has no part in this.
  if (given.limit == kNeverFills) given.values = zero_rows(y);
  return fused_row(MaskedSoftmaxBackward{scale, given.limit}, {grad, y, given.values})[0];
}
EAVES_OP(scaled_masked_softmax_backward);

}  // namespace eaves
