#include "skeleton/copy.h"

#include <algorithm>

#include "core/layout.h"
#include "platform/jobs.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"
#include "skeleton/transfer.h"

namespace eaves {
namespace {

void execute(const Launch& launch, const std::vector<Piece>& given, const Tensor& result) {
  if (!Launch::computes() || result.numel() == 0) return;
  std::vector<const Piece*> sources;
  for (const Piece& piece : given) {
    if (piece.x.numel() > 0) sources.push_back(&piece);
  }
  std::vector<CopyKernel::Piece> pieces(sources.size());
  const std::int64_t size = size_of(result.dtype());
  Plan plan;
  plan.rank = plan.inputs = 0;
  plan.outputs = 1;
  Operand& out = plan.out[0] = operand_of(result);

  // An axis joins the one inside it if the result and every piece run on evenly across both.
  const auto continues = [&](int axis, int last) {
    bool all = result.strides()[axis] * size == out.stride[last] * plan.shape[last];
    for (std::size_t k = 0; all && k < pieces.size(); ++k) {
      const Tensor& x = sources[k]->x;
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
  for (const std::int64_t i : memory_order(result)) {
    const int axis = static_cast<int>(i);
    if (result.shape()[axis] == 1) continue;
    const bool joins = plan.rank > 0 && continues(axis, plan.rank - 1);
    if (!joins) add_axis(result.strides()[axis] * size);
    const int last = plan.rank - 1;
    for (std::size_t k = 0; k < pieces.size(); ++k) {
      if (!joins) pieces[k].stride[last] = sources[k]->x.strides()[axis] * size;
      pieces[k].start[last] = sources[k]->start[axis] * plan.shape[last];
      pieces[k].size[last] = sources[k]->x.shape()[axis] * plan.shape[last];
    }
    plan.shape[last] *= result.shape()[axis];
  }
  while (plan.rank < 2) add_axis(size);
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    pieces[k].data = static_cast<const char*>(sources[k]->x.data());
  }
  launch.run(plan, CopyKernel{pieces});
}

}  // namespace

Tensor assemble(const std::vector<Piece>& pieces, const Dims& shape, const Dims& order, Site site) {
  std::vector<Input> inputs;
  inputs.reserve(pieces.size());
  for (const Piece& piece : pieces) inputs.emplace_back(piece.x, "tensors");
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& parts) {
      std::vector<Piece> moved = pieces;
      for (std::size_t k = 0; k < parts.size(); ++k) moved[k].x = parts[k];
      return assemble(moved, shape, order, site);
    };
    return launch.trace_linear(forward, [=](const Tensors&, const Tensor& grad, unsigned) {
      Tensors views;
      for (const Piece& piece : pieces) views.push_back(box_of(grad, piece.start, piece.x.shape()));
      return views;
    });
  }
  Tensor result = launch.exact_output(0, shape, order, pieces[0].x.dtype());
  execute(launch, pieces, result);
  return result;
}

Tensor arranged(const Tensor& x, const Dims& order, Site site) {
  return assemble({{x, Dims::filled(x.rank(), 0)}}, x.shape(),
                  order.empty() ? contiguous_order(x.rank()) : order, site);
}

Tensor overlaid(const Tensor& base, const Tensor& part, const Dims& start, const Dims& order,
                Site site) {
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
  return assemble(pieces, base.shape(), order, site);
}

Tensor box_of(Tensor whole, const Dims& start, const Dims& shape) {
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] != whole.shape()[i]) whole = whole.narrow(i, start[i], shape[i]);
  }
  return whole;
}

void copy_into(const Tensor& target, const Tensor& source, Site site) {
  const bool crosses =
      (target.device().kind == Device::cpu) != (source.device().kind == Device::cpu);
  if (crosses && (target.device().kind == Device::cpu || source.rank() > 0)) {
    return transfer(target, source, site);
  }
  const Input inputs[] = {target, source};
  const Launch launch(site, inputs);
  launch.require_constants();
  if (source.dtype() != target.dtype() || source.rank() == 0) return assign(target, source);
  execute(launch, {{source.expand(target.shape()), Dims::filled(target.rank(), 0)}}, target);
}

Tensor flipped(const Tensor& x, int axis) {
  if (x.rank() == 0 || x.shape()[axis] == 0) return x;
  const Tensor last = x.narrow(axis, x.shape()[axis] - 1, 1);
  return {last.data(), x.dtype(), x.shape(), with_item(x.strides(), axis, -x.strides()[axis]),
          x.device(),  x.owner()};
}

}  // namespace eaves
