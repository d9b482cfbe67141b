// Products of groups of rows, as the experts of a mixture take them.
#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "ops/activation/gates.h"
#include "ops/scaled/operands.h"
#include "skeleton/gemm.h"
#include "skeleton/index_lists.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

// x * smooth as int8, with its scale.
Coding quantized(const Tensor& x, const Tensor& offsets, const GroupedMmOptions& options,
                 Site site) {
  require_floating(x, "x", site);
  Quantizing how = {.source = {x, "x"}, .offsets = offsets, .counts = options.counts};
  const Matrices like = grouped_matrices(how.source, offsets, site);
  const Code code = {DType::int8};
  const Tensor& given = options.x_scale;
  how.terms.add(like.row_term(Op::multiply, options.smooth, "smooth"));
  const Tensor scale = given.defined() && given.rank() == 1 ? unsqueezed(given, 1) : given;
  how.terms.add(like.term(Op::divide, scale, "x_scale"));
  how.results = {
      {code, given.defined() ? tiles::Stage() : stage_for(code, tiles::Stage::symmetric, site)}};
  const Tensors found = quantize_tiles(how, site);
  Coding rows = {found[0], "x"};
  rows.terms.add(like.term(Op::multiply, given.defined() ? scale : found[1], "x_scale"));
  return rows;
}

// A list counts as the stack of its items, which only a derivative has to make.
void set_weights(CodedProduct& p, const Tensors& w, std::int64_t groups, bool stacks,
                 const std::string& format, Site site) {
  require(!w.empty(), "w", "at least one tensor", "none", site);
  p.b = coding_of(w[0], "w", format, -2, 2, site);
  if (!p.groups.offsets.defined() || p.groups.splits_depth) {
    return require(w.size() == 1 && w[0].rank() == 2, "w", "one matrix", w[0].shape(), site);
  }
  if (w.size() == 1 && w[0].rank() == 3)
    return require(w[0].size(0) == groups, "w", "a matrix for each of " + text(groups) + " groups",
                   w[0].shape(), site);
  require(std::ssize(w) == groups, "w", "a matrix for each of " + text(groups) + " groups",
          std::ssize(w), site);
  for (const Tensor& item : w) {
    require_array(item, "w", site);
    require_dtype(item, item.dtype() == w[0].dtype(), "w", "items of one dtype", site);
    require(item.rank() == 2 && item.shape() == w[0].shape(), "w", "matrices of one shape",
            item.shape(), site);
  }
  stacks ? void(p.b.values = stack(w)) : void(p.list = w);
}

}  // namespace

Tensor grouped_product(const Tensor& x, const Tensors& w, const Tensor& offsets, const Tensor& bias,
                       const GroupedMmOptions& options, Site site) {
  require(options.split == "rows" || options.split == "inner", "split", "rows or inner",
          options.split, site);
  require_list(offsets, "offsets", site);
  const bool is_inner = options.split == "inner";
  const bool is_grouped = offsets.defined();
  const std::int64_t groups = offsets.numel();
  CodedProduct p = {.a = coding_of(x, "x", options.x_format, -1, 2, site),
                    .groups = {offsets, options.counts, is_inner}};
  require(x.rank() == 2, "x", "a matrix", x.shape(), site);
  const bool varies = any_variable(w) || any_variable({x, bias, options.addend});
  set_weights(p, w, groups, varies, options.w_format, site);
  require_product(p.a, p.b, site);
  require(!is_inner || !(is_paired(p.a.packing) || is_paired(p.b.packing) || options.quantizes ||
                         bias.defined()),
          "split", "rows, for pairs, a bias or quantizes", options.split, site);
  require(is_inner || !options.addend.defined(), "addend", "none, unless the split is inner", "one",
          site);
  require(options.quantizes || !options.smooth.defined(), "smooth", "none, unless it quantizes",
          "one", site);

  Matrices left = {p.a.shape(), x.device(), site};
  Matrices right = {.shape = p.b.shape(), .device = x.device(), .site = site, .inner_axis = 0};
  if (!p.list.empty()) right.shape = inserted(right.shape, 0, groups);
  if (is_inner) {
    left.split_axis = 1, right.split_axis = 0;
    left.groups = right.groups = groups;
  }
  // Beside a stack of weights, a matrix has a row for each group.
  const auto by_group = [&](const Tensor& t) {
    return t.defined() && t.rank() == 2 && is_grouped && !is_inner ? unsqueezed(t, 1) : t;
  };
  if (options.quantizes) {
    p.a = quantized(x, offsets, options, site);
  } else {
    add_scaling(p.a, left, {{options.x_scale, "x_scale"}, {}, options.x_block, "x_block"});
  }
  add_scaling(p.b, right,
              {Named{by_group(options.w_scale), "w_scale"},
               {by_group(options.w_zero_point), "w_zero_point"},
               options.w_block,
               "w_block"});
  const Dims shape = p.result_shape();
  if (bias.defined())
    require_shape(bias, is_grouped ? Dims{groups, shape[1]} : shape[1], "bias",
                  "one for each output", site);
  if (options.addend.defined()) {
    require_floating(options.addend, "addend", site);
    require_shape(options.addend, shape, "addend", "the result's", site);
  }
  add_bias(p, is_inner ? options.addend : by_group(bias), site);

  const Activation activation = activation_named(options.activation, site);
  const bool activates = activation != Activation::none;
  if (activates && !varies) p.after.add({.op = Op::activate, .activation = activation});
  const DType usual = is_floating(x.dtype()) ? x.dtype() : default_dtype(p);
  const DType dtype = p.dtype =
      options.dtype.value_or(options.addend.defined() ? options.addend.dtype() : usual);
  require_result(p, false, site);
  if (!activates || !varies) return coded_product(p, site);
  p.dtype = compute_type(dtype);
  return activation_of(coded_product(p, site), activation, dtype, site);
}

