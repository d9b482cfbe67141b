#include "ops/recurrent/recurrence.h"

#include "ops/operator.h"
#include "ops/recurrent/cell.h"
#include "skeleton/gemm.h"
#include "skeleton/named.h"

namespace eaves {
namespace {

enum Argument { kX, kInputWeight, kBias, kWeight, kH, kC, kKnownGates };
enum Result { kOutput, kLastH, kLastC, kGates };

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

Tensor copy_or_zeros(const Tensor& x, const Tensor& like) {
  Tensor copy = fresh(like.shape(), like);
  assign(copy, value_or(x, 0));
  return copy;
}

// A copy whose rows stay out of each other's cache sets. Every step reads all of it.
Tensor spaced(const Tensor& x) {
  const Aside aside;
  Tensor copy = fresh({x.size(0), (x.size(1) + 31) / 32 * 32 + 16}, x).narrow(1, 0, x.size(1));
  copy_into(copy, x);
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
    std::int64_t edge = falls ? in[kX].size(0) : 0;
    for (std::int64_t t = 0; t < count; ++t) {
      const std::int64_t size = steps.sizes[falls ? count - 1 - t : t];
      f(Step{falls ? edge - size : edge, size});
      edge += falls ? -size : size;
    }
  }

  static Tensors starting_at(const Tensor& h, const Tensor& c, const Tensor& gates,
                             const Tensors& in) {
    return {fresh({in[kX].size(0), in[kH].size(1)}, in[kX]), copy_or_zeros(h, in[kH]),
            copy_or_zeros(c, in[kC]), gates};
  }

  Tensor product(const Tensor& a, const Tensor& b, const Tensor& addend = {}) const {
    return gemm(a, b, a.dtype(), addend, site);
  }

  Tensors run(const Tensors& in, Trajectory* path) const {
    const bool is_known = in[kKnownGates].defined();
    const Tensor gates =
        is_known ? in[kKnownGates] : product(in[kX], transposed(in[kInputWeight]), in[kBias]);
    Tensors out = starting_at(in[kH], in[kC], gates, in);
    const Aside aside;
    const Tensor weight = is_known ? Tensor() : spaced(transposed(in[kWeight]));
    if (path != nullptr)
      *path = {gates, fresh(out[kOutput].shape(), gates), fresh(out[kOutput].shape(), gates)};
    for_each_step(in, false, [&](Step step) {
      const CellResults next = {step.state(out[kLastH]), step.state(out[kLastC]),
                                step.rows(out[kOutput])};
      if (path != nullptr)
        copy_into(step.rows(path->h), next.h), copy_into(step.rows(path->c), next.c);
      if (!is_known) gemm_into(step.rows(gates), next.h, weight, step.rows(gates), site);
      step_cell(step.rows(gates), next.c, next, site);
    });
    return out;
  }

  Jvp along(const Tensors& in, const Tensors& moves, bool /*values*/) const {
    Trajectory path;
    const Tensors values = run(in, &path);
    const Tensor gates = copy_or_zeros(moves[kBias], path.gates);
    const auto add = [&](const Tensor& rows, const Tensor& weight) {
      if (rows.defined() && weight.defined())
        gemm_into(gates, rows, transposed(weight), gates, site);
    };
    add(moves[kX], in[kInputWeight]);
    add(in[kX], moves[kInputWeight]);
    add(path.h, moves[kWeight]);
    const Tensors out = starting_at(moves[kH], moves[kC], gates, in);
    const Aside aside;
    const Tensor weight = spaced(transposed(in[kWeight]));
    for_each_step(in, false, [&](Step step) {
      const CellResults next = {step.state(out[kLastH]), step.state(out[kLastC]),
                                step.rows(out[kOutput])};
      gemm_into(step.rows(gates), next.h, weight, step.rows(gates), site);
      push_cell(step.rows(path.gates), step.rows(path.c), step.rows(gates), next.c, next, site);
    });
    return {values, out};
  }

  Tensors back(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    Trajectory path = std::exchange(*kept, {});
    if (!path.gates.defined()) run(in, &path);
    Tensors out(in.size());
    out[kH] = copy_or_zeros(grads[kLastH], in[kH]);
    out[kC] = copy_or_zeros(grads[kLastC], in[kC]);
    const Tensor gates = fresh(path.gates.shape(), path.gates);
    const Tensor weight = spaced(in[kWeight]);
    for_each_step(in, true, [&](Step step) {
      const CellResults later = {step.state(out[kH]), step.state(out[kC]),
                                 step.rows(grads[kOutput])};
      const Tensor own = step.rows(gates);
      pull_cell(step.rows(path.gates), step.rows(path.c), later, own, later.c, site);
      if (grads[kGates].defined()) into(own, [&] { return plus(own, step.rows(grads[kGates])); });
      gemm_into(later.h, own, weight, {}, site);
    });
    if (has(wanted, kX)) out[kX] = product(gates, in[kInputWeight]);
    if (has(wanted, kInputWeight)) out[kInputWeight] = product(transposed(gates), in[kX]);
    if (has(wanted, kBias)) out[kBias] = sum_to(gates, in[kBias].shape(), gates.dtype());
    if (has(wanted, kWeight)) out[kWeight] = product(transposed(gates), path.h);
    return out;
  }
};

}  // namespace

Tensors recur(const Recurrent& layer, const Steps& steps, Site site) {
  const Recurrence recurrence = {steps, site, std::make_shared<Trajectory>()};
  const auto& [x, input_weight, bias, weight, h, c, gates] = layer;
  const bool keeps = any_variable({x, input_weight, bias, weight, h, c});
  const auto forward = [&](Launch& /*launch*/, const Tensors& in) {
    return recurrence.run(in, keeps && Launch::computes() ? recurrence.kept.get() : nullptr);
  };
  return launch_named(site,
                      {{x, "x"},
                       {input_weight, "params"},
                       {bias, "params"},
                       {weight, "params"},
                       {h, "hx"},
                       {c, "hx"},
                       {gates, "gates"}},
                      forward,
                      {{std::bind_front(&Recurrence::along, recurrence),
                        std::bind_front(&Recurrence::back, recurrence)},
                       (1U << kKnownGates) - 1});
}

}  // namespace eaves
