// Spreads the tokens of a busy expert over its replicas.
#include "eaves/ops/distributed.h"
#include "eaves/ops/math.h"
#include "ops/moe/choices.h"
#include "skeleton/each_index.h"
#include "skeleton/index_lists.h"

namespace eaves {
namespace {

using std::int64_t;

constexpr Site kSite = "moe_remap_experts";

// Takes ids, counts and replicas. A check that does not wait cannot keep bad ones from it.
struct Replica {
  int64_t rank;  // -1 lets tokens take turns.
  int64_t ranks;
  int64_t experts;
  int64_t most;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const auto expert = in[0].at<int64_t>(index);
    if (expert < 0 || expert >= experts) return -1;
    int64_t place[kMaxAxes] = {expert};
    const auto count = in[1].at<int64_t>(place);
    if (count < 1 || count > most) return -1;
    place[1] = rank < 0 ? index[0] % count : rank / ceil_div(ranks, count);
    return in[2].at<int64_t>(place);
  }
};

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
  Tensors lists;
  Tensor keep;
  {
    const Aside aside;
    lists = {checked_list(ids, -1, replicas.size(0) - 1, "ids", kSite).view(ids.shape()),
             unsqueezed(checked_list(counts, 1, replicas.size(1), "counts", kSite), 1),
             as_dtype(replicas, DType::int64)};
    keep = is_kept(ge(lists[0], 0), options);
  }
  const Replica replica = {options.rank.value_or(-1), options.ranks, replicas.size(0),
                           replicas.size(1)};
  return {for_each_index(replica, ids.shape(), DType::int64, {lists[0], lists[1], lists[2]}, kSite),
          arranged(keep)};
}
EAVES_OP(moe_remap_experts);

}  // namespace eaves
