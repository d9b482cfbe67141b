// Products with the steps before or after them, a block of rows at a time.
#include "eaves/ops/blocks.h"
#include "eaves/ops/math.h"
#include "eaves/ops/norm.h"
#include "ops/activation/gates.h"
#include "ops/matmul/feed_forward.h"
#include "ops/norm/weights.h"
#include "ops/scaled/operands.h"
#include "skeleton/blockwise.h"

namespace eaves {
namespace {

// Fewer would pack the weight too often.
constexpr std::int64_t kFewestRows = 512;

struct Finish {
  Activation how;
  EAVES_FN auto operator()(auto x, auto factor, auto addend) const {
    return activated(how, x) * factor + addend;
  }
};

Tensor finished(const Tensor& x, Activation how, const Tensor& factor, const Tensor& addend,
                DType dtype, Site site) {
  return map(Finish{how},
             {x, {value_or(factor, 1), "factor"}, {value_or(addend, kNoBias), "addend"}},
             {.dtype = dtype, .compute = x.dtype(), .contiguous = true}, site);
}

Tensor quantized(const Tensor& x, Code code, const Named& scale, const Named& zero_point,
                 Site site) {
  Quantizing how = {.source = {x, "x"}, .results = {{code}}};
  add_quantizing(how.terms, {x.shape(), x.device(), site}, code, scale.x, scale.name, zero_point.x,
                 zero_point.name);
  return quantize_tiles(how, site)[0];
}

// Of `x`'s last axis.
Tensor part_of(const Tensor& x, std::int64_t index, std::int64_t parts) {
  if (parts == 1 || x.rank() == 0 || x.size(-1) == 1) return x;
  return x.narrow(-1, index * (x.size(-1) / parts), x.size(-1) / parts);
}

}  // namespace

Tensor fused_matmul(const Tensor& a, const Tensor& b, const Tensor& bias,
                    const FusedMatmulOptions& options) {
  const Site site = "fused_matmul";
  require_floating(a, "a");
  require_floating(b, "b");
  const CodedProduct product = {coding_of(a, "a", {}, -1, 2, site),
                                coding_of(b, "b", {}, -2, 2, site)};
  require_product(product.a, product.b, site);
  const Dims shape = product.result_shape();
  const Arguments arguments = {{a, "a"},
                               {b, "b"},
                               {bias, "bias"},
                               {options.factor, "factor"},
                               {options.addend, "addend"},
                               {options.output_scale, "output_scale"}};
  for (const auto& [x, name] : std::span(arguments).subspan(2)) {
    if (!x.defined()) continue;
    if (!x.is_number()) require_floating(x, name);
    require_broadcasts(x, shape, name);
  }
  const Activation how = activation_named(options.activation);
  const bool quantizes = options.output_scale.defined();
  const DType dtype =
      options.dtype.value_or(quantizes ? DType::int8 : promote(a.dtype(), b.dtype()));
  if (quantizes) code_named(dtype, {}, 0, site);
  if (!quantizes && !is_floating(dtype))
    fail(Error::Kind::type, site, "dtype", "a floating dtype, or else an output scale",
         name(dtype));
  const auto multiply = options.allow_tf32 ? rough_gemm : gemm;
  const Tensor start = resident(value_or(bias, options.addend), a.device());
  if (how == Activation::none && !quantizes && !options.factor.defined() &&
      !(bias.defined() && options.addend.defined()))
    return multiply(a, b, dtype, start, site);
  const DType wide = dtype == DType::float64 ? dtype : DType::float32;
  const auto f = [=](const Tensors& in) {
    const Tensor sums = multiply(in[0], in[1], wide, resident(in[2], in[0].device()), site);
    const Tensor y = finished(sums, how, in[3], in[4], wide, site);
    return Tensors{quantizes ? quantized(y, {dtype}, {in[5], "output_scale"}, {}, site) : y};
  };
  const std::int64_t step =
      rows_in_block(count_of(with_item(shape, shape.size() - 2, 1)), kFewestRows, a.device());
  return in_blocks(arguments,
                   {a.size(-2), step, {-2, 0, -2, -2, -2, -2}, {{-2, dtype}}, quantizes ? 0 : ~0U},
                   f, site)[0];
}
EAVES_OP(fused_matmul);

Tensor ffn(const Tensor& x, const Tensor& w1, const Tensor& w2, const Tensor& b1, const Tensor& b2,
           const FfnOptions& options) {
  const Site site = "ffn";
  const Tensor rows = as_rows(x);
  const Activation how = activation_named(options.activation);
  const std::int64_t parts = options.gated ? 2 : 1;
  const int rank = options.offsets.defined() ? 3 : 2;
  const Coding first = coding_of(w1, "w1", options.format, -2, rank, site);
  const Coding second = coding_of(w2, "w2", options.format, -2, rank, site);
  const std::int64_t units = second.shape()[w2.rank() - 2];
  const auto with_experts = [&](const Dims& sizes) {
    return rank == 2 ? sizes : inserted(sizes, 0, options.offsets.numel());
  };
  require(second.shape() == with_experts({units, w2.size(-1)}), "w2", "a matrix for each expert",
          second.shape());
  require(first.shape() == with_experts({x.size(-1), parts * units}), "w1",
          "shape " + text(with_experts({x.size(-1), parts * units})), first.shape());
  weight_or(0, b1, with_experts(parts * units), "b1", "w1's outputs");
  weight_or(0, b2, with_experts(w2.size(-1)), "b2", "w2's outputs");
  const auto activate = [=](const Tensors& pre) {
    return Tensors{pre.size() == 1 ? activation_of(pre[0], how, pre[0].dtype(), site)
                                   : finished(pre[0], how, pre[1], {}, pre[0].dtype(), site)};
  };
  const Tensors grids = {options.w1_scale, options.w2_scale, options.w1_zero_point,
                         options.w2_zero_point};
  if (rank == 2 && first.is_plain() && second.is_plain() && !options.quantizes &&
      std::ranges::none_of(grids, &Tensor::defined)) {
    Tensors in = {rows, transposed(w2), value_or(b2, 0.0)};
    const auto half = [&](const Tensor& t, std::int64_t i) {
      return parts == 1 ? t : t.narrow(-1, i * units, units);
    };
    for (std::int64_t i = 0; i < parts; ++i)
      in.insert(in.end(), {transposed(half(w1, i)), b1.defined() ? half(b1, i) : Tensor(0.0)});
    return like_rows_of(x, feed_forward(in, activate, site));
  }
  const auto layer = [&](const Tensor& input, int k, DType dtype) {
    return grouped_product(input, {k == 0 ? w1 : w2}, options.offsets, k == 0 ? b1 : b2,
                           {.counts = options.counts,
                            .w_scale = grids[k],
                            .w_zero_point = grids[2 + k],
                            .w_format = options.format,
                            .quantizes = options.quantizes,
                            .dtype = dtype},
                           site);
  };
  const Tensor pre = layer(rows, 0, compute_type(x.dtype()));
  const Tensors halves =
      parts == 1 ? Tensors{pre} : Tensors{pre.narrow(1, 0, units), pre.narrow(1, units, units)};
  return like_rows_of(x, layer(activate(halves)[0], 1, x.dtype()));
}
EAVES_OP(ffn);

Tensors layer_norm_linear(const Tensor& x, const Tensor& norm_weight, const Tensor& norm_bias,
                          const Tensor& w, const Tensor& bias, double eps,
                          const LayerNormLinearOptions& options) {
  const Site site = "layer_norm_linear";
  const Tensor rows = as_rows(x);
  const std::int64_t width = x.size(-1);
  weight_or(1, norm_weight, width, "norm_weight", "x's last axis");
  weight_or(0, norm_bias, width, "norm_bias", "x's last axis");
  require_eps(eps);
  const bool quantizes = options.input_scale.defined();
  quantizes ? require_dtype(w, w.dtype() == DType::int8, "w", "int8, as there is an input scale")
            : require_floating(w, "w");
  require(w.rank() == 2 && w.size(0) == width, "w", "a matrix of " + text(width) + " rows",
          w.shape());
  if (bias.defined()) {
    require_dtype(bias, is_floating(bias.dtype()) || (quantizes && kind_of(bias.dtype()) == 1),
                  "bias", "a floating dtype, or integers with an input scale");
    require_shape(bias, w.size(1), "bias", "w's columns");
  }
  for (const auto& [grid, name] : {Named{options.input_scale, "input_scale"},
                                   Named{options.input_zero_point, "input_zero_point"}}) {
    if (grid.defined()) require_broadcasts(grid, width, name);
  }
  if (options.output_scale.defined())
    require_broadcasts(options.output_scale, w.size(1), "output_scale");
  if (options.output_scale.defined() || options.input_zero_point.defined())
    require_defined(options.input_scale, "input_scale");
  const std::int64_t chunks = options.chunks;
  require(chunks > 0 && chunks <= 64 && w.size(1) % chunks == 0, "chunks",
          "a divisor of w's columns, up to 64", chunks);
  const std::int64_t each = w.size(1) / chunks;
  const std::int64_t heads = options.heads.value_or(1);
  require(heads > 0 && each % heads == 0, "heads", "a divisor of " + text(each), heads);
  const DType wide = compute_type(x.dtype());
  const auto f = [=](const Tensors& in) {
    Tensor h = layer_norm(as_dtype(in[0], wide), width, in[1], in[2], eps);
    if (quantizes)
      h = quantized(h, {DType::int8}, {in[5], "input_scale"}, {in[6], "input_zero_point"}, site);
    Tensors out;
    for (std::int64_t i = 0; i < chunks; ++i) {
      const Tensor part = chunks == 1 ? in[3] : in[3].narrow(1, i * each, each);
      const Tensor start = part_of(in[4], i, chunks);
      if (!quantizes) {
        out.push_back(gemm(h, part, wide, start, site));
        continue;
      }
      CodedProduct p = {{h, "x"}, {part, "w"}, wide};
      add_bias(p, start, site);
      p.after.add(Matrices{{1, each}, h.device(), site}.term(
          Op::multiply, part_of(in[7], i, chunks), "output_scale"));
      out.push_back(coded_product(p, site));
    }
    return out;
  };
  Tensors out = in_blocks({{rows, "x"},
                           {norm_weight, "norm_weight"},
                           {norm_bias, "norm_bias"},
                           {w, "w"},
                           {bias, "bias"},
                           {options.input_scale, "input_scale"},
                           {options.input_zero_point, "input_zero_point"},
                           {options.output_scale, "output_scale"}},
                          {rows.size(0),
                           rows_in_block(width + w.size(1), kFewestRows, x.device()),
                           {-2, 0, 0, 0, 0, 0, 0, 0},
                           std::vector<Blockwise::Result>(chunks, {-2, x.dtype()}),
                           quantizes ? 0 : ~0U},
                          f, site);
  const Dims shape = with_item(x.shape(), x.rank() - 1, each / heads);
  for (Tensor& y : out)
    y = reshape(y, options.heads ? inserted(shape, x.rank() - 1, heads) : shape);
  return out;
}
EAVES_OP(layer_norm_linear);

}  // namespace eaves
