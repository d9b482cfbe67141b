// Spreads the tokens of a busy expert over its replicas.
#include "distributed/handle.h"
#include "distributed/operator.h"
#include "eaves/ops/creation.h"
#include "eaves/ops/index.h"
#include "eaves/ops/math.h"
#include "skeleton/index_lists.h"

namespace eaves {
namespace {

using std::int64_t;

constexpr Site kSite = "moe_remap_experts";

Tensor picked(const Tensor& list, const Tensor& places) {
  return index_select(reshape(list, list.numel()), 0, reshape(places, places.numel()))
      .view(places.shape());
}

Tensor floor_quotient(const Tensor& x, const Tensor& y) {
  return extended::div(x, y, {.rounding_mode = "floor"});
}

Tensor is_kept(const Tensor& is_chosen, const MoeRemapOptions& options) {
  const Tensor active = checked_mask(options.active, is_chosen, kSite);
  Tensor keep = active.defined() ? logical_and(is_chosen, active) : is_chosen;
  if (!options.weights.defined() && !options.threshold.defined()) return keep;
  const Tensor weights = detach(options.weights);
  const Tensor threshold = detach(options.threshold);
  require_floating(weights, "weights", kSite);
  require_shape(weights, is_chosen.shape(), "weights", "that of the ids", kSite);
  if (!threshold.is_number()) require_floating(threshold, "threshold", kSite);
  require_broadcasts(threshold, weights.shape(), "threshold", kSite);
  const Tensor total = reduce(weights, {Fold::sum, 2, true, compute_type(weights.dtype())}).values;
  return logical_and(keep, gt(weights, mul(total, threshold)));
}

}  // namespace

Remapped moe_remap_experts(const Tensor& ids, const Tensor& replicas, const Tensor& counts,
                           const MoeRemapOptions& options) {
  require_choices(ids, {}, "ids", kSite);
  require_integers(replicas, "replicas");
  require(replicas.rank() == 2 && replicas.numel() > 0, "replicas",
          "a row for each expert, and at least one", replicas.shape());
  require_integers(counts, "counts");
  require_shape(counts, replicas.size(0), "counts", "one for each expert");
  require(options.ranks > 0 && options.ranks <= INT32_MAX, "ranks", "from 1 to 2^31 - 1",
          options.ranks);
  const int64_t rank = options.rank.value_or(0);
  require(rank >= 0 && rank < options.ranks, "rank", "one below " + text(options.ranks), rank);
  Tensor is_chosen;
  Tensor found;
  Tensor keep;
  {
    const Aside aside;
    const Tensor given =
        checked_list(ids, -1, replicas.size(0) - 1, "ids", kSite).view(ids.shape());
    const Tensor experts = maximum(given, 0);
    const Tensor copies =
        picked(checked_list(counts, 1, replicas.size(1), "counts", kSite), experts);
    const Tensor pick =
        options.rank ? floor_quotient(rank, floor_quotient(add(copies, options.ranks - 1), copies))
                     : remainder(unsqueezed(arange(ids.size(0), {}, 1, {.like = ids}), 1), copies);
    found = picked(as_dtype(replicas, DType::int64), add(mul(experts, replicas.size(1)), pick));
    is_chosen = ge(given, 0);
    keep = is_kept(is_chosen, options);
  }
  return {where(is_chosen, found, -1), arranged(keep)};
}
EAVES_OP(moe_remap_experts);

}  // namespace eaves