Tensor grouped_mm(const Tensor& x, const Operands& w, const Tensor& offsets, const Tensor& bias,
                  const GroupedMmOptions& options) {
  require_defined(offsets, "offsets");
  return grouped_product(x, w, offsets, bias, options, "grouped_mm");
}
EAVES_OP(grouped_mm);

Tensors grouped_mm_list(const Tensors& xs, const Tensors& ws, const Tensors& biases) {
  require(ws.size() == xs.size(), "ws", text(std::ssize(xs)) + " tensors", std::ssize(ws));
  require(biases.empty() || biases.size() == xs.size(), "biases", text(std::ssize(xs)) + " tensors",
          std::ssize(biases));
  Tensors out;
  for (std::size_t g = 0; g < xs.size(); ++g) {
    require_floating(xs[g], "xs");
    require_floating(ws[g], "ws");
    require(xs[g].rank() == 2, "xs", "matrices", xs[g].shape());
    require(ws[g].rank() == 2 && ws[g].size(0) == xs[g].size(1), "ws",
            "a matrix of " + text(xs[g].size(1)) + " rows", ws[g].shape());
    const Tensor bias = biases.empty() ? Tensor() : biases[g];
    if (!biases.empty()) {
      require_floating(bias, "biases");
      require_shape(bias, ws[g].size(1), "biases", "one for each output");
    }
    out.push_back(gemm(xs[g], ws[g], xs[g].dtype(), bias));
  }
  return out;
}
EAVES_OP(grouped_mm_list);

QuantizedRows grouped_mm_swiglu_quant(const Tensor& x, const Operands& w, const Tensor& offsets,
                                      const Tensor& x_scale, const Tensor& w_scale,
                                      const GroupedSwigluOptions& options) {
  const Site site = "grouped_mm_swiglu_quant";
  require_defined(offsets, "offsets");
  const Tensor product = grouped_product(x, w, offsets, options.bias,
                                         {.counts = options.counts,
                                          .x_scale = x_scale,
                                          .w_scale = w_scale,
                                          .x_format = options.x_format,
                                          .w_format = options.w_format,
                                          .x_block = options.x_block,
                                          .w_block = options.w_block,
                                          .dtype = DType::float32},
                                         site);
  require(product.size(1) % 2 == 0, "w", "an even number of outputs", product.size(1));
  Quantizing how = {
      .source = {product, "x"}, .gate = {true}, .offsets = offsets, .counts = options.counts};
  Matrices like = grouped_matrices(how.source, offsets, site);
  like.shape[1] /= 2;
  how.terms.add(like.row_term(Op::multiply, options.smooth, "smooth"));
  const Code code = code_named(options.dtype, options.format, like.shape[1], site);
  how.results = {{code, stage_for(code, tiles::Stage::symmetric, site)}};
  const Tensors found = quantize_tiles(how, site);
  return {found[0], found[1]};
}
EAVES_OP(grouped_mm_swiglu_quant);

Tensor grouped_mm_unpermute(const Tensor& x, const Operands& w, const Tensor& offsets,
                            const Tensor& token_index, const Tensor& weights, std::int64_t tokens,
                            const GroupedUnpermuteOptions& options) {
  const Site site = "grouped_mm_unpermute";
  require_defined(offsets, "offsets");
  require_floating(options.dtype, site);
  const DType wide = compute_type(options.dtype);
  const Tensor rows = grouped_product(x, w, offsets, options.bias,
                                      {.counts = options.counts,
                                       .x_scale = options.x_scale,
                                       .w_scale = options.w_scale,
                                       .w_format = options.w_format,
                                       .w_block = options.w_block,
                                       .dtype = wide},
                                      site);
  const std::int64_t count = rows.size(0);
  require(tokens >= 0, "tokens", "zero or more", tokens);
  require_integers(token_index, "token_index");
  require_shape(token_index, count, "token_index", "x's rows");
  require_floating(weights, "weights");
  require_shape(weights, count, "weights", "x's rows");
  const Tensor& shared = options.shared;
  if (shared.defined()) {
    require_floating(shared, "shared");
    require(shared.rank() == 2 && shared.size(1) == rows.size(1) && options.shared_start >= 0 &&
                options.shared_start <= tokens - shared.size(0),
            "shared", "rows of the result, from shared_start on", shared.shape());
  }
  const auto forward = [&](Launch& launch, const Tensors&) {
    const Tensor y =
        launch.exact_output(0, {tokens, rows.size(1)}, contiguous_order(2), options.dtype);
    const Aside aside;
    const Device device = launch.device();
    const Tensor sums = scatter_picked(
        tokens, checked_list(token_index, 0, tokens - 1, "token_index", site), rows,
        counting(count, DType::int64, device), dense_input(weights, wide, device), site);
    if (shared.defined()) {
      const Tensor part = sums.narrow(0, options.shared_start, shared.size(0));
      into(part, [&] { return add(part, shared, {options.shared_weight}); });
    }
    return assign(y, sums), Tensors{y};
  };
  return launch_named(
      site, {{rows, "x"}, {token_index, "token_index"}, {weights, "weights"}, {shared, "shared"}},
      forward)[0];
}
EAVES_OP(grouped_mm_unpermute);

}  // namespace eaves
