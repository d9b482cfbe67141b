#include "platform/cuda/tour.h"

#include <bit>

namespace eaves::cuda {
namespace {

// A thread adds this many terms at most, one after the other, in the compute type.
constexpr std::int64_t kMostVisits = 128;
constexpr std::int64_t kFewestVisits = 8;

// Up to here one warp folds a result by itself, which saves a launch.
constexpr std::int64_t kMostForOneWarp = 32 * kWarp;

// Enough slices to fill the device, if there is work for them.
std::int64_t slices_for(std::int64_t results, std::int64_t folded, bool along) {
  const std::int64_t filling =
      std::min(ceil_div(kResidentThreads, results), folded / kFewestVisits);
  const std::int64_t slices = std::max(filling, ceil_div(folded, kMostVisits));
  if (!along) return folded <= 2 * kFewestVisits ? 1 : slices;
  if (folded > kMostForOneWarp) return round_up(slices, kWarp);
  // Neighbours read neighbouring runs, about four each.
  return std::min<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(folded, 4))),
                                kWarp);
}

bool is_indexed(const Plan& plan) { return plan.fold == Fold::argmax || plan.fold == Fold::argmin; }

}  // namespace

Tour plain_tour(std::int64_t positions, int visits) {
  Tour tour = {Divider(kBlock), Divider(1), visits, kBlock};
  tour.threads = ceil_div(positions, kBlock * visits) * kBlock;
  tour.fewest_visits = visits;
  return tour;
}

FoldPass::FoldPass(const Plan& plan, int width, DType values)
    : given_(plan),
      pass_(plan),
      options_{.width = width, .spaced = prefers_spacing(plan, width)},
      tour_() {
  const std::int64_t runs = ceil_div(plan.shape[0], width);
  const bool along = plan.inner == 0 && plan.folded > 0;
  const std::int64_t inner = plan.inner == 0 ? 1 : runs * plan.count(1, plan.inner);
  const std::int64_t folded = along ? runs * plan.count(1, plan.folded) : plan.folded_count();
  const std::int64_t slices = slices_for(inner * plan.outer_count(), folded, along);
  const std::int64_t team = along ? std::min<std::int64_t>(slices, kWarp) : 1;
  parts_ = slices / team;
  tour_ = {.inner = Divider(inner),
           .slices = Divider(slices),
           .folded = folded,
           .stride = inner * slices,
           .threads = inner * slices * plan.outer_count(),
           .longer_slices = folded % slices,
           .part_stride = parts_ > 1 ? plan.inner_count() : 0,
           .fewest_visits = static_cast<int>(folded / slices),
           .team_bits = std::countr_zero(static_cast<std::uint64_t>(team)),
           .along = along};
  if (parts_ == 1) return;
  pass_.divisor = 1;
  if (is_indexed(plan)) {
    pass_.out[0] = make_partials(0, values);
    pass_.out[1] = make_partials(1, DType::int64);
    return;
  }
  for (int k = 0; k < plan.outputs; ++k) {
    if (has(plan.summed, k)) pass_.out[k] = make_partials(k, values);
  }
}

// They lie as [outer, parts, inner].
Operand FoldPass::make_partials(int output, DType dtype) {
  Operand x = {nullptr, dtype, false, {}};
  std::int64_t bytes = size_of(dtype);
  for (int axis = 0; axis < given_.rank; ++axis) {
    if (axis == given_.inner) bytes *= parts_;
    if (axis >= given_.inner && axis < given_.inner + given_.folded) continue;
    x.stride[axis] = bytes;
    bytes *= given_.shape[axis];
  }
  partials_[output] = Scratch(given_, bytes);
  x.data = partials_[output].get();
  return x;
}

// `x` with the parts on the first folded axis, and nothing on the others.
Operand FoldPass::with_parts(const Operand& x, std::int64_t part_stride) const {
  Operand moved = x;
  moved.stride[given_.inner] = part_stride * size_of(x.dtype);
  return moved;
}

void FoldPass::finish() const {
  if (parts_ == 1) return;
  Plan next = given_;
  std::fill_n(next.shape + next.inner, next.folded, 1);
  next.shape[next.inner] = parts_;
  next.compute = is_floating(given_.compute) ? DType::float64 : DType::int64;
  next.summed = 1;
  next.inputs = is_indexed(given_) ? 2 : 1;
  next.outputs = 2;
  if (is_indexed(given_)) {
    next.in[1] = with_parts(pass_.out[1], tour_.part_stride);
  } else {
    next.in[1] = next.out[1] = {};
  }
  for (int k = 0; k < given_.outputs; ++k) {
    if (!has(given_.summed, k)) continue;
    next.in[0] = with_parts(pass_.out[k], tour_.part_stride);
    next.out[0] = given_.out[k];
    fold(next);
  }
}

}  // namespace eaves::cuda
