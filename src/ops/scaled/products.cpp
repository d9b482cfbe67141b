// Products of quantised matrices.
#include "ops/activation/gates.h"
#include "ops/matmul/feed_forward.h"
#include "ops/scaled/operands.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

struct Activate {
  Activation how;
  EAVES_FN auto operator()(auto x) const { return activated(how, x); }
};

bool is_integer(const Coding& x) { return is_whole({x.values.dtype(), x.packing}); }

// One half of each int64 from pack_quant_params.
Tensor half_of(const Tensor& packed, int half, DType dtype) {
  Dims strides = packed.strides();
  for (int i = 0; i < strides.size(); ++i) strides[i] *= 2;
  char* data = static_cast<char*>(packed.data());
  return {data == nullptr ? data : data + std::int64_t{4} * half,
          dtype,
          packed.shape(),
          strides,
          packed.device(),
          packed.owner()};
}

Matrices matrices_of(const Coding& x, int inner_axis, Site site) {
  return {.shape = x.shape(), .device = x.values.device(), .site = site, .inner_axis = inner_axis};
}

Matrices result_of(const CodedProduct& p, Site site) {
  return {p.result_shape(), p.a.values.device(), site};
}

}  // namespace

void add_scaling(Coding& x, const Matrices& like, const Scaling& how) {
  const auto lined = [&](const Tensor& t) {
    return t.defined() && t.rank() == 1 && like.inner_axis == 1 ? unsqueezed(t, 1) : t;
  };
  const Matrices blocks = like.with_block(how.block, how.block_name);
  x.terms.add(blocks.term(Op::subtract, lined(how.zero_point.x), how.zero_point.name));
  x.terms.add(blocks.scale(lined(how.scale.x), how.scale.name));
}

void require_product(const Coding& a, const Coding& b, Site site) {
  const std::int64_t depth = a.shape()[a.values.rank() - 1];
  require(b.shape()[b.values.rank() - 2] == depth, b.name, text(depth) + " inner values", b.shape(),
          site);
  Dims batch = batch_shape(a.values, 2);
  require(broadcast(batch, batch_shape(b.values, 2)), b.name,
          "batch axes that broadcast with " + text(batch), b.shape(), site);
}

void add_bias(CodedProduct& p, const Tensor& bias, Site site) {
  if (!bias.defined()) return;
  require_array(bias, "bias", site);
  const Tensor lined = as_matrices(resident(bias, p.a.values.device()));
  if (is_floating(bias.dtype())) return void(p.bias = lined);
  require_dtype(bias, kind_of(bias.dtype()) == 1, "bias", "a floating dtype or integers", site);
  const auto is_outer = [](const Coding& x, int depth) {
    return std::ranges::all_of(x.terms, [&](const Term& term) {
      return term.op != Op::multiply || term.x.rank() < 2 || term.x.size(depth) == 1;
    });
  };
  require_dtype(bias, is_outer(p.a, -1) && is_outer(p.b, -2) && !p.sums_batch, "bias",
                "a floating dtype, as scales vary along what is summed", site);
  p.whole_bias = lined;
}

DType default_dtype(const CodedProduct& p) {
  if (is_floating(p.a.values.dtype())) return p.a.values.dtype();
  const bool is_bare =
      p.a.terms.empty() && p.b.terms.empty() && p.after.empty() && !p.bias.defined();
  return is_bare && is_integer(p.a) && is_integer(p.b) ? DType::int32 : DType::float32;
}

void require_result(const CodedProduct& p, bool is_quantized, Site site) {
  if (is_quantized && p.dtype != DType::int32) return void(code_named(p.dtype, {}, 0, site));
  if (is_floating(p.dtype) || is_float8(p.dtype)) return;
  if (p.dtype != DType::int32 || default_dtype(p) != DType::int32) {
    fail(Error::Kind::type, site, "dtype",
         "a floating dtype, int32 for integers without scales, or else an output scale",
         name(p.dtype));
  }
}

