// Takes tokens to the rows of their experts, and back.
#include "eaves/ops/math.h"
#include "eaves/ops/moe.h"
#include "ops/moe/choices.h"
#include "ops/quant/codes.h"
#include "skeleton/each_index.h"
#include "skeleton/index_lists.h"
#include "skeleton/mix.h"
#include "skeleton/planning.h"
#include "skeleton/routing.h"
#include "skeleton/scatter.h"
#include "skeleton/sizing.h"

namespace eaves {
namespace {

using std::int64_t;

// Takes indices from `first` to `first + count - 1` to their groups of `size`, and others to -1.
struct Within {
  int64_t first;
  int64_t count;
  int64_t size;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const auto x = in[0].at<int64_t>(index);
    return x >= first && x - first < count ? (x - first) / size : -1;
  }
};

Tensor within(const Tensor& x, const Within& how, Site site) {
  return for_each_index(how, x.shape(), DType::int64, {x}, site);
}

Routed routed(const Tensor& x, const Tensor& ids, int64_t num_experts, const auto& options,
              Site site) {
  require_tokens(x, site);
  require_choices(ids, x.size(0), "ids", site);
  require(num_experts >= 0, "num_experts", "zero or more", num_experts, site);
  const int64_t end = options.end_expert.value_or(num_experts);
  require(end >= 0 && end <= num_experts, "end_expert", "from 0 to " + text(num_experts), end,
          site);
  require(options.first_expert >= 0 && options.first_expert <= end, "first_expert",
          "from 0 to " + text(end), options.first_expert, site);
  require(options.first_row >= 0, "first_row", "zero or more", options.first_row, site);
  RoutingLimits limits = {
      options.first_expert, end - options.first_expert, options.capacity, options.first_row,
      options.num_rows.value_or(std::max<int64_t>(ids.numel() - options.first_row, 0))};
  require(limits.rows >= 0, "num_rows", "zero or more", limits.rows, site);
  if (limits.capacity) {
    require(*limits.capacity >= 0 && !options.num_rows && options.first_row == 0, "capacity",
            "zero or more, and no range of rows", *limits.capacity, site);
    limits.rows = checked_product(limits.experts, *limits.capacity, "capacity", site);
  }
  if (const auto found = first_outside(ids, -1, num_experts, "ids", site))
    fail(Error::Kind::index, site, "ids", "values from -1 to " + text(num_experts), text(*found));
  return route(ids, limits, "ids", site);
}

Tensor tokens_of(const Routed& routing, Site site) {
  return within(routing.order, {0, INT64_MAX, std::max<int64_t>(routing.row_map.size(1), 1)}, site);
}

Tensors results_of(const Tensor& rows, const Routed& r, const Tensors& more) {
  Tensors all = {rows, r.row_map, r.order, r.experts, r.counts, r.offsets};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

Tensors permuted(const Tensor& x, const Routed& routing, const Tensors& carried, Site site) {
  const Tensor tokens = tokens_of(routing, site);
  const Dims entries = routing.row_map.shape();
  Tensors more;
  for (const Tensor& item : carried) {
    require_array(item, "carried", site);
    const bool by_entry = item.shape() == entries;
    require(by_entry || (item.rank() > 0 && item.size(0) == entries[0]), "carried",
            "a value for each token or entry", item.shape(), site);
    more.push_back(by_entry ? picked_rows(reshape(item, item.numel()), routing.order, site)
                            : picked_rows(item, tokens, site));
  }
  return results_of(routed_rows(x, routing, tokens, site), routing, more);
}

}  // namespace

Tensors moe_permute(const Tensor& x, const Tensor& ids, int64_t num_experts, const Tensors& carried,
                    const MoePermuteOptions& options) {
  return permuted(x, routed(x, ids, num_experts, options, "moe_permute"), carried, "moe_permute");
}
EAVES_OP(moe_permute);

Tensors moe_permute_quant(const Tensor& x, const Tensor& ids, int64_t num_experts,
                          const MoePermuteQuantOptions& options) {
  const Site site = "moe_permute_quant";
  require_floating(x, "x");
  const Routed routing = routed(x, ids, num_experts, options, site);
  const Tensor tokens = tokens_of(routing, site);
  const Code code = code_named(options.dtype, {}, 0, site);
  const bool is_dynamic = !options.scale.defined();
  require(!is_dynamic || !options.zero_point.defined(), "zero_point", "none, without a scale",
          "one");
  // Unless each expert has its own smoothing, a token is quantised once, and only its codes move.
  const bool by_expert = options.smooth.defined() && options.smooth.rank() == 2;
  Quantizing how = {.source = {by_expert ? routed_rows(x, routing, tokens, site) : x, "x"},
                    .offsets = by_expert ? routing.offsets : Tensor()};
  const Matrices row = {{1, x.size(1)}, x.device(), site};
  how.terms.add((by_expert ? grouped_matrices(how.source, how.offsets, site) : row)
                    .row_term(Op::multiply, options.smooth, "smooth"));
  how.terms.add(row.row_term(Op::multiply, options.scale, "scale"));
  how.terms.add(row.row_term(Op::add, options.zero_point, "zero_point"));
  how.results = {
      {code, is_dynamic ? stage_for(code, tiles::Stage::symmetric, site) : tiles::Stage()}};
  Tensors found = quantize_tiles(how, site);
  for (auto y = found.rbegin(); y != found.rend() && !by_expert; ++y)
    *y = routed_rows(*y, routing, tokens, site);
  return results_of(found[0], routing, {found.begin() + 1, found.end()});
}
EAVES_OP(moe_permute_quant);

Tensors moe_permute_by_map(const Tensor& x, const Tensor& routing_map, const Tensors& carried,
                           const MoeMapOptions& options) {
  const Site site = "moe_permute_by_map";
  require_tokens(x, site);
  require_dtype(routing_map, routing_map.dtype() == DType::boolean, "routing_map", "bool");
  require(routing_map.rank() == 2 && routing_map.size(0) == x.size(0), "routing_map",
          "a row for each of " + text(x.size(0)) + " tokens", routing_map.shape());
  RoutingLimits limits = {0, routing_map.size(1), options.capacity, 0, 0};
  if (options.capacity) {
    require(*options.capacity >= 0 && !options.output_size, "capacity",
            "zero or more, and no output_size", *options.capacity);
    limits.rows = checked_product(limits.experts, *options.capacity, "capacity");
  } else {
    const Sizing sizing({{routing_map, "routing_map"}}, options.output_size);
    limits.rows = sizing.size(reduce(routing_map, {Fold::sum, 3, false, DType::int64}).values);
  }
  return permuted(x, route(routing_map, limits, "routing_map", site), carried, site);
}
EAVES_OP(moe_permute_by_map);

Tensor moe_unpermute(const Tensor& rows, const Tensor& row_map, const Tensor& weights,
                     const MoeUnpermuteOptions& options) {
  const Site site = "moe_unpermute";
  const Tensor& scales = options.row_scales;
  scales.defined() ? void(coding_of(rows, "rows", {}, -1, 2, site))
                   : require_floating(rows, "rows");
  require(rows.rank() == 2 || rows.rank() == 3, "rows", "a matrix, or one for each expert",
          rows.shape());
  const Tensor table = reshape(rows, {count_of(batch_shape(rows, 1)), 1, rows.size(-1)});
  require_integers(row_map, "row_map");
  require(row_map.rank() == 2, "row_map", "a row for each token", row_map.shape());
  const Dims shape = {row_map.size(0), rows.size(-1)};
  // Checks an optional argument, and gives it an axis for the one head.
  const auto lined = [&](const Tensor& x, const Dims& wanted, const char* name, int axis) {
    if (!x.defined()) return Named{x, name};
    require_floating(x, name, site);
    require_shape(x, wanted, name, "that of what it joins", site);
    return Named{axis < 0 ? reshape(x, x.numel()) : unsqueezed(x, axis), name};
  };
  Mixture m = {
      .table = {table, "rows"},
      .dtype = options.dtype.value_or(is_floating(rows.dtype()) ? rows.dtype() : DType::float32)};
  m.weights = lined(weights, row_map.shape(), "weights", 2);
  m.addends[0] = lined(options.residual, shape, "residual", 1);
  m.addends[1] = lined(options.residual2, shape, "residual2", 1);
  const Dims each_row = scales.rank() == rows.rank() ? with_item(rows.shape(), rows.rank() - 1, 1)
                                                     : batch_shape(rows, 1);
  m.row_scales = lined(scales, each_row, "row_scales", -1);
  require_floating(m.dtype, site);
  if (options.bias.defined() || options.ids.defined()) {
    require_defined(options.bias, "bias");
    const int64_t experts = options.bias.rank() > 0 ? options.bias.size(0) : 0;
    m.bias = lined(options.bias, {experts, shape[1]}, "bias", 1);
    require_integers(options.ids, "ids");
    require_shape(options.ids, row_map.shape(), "ids", "row_map's");
    const Aside aside;
    m.bias_index = {
        within(checked_list(options.ids, -1, experts, "ids", site), {0, experts, 1}, site), "ids"};
  }
  require(options.first_row.value_or(0) >= 0, "first_row", "zero or more",
          options.first_row.value_or(0));
  {
    const Aside aside;
    m.index = {checked_list(row_map, -1, options.first_row ? INT64_MAX : table.size(0) - 1,
                            "row_map", site),
               "row_map"};
    if (options.first_row)
      m.index.x = within(m.index.x, {*options.first_row, table.size(0), 1}, site);
  }
  if (m.bias.x.defined()) {
    const Aside aside;
    m.bias_index.x = where(lt(m.index.x, 0), -1, m.bias_index.x);
  }
  return reshape(mix_rows(m, site), shape);
}
EAVES_OP(moe_unpermute);

Tensors moe_sort_chunks(const Tensor& x, const Tensor& counts, const Tensors& carried) {
  const Site site = "moe_sort_chunks";
  require_tokens(x, site);
  require_integers(counts, "counts");
  require(counts.rank() == 2, "counts", "shape [ranks, experts]", counts.shape());
  const int64_t rows = x.size(0);
  const auto turned = [&](const Tensor& list) {
    return dense_input(transposed(list.view(counts.shape()))).view(counts.numel());
  };
  const Tensor order = converted(
      [&] {
        const Aside aside;
        const Tensor sizes = checked_list(counts, 0, rows, "counts", site).view(counts.numel());
        const Tensor starts = bounds_of(sizes);
        check_bounds(starts, rows, "counts", site);
        return positions_of({bounds_of(turned(sizes)), turned(starts.narrow(0, 0, counts.numel()))},
                            rows, 1)
            .view(rows);
      }(),
      DType::int64);
  Tensors out = {{}, order, reduce(counts, {Fold::sum, 1, false, DType::int64}).values};
  for (const Tensor& item : carried) {
    require_array(item, "carried");
    require(item.rank() > 0 && item.size(0) == rows, "carried", "a value for each row",
            item.shape());
    out.push_back(picked_rows(item, order, site));
  }
  out[0] = picked_rows(x, order, site);
  return out;
}
EAVES_OP(moe_sort_chunks);

Tensor index_add_sorted(const Tensor& x, const Tensor& sorted_index, const Tensor& source,
                        const Tensor& positions, const IndexAddOptions& options) {
  require_array(x, "x");
  require_floating(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  require_dtype(source, source.dtype() == x.dtype(), "source", name(x.dtype()));
  require_shape(source, with_item(x.shape(), 0, source.rank() > 0 ? source.size(0) : 0), "source",
                "x's, but for the rows");
  require_integers(sorted_index, "sorted_index");
  require_list(sorted_index, "sorted_index", "index_add_sorted");
  require_integers(positions, "positions");
  require_shape(positions, sorted_index.shape(), "positions", "sorted_index's");
  const Tensor lined = positions.view(with_item(Dims::filled(x.rank(), 1), 0, positions.size(0)));
  return index_add(x, 0, sorted_index,
                   gather_along(source, lined, {.axis = 0, .argument = "positions"}), options);
}
EAVES_OP(index_add_sorted);

}  // namespace eaves
