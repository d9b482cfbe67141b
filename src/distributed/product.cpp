#include "distributed/product.h"

#include "eaves/ops/math.h"
#include "ops/scaled/operands.h"
#include "skeleton/gemm.h"
#include "skeleton/planning.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

using std::int64_t;

// Checks the operands of one group.
CodedProduct coded(const Product& how, const Factors& x, Site site) {
  CodedProduct p = {coding_of(x.a, "a", how.a_format, -1, 2, site),
                    coding_of(x.b, "b", how.b_format, -2, 2, site)};
  require_product(p.a, p.b, site);
  const Device device = x.a.device();
  add_scaling(p.a, {p.a.shape(), device, site},
              {{x.a_scale, "a_scale"}, {}, how.a_block, "a_block"});
  add_scaling(p.b, {.shape = p.b.shape(), .device = device, .site = site, .inner_axis = 0},
              {{x.b_scale, "b_scale"}, {x.b_zero_point, "b_zero_point"}, how.b_block, "b_block"});
  add_bias(p, x.bias, site);
  return p;
}

Factors piece_of(const Factors& x, int64_t group, Span rows) {
  return {.a = rows.of(x.a),
          .b = of_group(x.b, group),
          .bias = of_group(x.bias, group),
          .a_scale = x.a_scale.defined() ? rows.of(x.a_scale) : Tensor(),
          .b_scale = of_group(x.b_scale, group),
          .b_zero_point = of_group(x.b_zero_point, group)};
}

}  // namespace

RowScales row_scales(const Coding& x, const Named& scale, const Dims& block, const char* block_name,
                     Site site) {
  const Device device = x.values.device();
  const Dims leading = batch_shape(x.values, 1);
  const int64_t rows = count_of(leading);
  const Matrices like =
      Matrices{{rows, x.shape()[leading.size()]}, device, site}.with_block(block, block_name);
  if (!scale.x.defined()) return {};
  if (is_variable(scale.x)) fail_derivative(site, text(scale.name) + " has none here");
  const Aside aside;
  Tensor given = scale.x.is_number() ? filled(scale.x, {}, DType::float32, device) : scale.x;
  if (given.rank() == 1) given = unsqueezed(given, 1);
  if (given.rank() >= 2 && x.values.rank() > 2) {
    const Dims whole = inserted(leading, leading.size(), given.size(-1));
    require_broadcasts(given, whole, scale.name, site);
    given = flat_rows(given.expand(whole));
  }
  const Term term = like.scale(given, scale.name);
  const int64_t count = term.x.size(0);
  const int64_t width = term.x.size(1);
  const int64_t repeats = count == 1 ? rows : term.block[0];
  const Tensor all =
      reshape(unsqueezed(term.x, 1).expand({count, repeats, width}), {count * repeats, width});
  return {all.narrow(0, 0, rows), width > 1 ? Dims(term.block[1]) : Dims()};
}

Arguments Factors::named() const {
  return {{a, "a"},
          {b, "b"},
          {bias, "bias"},
          {addend, "addend"},
          {a_scale, "a_scale"},
          {b_scale, "b_scale"},
          {b_zero_point, "b_zero_point"}};
}

Tensor of_group(const Tensor& x, int64_t group) {
  if (group < 0 || x.rank() == 0) return x;
  return x.narrow(0, group, 1).view(reduced_shape(x.shape(), 1, false));
}

bool Product::is_plain(const Factors& x) const {
  return is_floating(x.a.dtype()) && is_floating(x.b.dtype()) && !x.a_scale.defined() &&
         !x.b_scale.defined() && !x.b_zero_point.defined();
}

DType Product::check(const Factors& x, std::optional<DType> dtype, Site site) const {
  require_array(x.b, "b", site);
  const int64_t groups = ends ? std::ssize(*ends) : 0;
  require(ends ? x.b.rank() == 3 && x.b.size(0) == groups && groups > 0 : x.b.rank() == 2, "b",
          ends ? "a matrix for each of " + text(groups) + " groups, and at least one" : "a matrix",
          x.b.shape(), site);
  if (x.bias.defined()) {
    require_shape(x.bias, reduced_shape(x.b.shape(), 1U << (x.b.rank() - 2), false), "bias",
                  "b's, without its inner axis", site);
  }
  const Arguments all = x.named();
  Tensors constants;
  for (const auto& [t, name] : all) {
    const bool is_grid = constants.size() >= 5 && t.rank() > 0;
    require(!is_grid || (t.rank() <= x.b.rank() && (!ends || t.size(0) == groups)), name,
            ends ? "the axis of groups, and at most two more" : "at most two axes", t.shape(),
            site);
    constants.push_back(detach(t));
  }
  const Aside aside;
  CodedProduct p = coded(*this, piece_of(Factors::of(constants), ends ? 0 : -1, {0, 0}), site);
  if (is_plain(x) && x.bias.defined()) require_floating(x.bias, "bias", site);
  p.dtype = dtype.value_or(is_plain(x) ? promote(x.a.dtype(), x.b.dtype()) : default_dtype(p));
  if (!is_floating(p.dtype) && (p.dtype != DType::int32 || default_dtype(p) != DType::int32)) {
    fail(Error::Kind::type, site, "dtype", "a floating dtype, or int32 for integers without scales",
         name(p.dtype));
  }
  return p.dtype;
}

void Product::for_groups(Span rows, const std::function<void(int64_t, Span)>& f) const {
  if (!ends) return f(-1, rows);
  const int64_t last = rows.start + rows.rows;
  int64_t at = rows.start;
  for (auto end = std::ranges::upper_bound(*ends, at); end != ends->end() && at < last; ++end) {
    const int64_t next = std::min(*end, last);
    if (next > at) f(end - ends->begin(), {at, next - at});
    at = next;
  }
}

void Product::compute(const Tensor& out, const Factors& x, Span rows, Site site) const {
  int64_t done = rows.start;
  for_groups(rows, [&](int64_t group, Span run) {
    const Factors piece = piece_of(x, group, run);
    done = run.start + run.rows;
    if (is_plain(x)) return gemm_into(run.of(out), piece.a, piece.b, piece.bias, site);
    CodedProduct p = coded(*this, piece, site);
    p.dtype = out.dtype();
    into(run.of(out), [&] { return coded_product(p, site); });
  });
  if (const int64_t spare = rows.start + rows.rows - done; spare > 0)
    assign(out.narrow(0, done, spare), 0);
  if (x.addend.defined()) into(rows.of(out), [&] { return add(rows.of(out), rows.of(x.addend)); });
}

}  // namespace eaves
