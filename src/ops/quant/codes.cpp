#include "ops/quant/codes.h"

#include <cmath>

#include "math/quantize.h"

namespace eaves {
namespace {

Packing packing_named(const std::string& format, Site site) {
  require(format.empty() || format == "int4" || format == "fp4", "format", "int4, fp4 or none",
          format, site);
  return format.empty() ? Packing::none : (format == "fp4" ? Packing::fp4 : Packing::int4);
}

}  // namespace

Code code_named(DType dtype, const std::string& format, std::int64_t columns, Site site) {
  const Packing packing = packing_named(format, site);
  if (is_paired(packing)) {
    require(columns % 2 == 0, "format", "an even number of values in a row", columns, site);
    return {DType::uint8, packing};
  }
  if (!math::levels_of(dtype) && dtype != DType::uint16 && dtype != DType::int32)
    fail(Error::Kind::type, site, "dtype", "a quantised dtype such as int8", name(dtype));
  return {dtype};
}

tiles::Stage stage_for(Code code, tiles::Stage::Rule rule, Site site) {
  if (code.packing == Packing::int4) return {.rule = rule, .low = -8, .high = 7};
  if (code.packing == Packing::fp4) return {.rule = rule, .low = -6, .high = 6, .fraction_bits = 1};
  const std::optional<math::Levels> levels = math::levels_of(code.dtype);
  if (!levels || (levels->low == 0 && rule != tiles::Stage::asymmetric))
    fail(Error::Kind::type, site, "dtype", "int8, int16 or float8", name(code.dtype));
  const bool is_e4m3 = code.dtype == DType::float8_e4m3fn;
  return {.rule = rule,
          .low = levels->low,
          .high = levels->high,
          .fraction_bits = is_e4m3 ? 3 : 2,
          .least_exponent = is_e4m3 ? -6 : -14};
}

tiles::Rounding rounding_named(const std::string& name, Site site) {
  constexpr std::string_view kNames[] = {"even", "away", "floor", "ceil", "trunc"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != std::end(kNames), "rounding", "even, away, floor, ceil or trunc", name, site);
  return static_cast<tiles::Rounding>(found - kNames);
}

Coding coding_of(const Tensor& x, const char* name, const std::string& format, int paired_axis,
                 int rank, Site site) {
  require_array(x, name, site);
  const Packing packing = packing_named(format, site);
  const DType dtype = x.dtype();
  if (is_paired(packing)) {
    require_dtype(x, dtype == DType::uint8, name, "uint8, for pairs of " + format, site);
  } else {
    require_dtype(x, kind_of(dtype) == 2 || dtype == DType::int8 || dtype == DType::uint8, name,
                  "a floating dtype, float8, int8 or uint8", site);
  }
  require(x.rank() >= rank, name, "at least " + text(rank) + " axes", x.shape(), site);
  return {x, name, packing, paired_axis};
}

void require_list(const Tensor& x, const char* argument, Site site) {
  if (!x.defined()) return;
  require_integers(x, argument, site);
  require(x.rank() == 1, argument, "one axis", x.shape(), site);
}

Matrices Matrices::with_block(const Dims& sizes, const char* argument) const {
  require(
      sizes.size() <= 2 && std::ranges::all_of(sizes, [](auto n) { return n > 0 && n < 1 << 30; }),
      argument, "one or two positive sizes", sizes, site);
  Matrices blocked = *this;
  blocked.block[0] = sizes.size() == 2 ? sizes[0] : 0;
  blocked.block[1] = sizes.size() == 2 ? sizes[1] : 0;
  if (sizes.size() == 1) blocked.block[inner_axis] = sizes[0];
  return blocked;
}

Term Matrices::term(Op op, const Tensor& x, const char* name) const {
  if (!x.defined()) return {op};
  require_dtype(x, x.dtype() != DType::boolean && !is_complex(x.dtype()), name, "real numbers",
                site);
  if (x.is_number()) return {op, x, name};
  Term found = {op, as_matrices(resident(x, device)), name};
  Dims wanted = split_axis < 0 ? shape : inserted(shape, 0, groups);
  for (int i = 0; i < 2; ++i) {
    const int at = wanted.size() - 2 + i;
    const std::int64_t size = wanted[at];
    const std::int64_t count = found.x.size(i - 2);
    if (count == 1 || (count == size && block[i] <= 1)) continue;
    if (i == split_axis) {
      if (block[i] == 0) continue;
      found.restarts = i;
      wanted[at] = size / block[i] + groups;
    } else {
      wanted[at] = block[i] != 0 ? ceil_div(size, block[i])
                                 : (count > 0 && size > 0 && size % count == 0 ? count : size);
    }
    found.block[i] = block[i] != 0
                         ? block[i]
                         : std::max<std::int64_t>(size / std::max<std::int64_t>(count, 1), 1);
  }
  Dims joint = wanted;
  require(broadcast(joint, found.x.shape()) && joint == wanted, name,
          "a value for each block: a shape that broadcasts to " + text(wanted), x.shape(), site);
  return found;
}

Term Matrices::scale(const Tensor& x, const char* name) const {
  const bool is_exponent = x.defined() && x.dtype() == DType::uint8;
  Matrices own = *this;
  if (is_exponent && block[inner_axis] == 0) own.block[inner_axis] = 32;
  Term found = own.term(Op::multiply, x, name);
  found.is_exponent = is_exponent;
  return found;
}

Term Matrices::row_term(Op op, const Tensor& x, const char* name) const {
  if (!x.defined()) return {op};
  const bool by_group = split_axis == 0 && x.rank() == 2;
  if (by_group) {
    require_broadcasts(x, {groups, shape[1]}, name, site);
  } else {
    require_broadcasts(x, shape, name, site);
  }
  return term(op, by_group ? unsqueezed(x, 1) : x, name);
}

Matrices grouped_matrices(const Coding& x, const Tensor& offsets, Site site) {
  Matrices like = {x.shape(), x.values.device(), site};
  if (!offsets.defined()) return like;
  require_list(offsets, "offsets", site);
  require(x.values.rank() == 2, x.name, "a matrix, as there are offsets", x.values.shape(), site);
  like.split_axis = 0;
  like.groups = offsets.numel();
  return like;
}

Tensor as_matrices(const Tensor& x) { return x.rank() >= 2 ? x : x.view({1, x.numel()}); }

void add_quantizing(Terms& terms, const Matrices& like, Code code, const Tensor& scale,
                    const char* scale_name, const Tensor& zero_point, const char* zero_name) {
  if (zero_point.defined()) require_defined(scale, scale_name, like.site);
  if (!scale.defined()) return;
  if (scale.is_number()) {
    require(number(scale) > 0 && std::isfinite(number(scale)), scale_name,
            "a positive, finite number", number(scale), like.site);
  }
  terms.add(like.row_term(Op::divide, scale, scale_name));
  if (zero_point.defined() && is_whole(code)) terms.add({Op::round});
  terms.add(like.row_term(Op::add, zero_point, zero_name));
}

}  // namespace eaves
