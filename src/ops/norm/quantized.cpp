// Norms over the last axis whose results are quantised.
#include "eaves/ops/norm.h"
#include "ops/norm/modulated.h"
#include "ops/norm/moments.h"
#include "ops/norm/scales.h"
#include "skeleton/fused_row.h"

namespace eaves {
namespace {

struct Reciprocal {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto x) const { return 1 / x; }
};

// The results of the two functors, in their order.
enum Result : unsigned { kQ = 1, kScale = 2, kSum = 4, kQ2 = 8, kScale2 = 16, kNorm = 32 };

// The usual case: at most two addends, and one quantised result.
struct NormQuant {
  static constexpr int kActivations = 2;
  static constexpr bool kDifferentiable = false;
  Normalizer norm;
  math::RowQuantizer quantize;

  EAVES_FN auto operator()(Row auto x, Row auto residual, Row auto w, Row auto bias,
                           Row auto factor, Row auto zero) const {
    const auto total = x + residual;
    const auto [q, scale] = quantize((norm(total).first * w + bias) * factor, zero);
    return pack(q, scale, total);
  }
};

struct GeneralNormQuant {
  static constexpr int kActivations = 4;
  static constexpr bool kDifferentiable = false;
  Normalizer norm;
  math::RowQuantizer first;
  math::RowQuantizer second;

  // One of the compilers fails on ten `auto` parameters.
  template <Row A, Row P>
  EAVES_FN auto operator()(A a, A b, A c, A d, P w, P bias, P factor, P zero, P factor2,
                           P zero2) const {
    const auto total = keep(a + b + c + d).first;
    const auto h = keep(norm(total).first * w + bias).first;
    const auto [q, scale] = first(h * factor, zero);
    const auto [q2, scale2] = second(h * factor2, zero2);
    return pack(q, scale, total, q2, scale2, h);
  }
};

// What one quantised result is multiplied by, and what is then added.
struct Grid {
  const char* name = nullptr;  // Of the factor.
  Tensor factor = 1.0;
  Tensor zero = 0.0;
};

struct Quantization {
  math::RowQuantizer quantizer;
  DType dtype;
  unsigned results;
  Grid first;
  Grid second;
};

Quantization with_scales(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                         const auto& options, Site site = EAVES_CALLER) {
  const std::int64_t length = x.size(-1);
  Quantization found = {{require_levels(options.dtype, "dtype", site)}, options.dtype, kQ};
  found.first = {"scale", inverse_scale(scale, x, length, "scale", site),
                 one_or_each(0, zero_point, length, "zero_point", site)};
  if (options.scale2.defined() || options.zero_point2.defined()) {
    found.results |= kQ2;
    found.second = {"scale2", inverse_scale(options.scale2, x, length, "scale2", site),
                    one_or_each(0, options.zero_point2, length, "zero_point2", site)};
  }
  return found;
}

Quantization by_rows(const Tensor& x, const DynamicQuantOptions& options,
                     Site site = EAVES_CALLER) {
  unsigned results = kQ | kScale;
  if (options.smooth2.defined()) results |= kQ2 | kScale2;
  if (options.with_norm) results |= kNorm;
  return {dynamic_quantizer(x, options.dtype, site),
          options.dtype,
          results,
          Grid{"smooth", one_or_each(1, options.smooth, x.size(-1), "smooth", site)},
          {"smooth2", one_or_each(1, options.smooth2, x.size(-1), "smooth2", site)}};
}

// `more` is kSum, or nothing.
Tensors norm_quant(const Normalizer& norm, std::span<const Input> addends, const RowWeights& w,
                   const Quantization& how, unsigned more, Site site = EAVES_CALLER) {
  require_eps(norm.eps, site);
  const Tensor none = zero_rows(*addends[0]);
  const auto addend = [&](std::size_t i) { return i < addends.size() ? addends[i] : Input(none); };
  const FusedOptions options = {how.results | more, {how.dtype, {}, {}, how.dtype}};
  const Input weight = {w.weight, w.name};
  const Input bias = {w.bias, "bias"};
  const Input factor = {how.first.factor, how.first.name};
  const Input zero = {how.first.zero, "zero_point"};
  if (addends.size() <= 2 && options.wanted < kQ2) {
    return fused_row(NormQuant{norm, how.quantizer},
                     {addend(0), addend(1), weight, bias, factor, zero}, options, site);
  }
  math::RowQuantizer second = how.quantizer;
  second.dynamic = (options.wanted & kScale2) != 0;
  return fused_row(
      GeneralNormQuant{norm, how.quantizer, second},
      {addend(0), addend(1), addend(2), addend(3), weight, bias, factor, zero,
       Input(how.second.factor, how.second.name), Input(how.second.zero, "zero_point2")},
      options, site);
}

Tensors add_norm_quant(const Normalizer& norm, const Tensor& x, const Tensor& residual,
                       const RowWeights& w, const Quantization& how, Site site = EAVES_CALLER) {
  require_addend(residual, x, "residual", site);
  const Input addends[] = {x, residual};
  return norm_quant(norm, addends, w, how, kSum, site);
}

}  // namespace

