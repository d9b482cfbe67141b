#include "skeleton/pieces.h"

#include <algorithm>

#include "core/layout.h"
#include "platform/layout_jobs.h"
#include "skeleton/planning.h"
#include "skeleton/storage.h"

namespace eaves {
namespace {

// Fills in the plan and its `pieces`, one for each of the `sources`, of which none is empty.
void lay_out_copy(Plan& plan, std::span<CopyKernel::Piece> pieces, std::span<const Piece> sources,
                  const Tensor& target) {
  const std::int64_t size = size_of(target.dtype());
  plan.rank = plan.inputs = 0;
  plan.outputs = 1;
  Operand& out = plan.out[0] = operand_of(target);

  // An axis joins the one inside it if the target and every piece run on evenly across both.
  const auto continues = [&](int axis, int last) {
    bool all = target.strides()[axis] * size == out.stride[last] * plan.shape[last];
    for (std::size_t k = 0; all && k < pieces.size(); ++k) {
      const Tensor& x = sources[k].x;
      all = pieces[k].size[last] == plan.shape[last] &&
            (x.shape()[axis] == 1 ||
             x.strides()[axis] * size == pieces[k].stride[last] * plan.shape[last]);
    }
    return all;
  };
  const auto add_axis = [&](std::int64_t stride) {
    for (auto& piece : pieces) piece.size[plan.rank] = 1;
    out.stride[plan.rank] = stride;
    plan.shape[plan.rank++] = 1;
  };
  for (const std::int64_t i : memory_order(target)) {
    const int axis = static_cast<int>(i);
    if (target.shape()[axis] == 1) continue;
    const bool joins = plan.rank > 0 && continues(axis, plan.rank - 1);
    if (!joins) add_axis(target.strides()[axis] * size);
    const int last = plan.rank - 1;
    for (std::size_t k = 0; k < pieces.size(); ++k) {
      if (!joins) pieces[k].stride[last] = sources[k].x.strides()[axis] * size;
      pieces[k].start[last] = sources[k].start[axis] * plan.shape[last];
      pieces[k].size[last] = sources[k].x.shape()[axis] * plan.shape[last];
    }
    plan.shape[last] *= target.shape()[axis];
  }
  while (plan.rank < 2) add_axis(size);
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    pieces[k].data = static_cast<const char*>(sources[k].x.data());
  }
}

}  // namespace

void write_pieces(const Launch& launch, const std::vector<Piece>& pieces, const Tensor& target) {
  if (!Launch::computes() || target.numel() == 0) return;
  if (target.dtype() == DType::complex128) {  // Kernels move at most 8 bytes as one.
    const auto move = [&](Tensor (*view)(const Tensor&)) {
      std::vector<Piece> reals = pieces;
      for (Piece& piece : reals) {
        piece.x = view(piece.x);
        if (view == as_pairs) piece.start.push_back(0);
      }
      write_pieces(launch, reals, view(target));
    };
    return target.rank() < kMaxRank ? move(as_pairs) : (move(real_part), move(imaginary_part));
  }
  const auto is_empty = [](const Piece& piece) { return piece.x.numel() == 0; };
  if (std::ranges::any_of(pieces, is_empty)) {
    std::vector<Piece> rest = pieces;
    std::erase_if(rest, is_empty);
    return write_pieces(launch, rest, target);
  }
  std::vector<CopyKernel::Piece> boxes(pieces.size());
  Plan plan;
  lay_out_copy(plan, boxes, pieces, target);
  launch.run(plan, CopyKernel{boxes});
}

void write_whole(const Launch& launch, const Tensor& source, const Tensor& target) {
  write_pieces(launch, {{source, Dims::filled(target.rank(), 0)}}, target);
}

void write_each(const Launch& launch, const Tensors& sources, const Tensors& targets) {
  if (!Launch::computes()) return;
  constexpr std::size_t kMostPlans = 1024;  // They are large.
  std::vector<Plan> plans;
  std::vector<CopyKernel::Piece> boxes;
  plans.reserve(std::min(targets.size(), kMostPlans));
  for (std::size_t k = 0; k < targets.size(); ++k) {
    if (targets[k].numel() > 0) {
      const Piece whole = {sources[k], Dims::filled(targets[k].rank(), 0)};
      lay_out_copy(plans.emplace_back(), {&boxes.emplace_back(), 1}, {&whole, 1}, targets[k]);
    }
    if (plans.empty() || (plans.size() < kMostPlans && k + 1 < targets.size())) continue;
    launch.run(plans[0], CopyListKernel{plans, boxes});
    plans.clear();
    boxes.clear();
  }
}

std::vector<Piece> pieces_around(const Tensor& base, const Tensor& part, const Dims& start,
                                 const Dims& order) {
  std::vector<Piece> pieces = {{part, start}};
  // Slabs come off both ends of each axis, the outermost first, until only the box is left.
  Dims corner = Dims::filled(base.rank(), 0);
  Dims rest = base.shape();
  for (int k = order.size() - 1; k >= 0; --k) {
    const int i = static_cast<int>(order[k]);
    const auto add_slab = [&](std::int64_t begin, std::int64_t end) {
      const Dims at = with_item(corner, i, begin);
      if (begin < end) pieces.push_back({box_of(base, at, with_item(rest, i, end - begin)), at});
    };
    add_slab(0, start[i]);
    add_slab(start[i] + part.shape()[i], rest[i]);
    corner[i] = start[i];
    rest[i] = part.shape()[i];
  }
  return pieces;
}

}  // namespace eaves
