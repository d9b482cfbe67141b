// Brings experts' rows back to their tokens.
#include "distributed/handle.h"
#include "distributed/operator.h"
#include "eaves/ops/activation.h"
#include "eaves/ops/conversion.h"
#include "eaves/ops/creation.h"
#include "eaves/ops/math.h"
#include "eaves/ops/moe.h"
#include "eaves/ops/reduction.h"
#include "ops/moe/choices.h"
#include "skeleton/gemm.h"
#include "skeleton/index_lists.h"

namespace eaves {
namespace {

using std::int64_t;

// What the copy and constant experts give, in `wide`. Undefined if there are none.
template <class Options>
Tensor from_home(const Tensor& weights, const Dims& shape, DType wide, const Options& options,
                 Site site) {
  const Tensor& constants = options.constants;
  require(options.copy_experts >= 0, "copy_experts", "zero or more", options.copy_experts, site);
  const bool has_constants = constants.defined() || options.constant_gates.defined();
  if (options.copy_experts == 0 && !has_constants) return {};
  const int64_t first = options.first_copy_expert.value_or(-1);
  require(first >= 0 && first <= INT32_MAX && options.copy_experts <= INT32_MAX,
          "first_copy_expert", "the id of the first expert that gives x", first, site);
  require_floating(options.x, "x", site);
  require_shape(options.x, shape, "x", "the result's", site);
  require_floating(weights, "weights", site);
  require_integers(options.ids, "ids", site);
  require_shape(options.ids, weights.shape(), "ids", "weights'", site);

  const Tensor active = checked_mask(options.active, options.ids, site);
  Tensor ids = sub(as_dtype(options.ids, DType::int64), first);
  if (active.defined()) ids = where(active, ids, -1);
  const Tensor x = as_dtype(options.x, wide);
  const Tensor is_copy = logical_and(ge(ids, 0), lt(ids, options.copy_experts));
  Tensor factor = sum(where(is_copy, weights, 0), 1, true);
  if (!has_constants) return mul(x, factor);

  require_floating(constants, "constants", site);
  require_floating(options.constant_gates, "constant_gates", site);
  const int64_t count = constants.rank() > 0 ? constants.size(0) : 0;
  require_shape(constants, {count, shape[1]}, "constants", "a row for each expert", site);
  require_shape(options.constant_gates, {count, 2, shape[1]}, "constant_gates",
                "two rows for each constant", site);
  const Tensor numbers =
      arange(options.copy_experts, options.copy_experts + count, 1, {.like = ids});
  const Tensor masses = sum(where(eq(unsqueezed(ids, 2), numbers), unsqueezed(weights, 2), 0), 1);
  const Tensor logits = gemm(x, transposed(flat_rows(options.constant_gates)), wide, {}, site);
  const Tensor blends = mul(softmax(logits.view({shape[0], count, 2}), 2), unsqueezed(masses, 2));
  const auto half = [&](int k) { return blends.narrow(2, k, 1).view({shape[0], count}); };
  factor = add(factor, sum(half(0), 1, true));
  return gemm(half(1), constants, wide, mul(x, factor), site);
}

Routes way_home(const Tensor& counts, const Party& party, const Group& splitters, int64_t rows,
                int64_t entries, std::optional<DType> transfer, Site site) {
  const Handle handle = Handle::of(counts, party.size(), site);
  const Integers totals = handle.received.totals();
  const auto own = handle.gathered.items.begin() + splitters.rank() * handle.gathered.parts;
  Routes routes = reversed(handle.routes(party, splitters));
  require(std::equal(totals.begin(), totals.end(), own) && routes.back().to.rows <= entries,
          "counts", "those that moe_dispatch gave with row_map", "others", site);
  require(routes[0].from.rows <= rows, "rows",
          "at least the " + text(routes[0].from.rows) + " that moe_dispatch gave", rows, site);
  routes.back().transfer = transfer;
  return routes;
}

struct Returning {
  Tensor rows;
  Tensor row_map;
  Tensor counts;
  Tensor weights;
  Tensor residual = {};
  bool is_summed = true;
};

template <class Options>
Tensor combined(const Returning& given, const Party& party, const Options& options, Site site) {
  const auto& [rows, row_map, counts, weights, residual, is_summed] = given;
  const Group splitters = options.tensor_group.value_or(Group());
  require_floating(rows, "rows", site);
  require(rows.rank() == 2, "rows", "a matrix", rows.shape(), site);
  require_choices(row_map, {}, "row_map", site);
  require_integers(counts, "counts", site);
  const int64_t lists = 2 * party.size() + splitters.size();
  require(counts.rank() == 2 && counts.size(0) == lists && counts.size(1) > 0, "counts",
          "those of moe_dispatch, with " + text(lists) + " rows", counts.shape(), site);
  require_transfer(options.transfer, rows.dtype(), site);
  const Dims shape = {row_map.size(0), rows.size(1)};
  for (const auto& [x, name] : Arguments{{options.shared, "shared"}, {residual, "residual"}}) {
    if (!x.defined()) continue;
    require_floating(x, name, site);
    require_shape(x, shape, name, "the result's", site);
  }
  const DType wide = compute_type(rows.dtype());
  Tensor own_shares;
  Tensor shares;
  if (weights.defined()) {
    require_floating(weights, "weights", site);
    // Widened once, so that the gradients of its two uses add up before they are rounded.
    shares = own_shares = as_dtype(weights, wide);
    const bool has_shared_rank =
        weights.rank() == 2 && weights.shape() == Dims{shape[0], row_map.size(1) - 1};
    if (has_shared_rank) shares = pad(shares, {0, 1}, "constant", 1);
    require_shape(shares, row_map.shape(), "weights", "that of the ids", site);
  }
  Tensor local = from_home(own_shares, shape, wide, options, site);
  require(is_summed || !(weights.defined() || options.shared.defined()), "summed",
          "true, with weights or shared", "false", site);
  if (options.shared.defined())
    local = local.defined() ? add(local, options.shared) : options.shared;
  const int64_t entries = row_map.numel();
  const Tensor places = [&, &map = row_map] {
    const Aside aside;
    return checked_list(map, -1, entries - 1, "row_map", site).view(map.shape());
  }();

  const auto routes = [=, counts = counts, have = rows.size(0), transfer = options.transfer] {
    return way_home(counts, party, splitters, have, entries, transfer, site);
  };
  const Tensor back = moved_rows({rows}, {routes, entries}, site)[0];
  if (!is_summed)
    return moe_unpermute(back, places.view({entries, 1})).view(inserted(shape, 1, row_map.size(1)));
  const DType dtype = residual.defined() ? compute_type(residual.dtype()) : rows.dtype();
  return moe_unpermute(back, places, shares,
                       {.residual = local, .residual2 = residual, .dtype = dtype});
}

}  // namespace

Tensor moe_combine(const Tensor& rows, const Tensor& row_map, const Tensor& counts,
                   const Tensor& weights, const Group& group, const MoeCombineOptions& options) {
  const Site site = "moe_combine";
  const Party party = {group, options.live};
  return together(party, site, [&] {
    return combined({rows, row_map, counts, weights, {}, options.summed}, party, options, site);
  });
}
EAVES_OP(moe_combine);

NormedSum moe_combine_add_rms_norm(const Tensor& rows, const Tensor& row_map, const Tensor& counts,
                                   const Tensor& weights, const Tensor& residual, const Tensor& w,
                                   const Group& group, const MoeCombineNormOptions& options) {
  const Site site = "moe_combine_add_rms_norm";
  const Party party = {group, options.live};
  return together(party, site, [&] {
    require_norm(residual, w, options.eps, site);
    return normed(combined({rows, row_map, counts, weights, residual}, party, options, site),
                  residual.dtype(), w, options.eps);
  });
}
EAVES_OP(moe_combine_add_rms_norm);

}  // namespace eaves
