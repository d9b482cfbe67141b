#include "eaves/ops/norm.h"
#include "ops/activation/gates.h"
#include "ops/norm/scales.h"
#include "ops/norm/weights.h"
#include "skeleton/fused_row.h"

namespace eaves {
namespace {

struct GeluQuant {
  static constexpr bool kDifferentiable = false;
  EitherGelu gelu;
  math::Levels levels;

  EAVES_FN auto operator()(auto x, auto scale, auto offset) const {
    return levels(gelu(x) * scale + offset);
  }
};

struct GeluDynamicQuant {
  static constexpr bool kDifferentiable = false;
  static constexpr bool kMayOverflow = false;
  EitherGelu gelu;
  math::RowQuantizer quantize;

  EAVES_FN auto operator()(Row auto x, Row auto smooth) const {
    return quantize(keep(applied(gelu, x) * smooth).first, kNoBias);
  }
};

}  // namespace

Tensor gelu_quant(const Tensor& x, const Tensor& scale, const Tensor& offset,
                  const GeluQuantOptions& options) {
  require_rows(x);
  require_defined(scale, "scale");
  return map(
      GeluQuant{EitherGelu::of(options.approximate), require_levels(options.dtype)},
      {x, one_or_each(1, scale, x.size(-1), "scale"), one_or_each(0, offset, x.size(-1), "offset")},
      {.dtype = options.dtype, .compute = compute_type(x.dtype())});
}
EAVES_OP(gelu_quant);

QuantizedRows gelu_dynamic_quant(const Tensor& x, const Tensor& smooth,
                                 const GeluQuantOptions& options) {
  require_rows(x);
  const Tensors found = fused_row(
      GeluDynamicQuant{EitherGelu::of(options.approximate), dynamic_quantizer(x, options.dtype)},
      {x, one_or_each(1, smooth, x.size(-1), "smooth")}, {.dtypes = {options.dtype}});
  return {found[0], found[1]};
}
EAVES_OP(gelu_dynamic_quant);

}  // namespace eaves
