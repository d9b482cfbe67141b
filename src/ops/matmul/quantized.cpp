#include "eaves/ops/conversion.h"
#include "eaves/ops/matmul.h"
#include "ops/operator.h"
#include "skeleton/gemm.h"
#include "skeleton/weight_only.h"

namespace eaves {
namespace {

constexpr Site kLinear = "weight_only_linear";

struct Dequantize {
  EAVES_FN auto operator()(auto weight, auto scale, auto offset) const {
    return (constant(weight) + offset) * scale;
  }
};

QuantizedLayer part_of(const QuantizedLayer& layer, std::int64_t first, std::int64_t count) {
  const auto cut = [&](const Tensor& x) { return x.defined() ? x.narrow(0, first, count) : x; };
  return {cut(layer.weight), cut(layer.scales), cut(layer.offsets), cut(layer.bias)};
}

// [in, out]
Tensor widened(const QuantizedLayer& layer, DType dtype) {
  const Tensor whole = layer.is_packed() ? unpack_int4(layer.weight) : layer.weight;
  const Tensor runs = whole.view(inserted(layer.scales.shape(), 2, layer.group()));
  const Tensor shifts = layer.offsets.defined() ? unsqueezed(layer.offsets, 2) : Tensor(0);
  const Tensor wide = map(Dequantize{}, {runs, unsqueezed(layer.scales, 2), shifts},
                          {.dtype = dtype, .contiguous = true}, kLinear);
  return transposed(wide.view(whole.shape()));
}

Tensor product(const Tensor& x, const QuantizedLayer& layer) {
  const DType wide = compute_type(x.dtype());
  std::vector<Input> inputs = {x, layer.weight, layer.scales};
  if (layer.offsets.defined()) inputs.emplace_back(layer.offsets, "offsets");
  if (layer.bias.defined()) inputs.emplace_back(layer.bias, "bias");
  if (std::ranges::any_of(inputs, [](const Input& in) { return is_variable(*in); })) {
    return gemm(x, widened(layer, wide), x.dtype(), layer.bias, kLinear);
  }

  Launch launch(kLinear, inputs);
  const std::int64_t outputs = layer.weight.size(0);
  Tensor y = launch.exact_output(0, {x.size(0), outputs}, contiguous_order(2), x.dtype());
  if (!Launch::computes() || y.numel() == 0) return y;
  const Aside aside;
  if (suits_weight_only(y, layer)) return run_weight_only(launch, y, x, layer), y;
  const std::int64_t block = working_set(x.device()) / (layer.depth() + 1) + 1;
  for (std::int64_t first = 0; first < outputs; first += block) {
    const QuantizedLayer part = part_of(layer, first, std::min(block, outputs - first));
    gemm_into(y.narrow(1, first, part.weight.size(0)), x, widened(part, wide), part.bias, kLinear);
  }
  return y;
}

}  // namespace

Tensor weight_only_linear(const Tensor& x, const Tensor& weight, const Tensor& scales,
                          const Tensor& offsets, const Tensor& bias) {
  require_floating(x, "x");
  require_dtype(weight, weight.dtype() == DType::int8 || weight.dtype() == DType::uint8, "weight",
                "int8, or uint8 for pairs of int4");
  require(weight.rank() == 2, "weight", "a matrix", weight.shape());
  const QuantizedLayer layer = {weight, scales, offsets, bias};
  require(x.rank() > 0 && x.size(-1) == layer.depth(), "x", "a last axis of " + text(layer.depth()),
          x.shape());
  require_floating(scales, "scales");
  require(scales.rank() == 2 && scales.size(0) == weight.size(0) && scales.size(1) > 0 &&
              layer.depth() % scales.size(1) == 0,
          "scales", "a row for each output, whose length divides the inputs", scales.shape());
  if (offsets.defined()) require_shape(offsets, scales.shape(), "offsets", "scales'");
  if (bias.defined()) {
    require_floating(bias, "bias");
    require_shape(bias, weight.size(0), "bias", "weight's rows");
  }
  const int last = x.rank() - 1;
  const Tensor rows = reshape(x, {reduced_count(x, (1U << last) - 1), layer.depth()});
  return reshape(product(rows, layer), with_item(x.shape(), last, weight.size(0)));
}
EAVES_OP(weight_only_linear);

}  // namespace eaves