Tensor activation_of(const Tensor& x, Activation how, DType dtype, Site site) {
  return map(Activate{how}, {x}, {.dtype = dtype, .compute = compute_type(x.dtype())}, site);
}

Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale,
                 const Tensor& bias, const ScaledMmOptions& options) {
  const Site site = "scaled_mm";
  CodedProduct p = {coding_of(a, "a", options.a_format, -1, 2, site),
                    coding_of(b, "b", options.b_format, -2, 2, site)};
  require_product(p.a, p.b, site);
  p.sums_batch = options.sum_batch;
  const bool is_packed =
      b_scale.defined() && !b_scale.is_number() && b_scale.dtype() == DType::int64;
  const Matrices left = matrices_of(p.a, 1, site);
  const Matrices right = matrices_of(p.b, 0, site);
  add_scaling(p.a, left, {{a_scale, "a_scale"}, {}, options.a_block, "a_block"});
  add_scaling(p.b, right,
              {{is_packed ? half_of(b_scale, 0, DType::float32) : b_scale, "b_scale"},
               {},
               options.b_block,
               "b_block"});
  add_scaling(p.a, left,
              {{options.a_scale2, "a_scale2"}, {}, options.coarse_block, "coarse_block"});
  add_scaling(p.b, right,
              {{options.b_scale2, "b_scale2"}, {}, options.coarse_block, "coarse_block"});
  const Matrices result = result_of(p, site);
  if (bias.defined()) require_broadcasts(bias, result.shape, "bias");
  add_bias(p, bias, site);
  const Activation activation = activation_named(options.activation);
  if (activation != Activation::none) p.after.add({.op = Op::activate, .activation = activation});
  if (options.addend.defined()) require_floating(options.addend, "addend");
  p.after.add(result.row_term(Op::add, options.addend, "addend"));
  const bool is_quantized = is_packed || options.output_scale.defined();
  p.dtype = options.dtype.value_or(is_quantized ? DType::int8 : default_dtype(p));
  add_quantizing(p.after, result, {p.dtype}, options.output_scale, "output_scale");
  if (is_packed && kind_of(p.dtype) == 1) {
    p.after.add({Op::round});
    p.after.add(result.row_term(Op::add, half_of(b_scale, 1, DType::int32), "b_scale"));
  }
  require_result(p, is_quantized && !is_floating(p.dtype), site);
  return coded_product(p, site);
}
EAVES_OP(scaled_mm);

Tensor weight_only_mm(const Tensor& x, const Tensor& weight, const Tensor& scale,
                      const Tensor& zero_point, const Tensor& bias,
                      const WeightOnlyOptions& options) {
  const Site site = "weight_only_mm";
  const bool is_quantized = options.output_scale.defined();
  CodedProduct p = {Coding{as_rows(x), "x"},
                    coding_of(weight, "weight", options.format, -2, 2, site),
                    is_quantized ? DType::int8 : x.dtype()};
  require(weight.rank() == 2, "weight", "a matrix", weight.shape());
  require_product(p.a, p.b, site);
  require_defined(scale, "scale");
  add_scaling(p.b, matrices_of(p.b, 0, site),
              {{scale, "scale"}, {zero_point, "zero_point"}, options.block});
  if (bias.defined()) {
    require_floating(bias, "bias");
    require_shape(bias, weight.size(1), "bias", "weight's columns");
  }
  add_bias(p, bias, site);
  add_quantizing(p.after, {{1, weight.size(1)}, x.device(), site}, {p.dtype}, options.output_scale,
                 "output_scale", options.output_zero_point, "output_zero_point");
  return like_rows_of(x, coded_product(p, site));
}
EAVES_OP(weight_only_mm);

Tensor semi_structured_mm(const Tensor& x, const Tensor& values, const Tensor& positions,
                          const Tensor& x_scale, const Tensor& w_scale, const Tensor& bias,
                          const SemiStructuredOptions& options) {
  const Site site = "semi_structured_mm";
  require_dtype(x, x.dtype() == DType::int8, "x", "int8");
  require_dtype(values, values.dtype() == DType::int8, "values", "int8");
  require_dtype(positions, positions.dtype() == DType::uint8, "positions", "uint8");
  require(x.rank() == 2 && x.size(1) % 8 == 0, "x", "a matrix whose width 8 divides", x.shape());
  const std::int64_t outputs = values.rank() > 0 ? values.size(0) : 0;
  require_shape(values, {outputs, x.size(1) / 2}, "values", "half of x's width for each output");
  require_shape(positions, {outputs, x.size(1) / 8}, "positions", "one for every four values");
  CodedProduct p = {
      .a = Coding{x, "x"}, .b = {transposed(values), "values"}, .positions = positions};
  add_scaling(p.a, {{x.size(0), 1}, x.device(), site}, {{x_scale, "x_scale"}});
  add_scaling(p.b, {.shape = {1, outputs}, .device = x.device(), .site = site, .inner_axis = 0},
              {{w_scale, "w_scale"}});
  if (bias.defined()) require_broadcasts(bias, p.result_shape(), "bias");
  add_bias(p, bias, site);
  p.dtype = options.dtype.value_or(default_dtype(p));
  require_result(p, false, site);
  return coded_product(p, site);
}
EAVES_OP(semi_structured_mm);

}  // namespace eaves