Tensor inverse_scale(const Tensor& scale, const Tensor& x, std::int64_t count, const char* argument,
                     Site site) {
  require_defined(scale, argument, site);
  const Tensor given = one_or_each(1, scale, count, argument, site);
  if (!given.is_number()) {
    return map(Reciprocal{}, {{given, argument}}, {.dtype = compute_type(x.dtype())}, site);
  }
  require_scale(number(given), argument, site);
  return 1 / number(given);
}

QuantizedTwice rms_norm_quant(const Tensor& x, const Tensor& w, const Tensor& scale,
                              const Tensor& zero_point, double eps,
                              const RmsNormQuantOptions& options) {
  const RowWeights weights = row_weights(x, "w", w, options.bias);
  const Input only[] = {x};
  const Tensors found =
      norm_quant({eps, false}, only, weights, with_scales(x, scale, zero_point, options), 0);
  return {found[0], found.size() > 1 ? found[1] : Tensor()};
}
EAVES_OP(rms_norm_quant);

Tensors add_rms_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& w,
                           const Tensor& scale, const Tensor& zero_point, double eps,
                           const RmsNormQuantOptions& options) {
  const RowWeights weights = row_weights(x, "w", w, options.bias);
  return add_norm_quant({eps, false}, x, residual, weights,
                        with_scales(x, scale, zero_point, options));
}
EAVES_OP(add_rms_norm_quant);

Tensors add_layer_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& weight,
                             const Tensor& bias, const Tensor& scale, const Tensor& zero_point,
                             double eps, const LayerNormQuantOptions& options) {
  const RowWeights weights = row_weights(x, "weight", weight, bias);
  return add_norm_quant({eps, true}, x, residual, weights,
                        with_scales(x, scale, zero_point, options));
}
EAVES_OP(add_layer_norm_quant);

Tensors add_rms_norm_dynamic_quant(const Tensor& x, const Tensor& residual, const Tensor& w,
                                   double eps, const DynamicQuantOptions& options) {
  const RowWeights weights = row_weights(x, "w", w, {});
  return add_norm_quant({eps, false}, x, residual, weights, by_rows(x, options));
}
EAVES_OP(add_rms_norm_dynamic_quant);

Tensors multi_add_rms_norm_dynamic_quant(const Tensors& addends, const Tensor& w, double eps,
                                         const DynamicQuantOptions& options) {
  require(!addends.empty(), "addends", "at least one tensor", "none");
  const Tensor& x = addends[0];
  for (const Tensor& addend : addends) {
    require_rows(addend, "addends");
    require_shape(addend, x.shape(), "addends", "the first's");
  }
  const RowWeights weights = row_weights(x, "w", w, {});
  const Quantization how = by_rows(x, options);
  Tensors fused = addends;
  for (; fused.size() > GeneralNormQuant::kActivations; fused.pop_back()) {
    Tensor& last = fused[fused.size() - 2];
    last = plus(last, as_dtype(fused.back(), compute_type(x.dtype())));
  }
  std::vector<Input> inputs;
  for (const Tensor& addend : fused) inputs.emplace_back(addend, "addends");
  return norm_quant({eps, false}, inputs, weights, how, kSum);
}
EAVES_OP(multi_add_rms_norm_dynamic_quant);

Tensors add_layer_norm_dynamic_quant(const Tensor& x, const Tensor& residual, const Tensor& weight,
                                     const Tensor& bias, double eps,
                                     const DynamicQuantOptions& options) {
  const RowWeights weights = row_weights(x, "weight", weight, bias);
  return add_norm_quant({eps, true}, x, residual, weights, by_rows(x, options));
}
EAVES_OP(add_layer_norm_dynamic_quant);

QuantizedRows ada_layer_norm_quant(const Tensor& x, const Tensor& scale, const Tensor& shift,
                                   double eps, const AdaLayerNormQuantOptions& options) {
  const RowWeights weights = row_weights(x, "weight", options.weight, options.bias);
  const Quantization how = by_rows(x, {.smooth = options.smooth, .dtype = options.dtype});
  const Input only[] = {x};
  const Tensors found = norm_quant({eps, true}, only, modulated(weights, x, scale, shift), how, 0);
  return {found[0], found[1]};
}
EAVES_OP(ada_layer_norm_quant);

}  // namespace eaves
