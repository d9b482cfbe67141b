// Quantisation with scales that the caller gives.
#include "eaves/ops/quant.h"
#include "ops/quant/codes.h"
#include "skeleton/each_index.h"

namespace eaves {
namespace {

struct Levels {
  double low;
  double high;

  EAVES_FN auto level(auto x, auto scale, auto zero) const { return round(x * (1 / scale)) + zero; }
  EAVES_FN auto holds(auto level) const { return level >= low && level <= high; }
};

struct FakeQuantize : Levels {
  EAVES_FN auto operator()(auto x, auto given_scale, auto given_zero) const {
    const auto scale = constant(given_scale);
    const auto zero = constant(given_zero);
    const auto found = level(constant(x), scale, zero);
    const auto y = (at_most(at_least(found, low), high) - zero) * scale;
    return y + select(holds(found), x - constant(x), 0);
  }
};

struct InRange : Levels {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto x, auto scale, auto zero) const {
    return select(holds(level(x, scale, zero)), 1, decltype(x)(0));
  }
};

struct PackParams {
  EAVES_FN std::int64_t operator()(const std::int64_t* index, const Elements* in) const {
    const auto zero = tiles::saturated<std::int32_t>(in[1].at<double>(index));
    return static_cast<std::int64_t>(std::uint64_t{static_cast<std::uint32_t>(zero)} << 32 |
                                     math::bits_as<std::uint32_t>(in[0].at<float>(index)));
  }
};

// A 1-D parameter along `dim` of `x`.
Tensor along(const Tensor& parameter, const Tensor& x, std::optional<std::int64_t> dim, Site site) {
  if (!dim) return parameter;
  const int at = axis(*dim, x.rank(), site, "axis");
  if (!parameter.defined() || parameter.rank() != 1 || x.rank() == 0) return parameter;
  return parameter.view(with_item(Dims::filled(x.rank(), 1), at, parameter.size(0)));
}

}  // namespace

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                const QuantizeOptions& options) {
  const Site site = "quantize";
  require_array(x, "x");
  require_floating(x, "x");
  require_defined(scale, "scale");
  Quantizing how = {.source = {as_matrices(x), "x"}, .offsets = options.offsets};
  const Code code = code_named(options.dtype, options.format, how.source.values.size(-1), site);
  const tiles::Rounding rounding = rounding_named(options.rounding, site);
  require(is_whole(code) || rounding == tiles::Rounding::even, "rounding",
          "even, for floating levels", options.rounding);
  const Matrices like = grouped_matrices(how.source, options.offsets, site);
  const Term round = {.op = Op::round, .rounding = rounding};
  const bool rounds = is_whole(code) && (rounding != tiles::Rounding::even ||
                                         (zero_point.defined() && !options.multiplies));
  if (options.multiplies) {
    how.terms.add(like.row_term(Op::multiply, along(scale, x, options.axis, site), "scale"));
  } else {
    add_quantizing(how.terms, like, code, along(scale, x, options.axis, site), "scale");
  }
  if (rounds && !options.multiplies) how.terms.add(round);
  how.terms.add(like.row_term(Op::add, along(zero_point, x, options.axis, site), "zero_point"));
  if (rounds && options.multiplies) how.terms.add(round);
  how.results = {{code}};
  const Tensor q = quantize_tiles(how, site)[0];
  return x.rank() >= 2 ? q : q.view(x.rank() == 0 ? Dims() : q.size(1));
}
EAVES_OP(quantize);

Tensor dequantize(const Tensor& q, const Tensor& scale, const Tensor& zero_point,
                  const DequantizeOptions& options) {
  const Site site = "dequantize";
  require_array(q, "q");
  require_defined(scale, "scale");
  const bool is_integer = kind_of(q.dtype()) == 1 && options.format.empty();
  Quantizing how = {.source = {as_matrices(q), "q"}, .offsets = options.offsets};
  if (!is_integer) how.source = coding_of(as_matrices(q), "q", options.format, -1, 2, site);
  const DType dtype = options.dtype.value_or(
      is_floating(scale.dtype()) && !scale.is_number() ? scale.dtype() : DType::float32);
  require_floating(dtype, site);
  Matrices whole = grouped_matrices(how.source, options.offsets, site);
  if (options.axis && q.rank() >= 2 && axis(*options.axis, q.rank(), site, "axis") == q.rank() - 2)
    whole.inner_axis = 0;
  const Matrices like = whole.with_block(options.block, "block");
  const auto lined = [&](const Tensor& x) {
    return options.block.empty() ? along(x, q, options.axis, site) : x;
  };
  const bool adds_first = options.bias.defined() && kind_of(options.bias.dtype()) == 1;
  Terms& terms = how.source.terms;
  if (adds_first) terms.add(whole.term(Op::add, options.bias, "bias"));
  terms.add(like.term(Op::subtract, lined(zero_point), "zero_point"));
  terms.add(like.scale(lined(scale), "scale"));
  terms.add(whole.with_block(options.block2, "block2").scale(options.scale2, "scale2"));
  if (!adds_first) terms.add(whole.term(Op::add, options.bias, "bias"));
  how.results = {{{dtype}}};
  how.compute = compute_type(dtype);
  const Tensor y = quantize_tiles(how, site)[0];
  return q.rank() >= 2 ? y : y.view(y.numel() == 1 ? q.shape() : y.numel());
}
EAVES_OP(dequantize);

FakeQuantized fake_quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                            std::int64_t quant_min, std::int64_t quant_max,
                            const FakeQuantizeOptions& options) {
  const Site site = "fake_quantize";
  require_floating(x, "x");
  require_floating(scale, "scale");
  require_defined(zero_point, "zero_point");
  require(quant_min <= quant_max, "quant_max", "at least quant_min", quant_max);
  if (any_variable({scale, zero_point}))
    throw Error(Error::Kind::unsupported, "fake_quantize: no derivative: only x has one");
  const Tensor s = along(scale, x, options.axis, site);
  const Tensor z = along(zero_point, x, options.axis, site);
  require_broadcasts(s, x.shape(), "scale");
  require_broadcasts(z, x.shape(), "zero_point");
  const Levels levels = {static_cast<double>(quant_min), static_cast<double>(quant_max)};
  // The mask comes first, since the result may replace x.
  const Tensor mask =
      map(InRange{levels}, {detach(x), s, z}, {DType::boolean, compute_type(x.dtype())});
  return {map(FakeQuantize{levels}, {x, s, z}, {.dtype = x.dtype()}), mask};
}
EAVES_OP(fake_quantize);

Tensor pack_quant_params(const Tensor& scale, const Tensor& zero_point) {
  require_array(scale, "scale");
  require_floating(scale, "scale");
  const Tensor zero = resident(value_or(zero_point, 0), scale.device());
  require_dtype(zero, kind_of(zero.dtype()) == 1, "zero_point", "integers");
  require_broadcasts(zero, scale.shape(), "zero_point");
  return for_each_index(PackParams{}, scale.shape(), DType::int64,
                        {scale, zero.expand(scale.shape())});
}
EAVES_OP(pack_quant_params);

}  // namespace eaves
