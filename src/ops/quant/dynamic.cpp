// Quantisation with scales that come from the values.
#include <cmath>

#include "eaves/ops/quant.h"
#include "ops/norm/weights.h"
#include "ops/quant/codes.h"
#include "skeleton/blockwise.h"
#include "skeleton/gemm.h"
#include "skeleton/index_lists.h"

namespace eaves {
namespace {

using tiles::Stage;

struct Rows {
  Quantizing how;
  Matrices like;
  bool is_vector;

  Rows(const Tensor& x, const Tensor& offsets, Site site)
      : how{.source = {as_matrices(x), "x"}, .offsets = offsets},
        like(grouped_matrices(how.source, offsets, site)),
        is_vector(x.rank() == 1) {}

  Tensors run() const {
    Tensors found = quantize_tiles(how, like.site);
    for (Tensor& y : found) y = is_vector && y.rank() == 2 ? y.view(y.numel()) : y;
    return found;
  }
};

Rows rows_of(const Tensor& x, const Tensor& offsets, Site site = EAVES_CALLER) {
  require_rows(x, "x", site);
  return {x, offsets, site};
}

std::int64_t checked_block(std::int64_t size, const char* argument, Site site) {
  require(size > 0 && size < 1 << 30, argument, "a positive size", size, site);
  return size;
}

}  // namespace

Tensors dynamic_quantize(const Tensor& x, const Tensor& smooth,
                         const DynamicQuantizeOptions& options) {
  const Site site = "dynamic_quantize";
  Rows rows = rows_of(x, options.offsets);
  const Code code = code_named(options.dtype, options.format, x.size(-1), site);
  const Matrices blocks = rows.like.with_block(options.block, "block");
  require(!options.per_tensor || options.block.empty(), "block", "none, with per_tensor",
          options.block);
  Stage stage = stage_for(code, options.asymmetric ? Stage::asymmetric : Stage::symmetric, site);
  stage.least_scale = options.min_scale.value_or(0);
  stage.most_scale = options.max_scale.value_or(math::kInfinity);
  require(stage.least_scale >= 0, "min_scale", "zero or more", stage.least_scale);
  require(stage.most_scale > 0 && stage.most_scale >= stage.least_scale, "max_scale",
          "a positive number of at least min_scale", stage.most_scale);
  rows.how.terms.add(rows.like.row_term(Op::multiply, smooth, "smooth"));
  rows.how.results = {{code,
                       stage,
                       {std::max<std::int64_t>(blocks.block[0], 1), blocks.block[1]},
                       options.per_tensor}};
  return rows.run();
}
EAVES_OP(dynamic_quantize);

Tensors mx_quantize(const Tensor& x, const MxOptions& options) {
  const Site site = "mx_quantize";
  Rows rows = rows_of(x, options.offsets);
  const Code code = code_named(options.dtype, options.format, x.size(-1), site);
  if (is_whole(code))
    fail(Error::Kind::type, site, "dtype", "float8, or the format fp4",
         options.format.empty() ? name(code.dtype) : options.format);
  const std::string& direction = options.scale_rounding;
  require(direction == "floor" || direction == "ceil", "scale_rounding", "floor or ceil",
          direction);
  Stage stage = stage_for(code, direction == "ceil" ? Stage::power_up : Stage::power_down, site);
  stage.rounding = rounding_named(options.rounding, site);
  const std::int64_t block = checked_block(options.block, "block", site);
  const int along = axis(options.axis, x.rank(), site, "axis");
  const bool is_last = along == x.rank() - 1;
  require(!options.both_axes || (is_last && x.rank() >= 2 && !options.coarse_block), "both_axes",
          "matrices, the last axis and no coarse block", x.shape());
  const auto result = [](Code own, const Stage& how, std::int64_t size, bool across) {
    return Quantizing::Result{own, how, {across ? 1 : size, across ? size : 1}};
  };
  if (options.coarse_block) {
    rows.how.results = {result({x.dtype()}, {.rule = Stage::symmetric, .high = stage.high},
                               checked_block(*options.coarse_block, "coarse_block", site),
                               is_last)};
    rows.how.results[0].keeps_codes = false;
    require(is_last, "coarse_block", "blocks along the last axis", options.axis);
  }
  rows.how.results.push_back(result(code, stage, block, is_last));
  if (options.both_axes) rows.how.results.push_back(result(code, stage, block, false));
  if (along >= x.rank() - 2) return rows.run();

  // The axes after the blocks' count as one.
  const Dims outer(std::span(x.shape().begin(), along + 1));
  rows.how.source.values =
      reshape(x, inserted(outer, along + 1, reduced_count(x, ~0U << (along + 1))));
  const Tensors found = rows.run();
  return {found[0].view(
              with_item(x.shape(), x.rank() - 1, x.size(-1) / (is_paired(code.packing) ? 2 : 1))),
          found[1].view(with_item(x.shape(), along, found[1].size(-2)))};
}
EAVES_OP(mx_quantize);

QuantizedRows kronecker_quantize(const Tensor& x, const Tensor& left, const Tensor& right,
                                 const KroneckerOptions& options) {
  const Site site = "kronecker_quantize";
  require_floating(x, "x");
  require_floating(left, "left");
  require_floating(right, "right");
  require(x.rank() == 3, "x", "three axes", x.shape());
  require_shape(left, {x.size(1), x.size(1)}, "left", "the square of x's rows");
  require_shape(right, {x.size(2), x.size(2)}, "right", "the square of x's columns");
  require(options.clip > 0 && options.clip <= 1, "clip", "a number above 0 and at most 1",
          options.clip);
  require(!options.format.empty(), "format", "int4 or fp4", "none");
  const std::int64_t width = x.size(1) * x.size(2);
  const Code code = code_named(DType::uint8, options.format, width, site);
  Quantizing::Result result = {
      code, stage_for(code, is_whole(code) ? Stage::symmetric : Stage::power_down, site)};
  is_whole(code) ? void(result.stage.high /= options.clip) : void(result.block[1] = 32);
  const auto f = [=](const Tensors& in) {
    const std::int64_t count = in[0].size(0);
    const Tensor turned =
        gemm(reshape(in[0], {count * in[0].size(1), in[0].size(2)}), in[2], DType::float32);
    const Tensor rows =
        gemm(in[1], turned.view(in[0].shape()), DType::float32).view({count, width});
    return quantize_tiles({.source = {rows, "x"}, .results = {result}}, site);
  };
  const Tensors found =
      in_blocks({{x, "x"}, {left, "left"}, {right, "right"}},
                {x.size(0),
                 rows_in_block(4 * width, 1, x.device()),
                 {-3, 0, 0},
                 {{-2, DType::uint8}, {-2, is_whole(code) ? DType::float32 : DType::uint8}},
                 0},
                f, site);
  return {found[0], found[1]};
}
EAVES_OP(kronecker_quantize);

QuantizedRows swiglu_quant(const Tensor& x, const Tensor& smooth,
                           const SwigluQuantOptions& options) {
  const Site site = "swiglu_quant";
  require_array(x, "x");
  require_dtype(x, is_floating(x.dtype()) || x.dtype() == DType::int32, "x",
                "a floating dtype or int32");
  require(x.rank() > 0 && x.size(-1) % 2 == 0, "x", "an even last axis", x.shape());
  Rows rows(x, options.offsets, site);
  Terms& before = rows.how.source.terms;
  const bool adds_first = options.bias.defined() && kind_of(options.bias.dtype()) == 1;
  if (adds_first) before.add(rows.like.row_term(Op::add, options.bias, "bias"));
  before.add(rows.like.row_term(Op::multiply, options.weight_scale, "weight_scale"));
  if (options.activation_scale.defined())
    require_broadcasts(options.activation_scale, with_item(x.shape(), x.rank() - 1, 1),
                       "activation_scale");
  before.add(rows.like.term(Op::multiply, options.activation_scale, "activation_scale"));
  if (!adds_first) before.add(rows.like.row_term(Op::add, options.bias, "bias"));
  const double limit = options.limit.value_or(math::kInfinity);
  require(limit >= 0, "limit", "zero or more", limit);
  require(std::isfinite(options.alpha), "alpha", "a finite number", options.alpha);
  rows.how.gate = {true, options.activate_left, options.alpha, limit, options.up_bias};
  rows.like.shape[rows.like.shape.size() - 1] /= 2;
  require(!options.dynamic || !options.zero_point.defined(), "zero_point",
          "none, as the scale is dynamic", "one");
  rows.how.terms.add(rows.like.row_term(Op::multiply, smooth, "smooth"));
  rows.how.terms.add(rows.like.row_term(Op::add, options.zero_point, "zero_point"));
  const Code code = code_named(options.dtype, options.format, x.size(-1) / 2, site);
  rows.how.results = {{code, options.dynamic ? stage_for(code, Stage::symmetric, site) : Stage()}};
  const Tensors found = rows.run();
  return {found[0], options.dynamic ? found[1] : Tensor()};
}
EAVES_OP(swiglu_quant);

void dynamic_quantize_scatter(const Target& cache, const Target& scales, const Tensor& updates,
                              const Tensor& starts, const Target& zero_points,
                              const QuantizeScatterOptions& options) {
  const Site site = "dynamic_quantize_scatter";
  require_floating(updates, "updates");
  require_array(cache, "cache");
  require(updates.rank() >= 3, "updates", "a batch, a token and a channel axis", updates.shape());
  const int last = updates.rank() - 1;
  const int along = axis(options.dim, updates.rank());
  require(along > 0 && along < last, "dim", "an axis between the batch's and the channels'",
          options.dim);
  const Code code = code_named(cache.dtype(), options.format, updates.size(-1), site);
  require_dtype(cache, cache.dtype() == code.dtype && !is_float8(code.dtype), "cache",
                "int8, or uint8 for pairs");
  const std::int64_t length = cache.rank() == updates.rank() ? cache.size(along) : 0;
  const std::int64_t count = updates.size(along);
  const Dims shape = with_item(updates.shape(), along, std::max(length, count));
  require_shape(cache, with_item(shape, last, shape[last] / (is_paired(code.packing) ? 2 : 1)),
                "cache", "that of the updates, or longer");
  const Arguments targets = {{cache, "cache"}, {scales, "scales"}, {zero_points, "zero_points"}};
  const int results = zero_points.defined() ? 3 : 2;
  for (int k = 1; k < results; ++k) {
    require_floating(targets[k].x, targets[k].name);
    require_shape(targets[k].x, with_item(shape, last, 1), targets[k].name,
                  "the cache's, with one channel");
  }
  require_integers(starts, "starts");
  require_shape(starts, shape[0], "starts", "the batch");
  Rows rows(detach(updates), {}, site);
  rows.how.terms.add(rows.like.row_term(Op::multiply, options.smooth, "smooth"));
  rows.how.results = {
      {code, stage_for(code, results == 3 ? Stage::asymmetric : Stage::symmetric, site)}};
  change_named(
      site, targets, {{updates, "updates"}, {starts, "starts"}, {options.smooth, "smooth"}},
      [&](Launch&) {
        const Tensor places = positions_of(
            {{}, checked_list(starts, 0, length - count, "starts", site)}, shape[0], count);
        const Dims lined =
            with_item(with_item(Dims::filled(last + 1, 1), 0, shape[0]), along, count);
        const Tensors found = rows.run();
        for (int k = 0; k < results; ++k) {
          const Tensor& target = targets[k].x;
          scatter_into(target, places.view(lined), as_dtype(found[k], target.dtype()),
                       {.axis = along, .argument = "starts"}, site);
        }
      });
}
EAVES_OP(dynamic_quantize_scatter);

}  // namespace eaves
