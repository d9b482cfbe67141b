#include "ops/recurrent/recurrence.h"

#include "ops/operator.h"
#include "ops/recurrent/cell.h"
#include "skeleton/gemm.h"
#include "skeleton/tiled.h"

namespace eaves {
namespace {

enum Argument { kDrive, kWeight, kH, kC };

// For each row, what its step started from.
struct Trajectory {
  Tensor gates;
  Tensor h;
  Tensor c;
};

struct Step {
  std::int64_t first;
  std::int64_t count;

  Tensor rows(const Tensor& x) const { return x.defined() ? x.narrow(0, first, count) : x; }
  /// A sequence that has ended, or not yet begun, keeps its state.
  Tensor state(const Tensor& x) const { return x.narrow(0, 0, count); }
};

Tensor fresh(const Dims& shape, const Tensor& like) {
  return Tensor::empty(shape, like.dtype(), like.device());
}

Tensor copy_or_zeros(const Tensor& x, const Tensor& like) {
  Tensor copy = fresh(like.shape(), like);
  assign(copy, value_or(x, 0));
  return copy;
}

struct Recurrence {
  Steps steps;
  Site site;
  /// Under vjp(), the forward leaves here what the backward would have to compute again.
  std::shared_ptr<Trajectory> kept;

  template <class F>
  void for_each_step(const Tensors& in, bool backward, F f) const {
    if (!Launch::computes() || in[kH].numel() == 0) return;
    const std::int64_t count = std::ssize(steps.sizes);
    const bool falls = backward != steps.reversed;
    std::int64_t edge = falls ? in[kDrive].size(0) : 0;
    for (std::int64_t t = 0; t < count; ++t) {
      const std::int64_t size = steps.sizes[falls ? count - 1 - t : t];
      f(Step{falls ? edge - size : edge, size});
      edge += falls ? -size : size;
    }
  }

  static Dims output_shape(const Tensors& in) { return {in[kDrive].size(0), in[kH].size(1)}; }

  static Tensors starting_at(const Tensor& h, const Tensor& c, const Tensors& in) {
    return {fresh(output_shape(in), in[kH]), copy_or_zeros(h, in[kH]), copy_or_zeros(c, in[kC])};
  }

  Tensors run(const Tensors& in, Trajectory* path) const {
    Tensors out = starting_at(in[kH], in[kC], in);
    const Aside aside;
    const Tensor weight = arranged(transposed(in[kWeight]));
    const Tensor gates = fresh({in[path != nullptr ? kDrive : kH].size(0), weight.size(1)}, weight);
    if (path != nullptr)
      *path = {gates, fresh(out[0].shape(), weight), fresh(out[0].shape(), weight)};
    for_each_step(in, false, [&](Step step) {
      const CellResults next = {step.state(out[1]), step.state(out[2]), step.rows(out[0])};
      if (path != nullptr)
        copy_into(step.rows(path->h), next.h), copy_into(step.rows(path->c), next.c);
      const Tensor own = path != nullptr ? step.rows(gates) : step.state(gates);
      gemm_into(own, next.h, weight, step.rows(in[kDrive]), site);
      step_cell(own, next.c, next, site);
    });
    return out;
  }

  Jvp along(const Tensors& in, const Tensors& moves, bool /*values*/) const {
    Trajectory path;
    Jvp both = {run(in, &path), starting_at(moves[kH], moves[kC], in)};
    const Tensors& out = both.tangents;
    const Aside aside;
    const Tensor weight = arranged(transposed(in[kWeight]));
    Tensor drive = moves[kDrive];
    if (moves[kWeight].defined())
      drive = gemm(path.h, transposed(moves[kWeight]), weight.dtype(), drive, site);
    const Tensor gates = fresh({in[kH].size(0), weight.size(1)}, weight);
    for_each_step(in, false, [&](Step step) {
      const CellResults next = {step.state(out[1]), step.state(out[2]), step.rows(out[0])};
      gemm_into(step.state(gates), next.h, weight, step.rows(drive), site);
      push_cell(step.rows(path.gates), step.rows(path.c), step.state(gates), next.c, next, site);
    });
    return both;
  }

  Tensors back(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    Trajectory path = std::exchange(*kept, {});
    if (!path.gates.defined()) run(in, &path);
    Tensors out = {fresh(in[kDrive].shape(), in[kDrive]), Tensor(), copy_or_zeros(grads[1], in[kH]),
                   copy_or_zeros(grads[2], in[kC])};
    for_each_step(in, true, [&](Step step) {
      const CellResults later = {step.state(out[kH]), step.state(out[kC]), step.rows(grads[0])};
      pull_cell(step.rows(path.gates), step.rows(path.c), later, step.rows(out[kDrive]), later.c,
                site);
      gemm_into(later.h, step.rows(out[kDrive]), in[kWeight], {}, site);
    });
    if (has(wanted, kWeight))
      out[kWeight] = gemm(transposed(out[kDrive]), path.h, path.h.dtype(), {}, site);
    return out;
  }
};

}  // namespace

Tensors recur(const Tensor& drive, const Tensor& weight, const Tensor& h, const Tensor& c,
              const Steps& steps, Site site) {
  const Recurrence recurrence = {steps, site, std::make_shared<Trajectory>()};
  const bool keeps = any_variable({drive, weight, h, c});
  const auto forward = [&](Launch& /*launch*/, const Tensors& in) {
    return recurrence.run(in, keeps && Launch::computes() ? recurrence.kept.get() : nullptr);
  };
  return launch_named(site, {{drive, "x"}, {weight, "params"}, {h, "hx"}, {c, "hx"}}, forward,
                      {{std::bind_front(&Recurrence::along, recurrence),
                        std::bind_front(&Recurrence::back, recurrence)},
                       15});
}

}  // namespace eaves
