// Takes tokens to the ranks of their experts.
#include "distributed/handle.h"
#include "distributed/operator.h"
#include "eaves/ops/conversion.h"
#include "eaves/ops/creation.h"
#include "eaves/ops/index.h"
#include "eaves/ops/math.h"
#include "eaves/ops/moe.h"
#include "ops/moe/choices.h"
#include "skeleton/index_lists.h"
#include "skeleton/routing.h"
#include "skeleton/sizing.h"

namespace eaves {
namespace {

using std::int64_t;

constexpr Site kSite = "moe_dispatch";

// Where experts lie. Slot `rank * slots + i` is that rank's expert `i`.
struct Placement {
  Integers slot_of_id;  // From id -1 on. -1 for those that stay home.
  int64_t slots = 1;
  int64_t own = 0;           // This rank's experts.
  int64_t shared_slot = -1;  // For this rank's tokens.
  std::string terms;
};

Placement placed(int64_t experts, const Party& party, const MoeDispatchOptions& options) {
  constexpr int64_t kMost = 1 << 24;
  const int64_t shared = options.shared_ranks;
  require(shared >= 0 && shared < party.size(), "shared_ranks",
          "from 0 to " + text(party.size() - 1), shared, kSite);
  require(options.home_experts >= 0 && options.home_experts <= kMost, "home_experts",
          "from 0 to 2^24", options.home_experts, kSite);
  const int64_t owners = party.size() - shared;
  const auto& table = options.placement;
  require(experts > 0 && experts <= kMost && (table || experts % owners == 0), "num_experts",
          "from 1 to 2^24, and without a placement a multiple of " + text(owners), experts, kSite);
  require(!table || std::ssize(*table) == experts, "placement",
          "a rank for each of " + text(experts) + " experts", table ? std::ssize(*table) : 0,
          kSite);
  const auto rank_of = [&](int64_t e) {
    return table ? (*table)[e] : shared + e / (experts / owners);
  };

  Placement found = {.terms = text(experts) + " experts, " + text(shared) + " shared ranks"};
  Integers used(party.size());
  std::fill_n(used.begin(), shared, 1);
  // The id `experts` is none, as it is for moe_permute.
  found.slot_of_id.assign(1 + experts + std::max<int64_t>(options.home_experts, 1), -1);
  for (int64_t e = 0; e < experts; ++e) {
    require(rank_of(e) >= shared && rank_of(e) < party.size(), "placement",
            "ranks from " + text(shared) + " to " + text(party.size() - 1), rank_of(e), kSite);
    found.slot_of_id[e + 1] = used[rank_of(e)]++;
    if (table) found.terms += (e == 0 ? ", on " : " ") + text(rank_of(e));
  }
  found.slots = std::ranges::max(used);
  found.own = used[party.rank()];
  for (int64_t e = 0; e < experts; ++e) {
    int64_t& slot = found.slot_of_id[e + 1];
    slot = party.has(static_cast<int>(rank_of(e))) ? slot + rank_of(e) * found.slots : -1;
  }
  for (int64_t k = shared - 1; k >= 0; --k) {
    const int64_t owner = (party.rank() + k) % shared;
    if (party.has(static_cast<int>(owner))) found.shared_slot = owner * found.slots;
  }
  return found;
}

// With one more choice for a shared expert.
Tensor slots_of(const Tensor& ids, const Placement& placement, const MoeDispatchOptions& options) {
  const int64_t known = std::ssize(placement.slot_of_id);
  const Tensor table = tensor_of(placement.slot_of_id, known, ids.device(), kSite);
  const Tensor places = add(checked_list(ids, -1, known - 2, "ids", kSite), 1).view(ids.numel());
  const Tensor active = checked_mask(options.active, ids, kSite);
  Tensor slots = index_select(table, 0, places).view(ids.shape());
  if (active.defined()) slots = where(active, slots, -1);
  if (options.shared_ranks == 0) return slots;
  Tensor shared = filled(placement.shared_slot, {ids.size(0), 1}, DType::int64, ids.device());
  if (active.defined()) {
    const Tensor chosen = reduce(active, {Fold::sum, 2, true, DType::int64}).values;
    shared = where(gt(chosen, 0), shared, -1);
  }
  return cat({slots, shared}, 1);
}

// The route takes each rank's row of `values`, or its only one, to that rank.
Integers exchanged(const Route& route, const Integers& values, int64_t width,
                   const std::string& terms) {
  const Tensor from = tensor_of(values, {route.from.rows, width}, {}, kSite);
  const Tensor to = Tensor::empty({route.to.rows, width}, DType::int64);
  travel({{route}, {from}, {to}, terms}, kSite);
  return read_integers(to, kSite);
}

struct Agreed {
  Handle handle;
  Integers tags;
};

Agreed agree(const Tensor& slots, const Placement& placement, const Party& party,
             const Group& splitters, const Integers& tags) {
  const int64_t each = placement.slots;
  const RoutingLimits limits = {0, party.size() * each, {}, 0, slots.numel()};
  Agreed agreed = {{{read_integers(route(slots, limits, "ids", kSite).counts, kSite), each}}};
  Handle& handle = agreed.handle;
  Integers told;
  for (int peer = 0; peer < party.size(); ++peer) {
    for (int64_t i = 0; i < each; ++i) told.push_back(handle.sent.at(peer, i));
    told.insert(told.end(), tags.begin(), tags.end());
  }
  const int64_t width = each + std::ssize(tags);
  const Counts ones = Counts::even(party.size(), 1, 1);
  const Integers heard = exchanged(scattering(party, ones, ones), told, width, placement.terms);
  handle.received.parts = each;
  for (int64_t i = 0; i < std::ssize(heard); ++i)
    (i % width < each ? handle.received.items : agreed.tags).push_back(heard[i]);
  const Route among = gathering({splitters}, Counts::even(splitters.size(), 1, 1));
  handle.gathered = {exchanged(among, handle.received.totals(), each, placement.terms), each};
  return agreed;
}

// The rows to send and their scales, and then the row map.
Tensors permuted(const Tensor& x, const Tensor& slots, int64_t count,
                 const MoeDispatchOptions& options) {
  if (!options.dtype) {
    const Tensors all = moe_permute(x, slots, count);
    return {all[0], all[1]};
  }
  const Tensors all =
      moe_permute_quant(x, slots, count, {.smooth = options.smooth, .dtype = *options.dtype});
  return {all[0], all.back(), all[1]};
}

void require_payload(const Tensor& x, const MoeDispatchOptions& options) {
  require_tokens(x, kSite);
  require(options.dtype || !options.smooth.defined(), "smooth", "none, without a dtype", "one",
          kSite);
  if (!options.dtype) return;
  require_floating(x, "x", kSite);
  stage_for(code_named(*options.dtype, {}, 0, kSite), tiles::Stage::symmetric, kSite);
  if (!options.smooth.defined()) return;
  require_floating(options.smooth, "smooth", kSite);
  require_shape(options.smooth, x.size(1), "smooth", "x's columns", kSite);
}

}  // namespace

Tensors moe_dispatch(const Tensor& x, const Tensor& ids, int64_t num_experts, const Group& group,
                     const MoeDispatchOptions& options) {
  const Party party = {group, options.live};
  const Group splitters = options.tensor_group.value_or(Group());
  const Integers tags = options.tags.value_or(Integers{});
  const auto given = options.padded_size ? options.padded_size : options.output_size;
  Placement placement;
  Tensor slots;
  Agreed agreed;
  Integers ends;
  in_concert(party, kSite, [&] {
    require_payload(x, options);
    require_choices(ids, x.size(0), "ids", kSite);
    placement = placed(num_experts, party, options);
    require(options.padded_size.value_or(0) >= 0 && !(options.padded_size && options.output_size),
            "padded_size", "zero or more, and no output_size", options.padded_size.value_or(0),
            kSite);
    const Sizing sizing({{ids, "ids"}}, given, kSite);
    slots = slots_of(ids, placement, options);
    if (!Launch::computes()) return;
    agreed = agree(slots, placement, party, splitters, tags);
    ends = ends_of(agreed.handle.gathered.totals());
  });
  return together(party, kSite, [&] {
    const int64_t arriving = ends.empty() ? 0 : ends.back();
    const int64_t rows = given.value_or(arriving);
    require(rows == arriving || !options.output_size || ends.empty(), "output_size",
            "the result's size, " + text(arriving), rows, kSite);
    require(rows >= arriving, "padded_size", "room for " + text(arriving) + " rows", rows, kSite);
    const Device device = x.device();
    Tensors fields = permuted(x, slots, party.size() * placement.slots, options);
    Tensors out = {
        {},
        tensor_of(ends, placement.own, device, kSite),
        fields.back(),
        tensor_of(agreed.handle.items(), {2 * party.size() + splitters.size(), placement.slots},
                  device, kSite)};
    fields.pop_back();
    const auto routes = [=, handle = agreed.handle] { return handle.routes(party, splitters); };
    const Tensors moved = moved_rows(fields, {routes, rows}, kSite);
    out[0] = moved[0];
    out.insert(out.end(), moved.begin() + 1, moved.end());
    if (options.tags)
      out.push_back(tensor_of(agreed.tags, {party.size(), std::ssize(tags)}, device, kSite));
    return out;
  });
}
EAVES_OP(moe_dispatch);

}  // namespace eaves
