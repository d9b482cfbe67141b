#include "skeleton/window.h"

#include <algorithm>
#include <numeric>

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

Taps taps_of(const WindowAxis& along) {
  Taps taps(along.inputs);
  for (std::int64_t i = 0; i < along.outputs; ++i, taps.finish()) along.add_taps(taps, i);
  if (along.transposed) return taps.transposed();
  return taps;
}

Tensor run(Launch& launch, const Tensor& x, const Window& window, const Dims& order, Fold fold) {
  Dims shape = x.shape();
  for (const WindowAxis& one : window) shape[one.axis] = one.transposed ? one.inputs : one.outputs;
  Tensor result = launch.exact_output(0, shape, order, x.dtype());
  if (!Launch::computes() || result.numel() == 0) return result;
  if (x.numel() == 0) return assign(result, 0), result;  // The gradient of an empty result.
  // The layout decides the order of the sums, which would show where bytes round a tie.
  if (x.dtype() == DType::uint8 && fold == Fold::sum &&
      result.strides() != dense_strides(shape, order))
    result = allocate(shape, dense_strides(shape, order), x.dtype(), x.device());

  std::vector<Taps> taps;
  taps.reserve(window.size());
  TapTable tables[kMaxRank];
  const TapTable* table_of[kMaxRank] = {};
  for (const WindowAxis& one : window)
    table_of[one.axis] = &(tables[one.axis] = taps.emplace_back(taps_of(one)).table());

  Plan plan;
  plan.rank = 0;
  plan.inputs = plan.outputs = 1;
  // float32 orders narrow integers exactly, and has SIMD.
  plan.compute = size_of(x.dtype()) <= 2 ? DType::float32 : compute_type(x.dtype());
  const Operand in = plan.in[0] = operand_of(x);
  const Operand out = plan.out[0] = operand_of(result);
  WindowKernel job = {fold, {}};
  const auto add_axis = [&](std::int64_t size, std::int64_t from, std::int64_t to) {
    plan.in[0].stride[plan.rank] = from;
    plan.out[0].stride[plan.rank] = to;
    plan.shape[plan.rank++] = size;
  };
  for (const std::int64_t i : memory_order(result)) {
    const int axis = static_cast<int>(i);
    if (shape[axis] == 1 && table_of[axis] == nullptr) continue;
    job.tables[plan.rank] = table_of[axis];
    add_axis(shape[axis], in.stride[axis], out.stride[axis]);
  }
  while (plan.rank < 3) add_axis(1, 0, 0);
  launch.run(plan, job);
  return result;
}

}  // namespace

void Taps::add(std::int64_t position, double weight) {
  if (weight == 0) return;
  if (std::ssize(positions_) > begin_.back() && positions_.back() == position) {
    weights_.back() += weight;
    return;
  }
  positions_.push_back(position);
  weights_.push_back(weight);
}

Taps Taps::transposed() const {
  const std::int64_t outputs = std::ssize(begin_) - 1;
  Taps back(outputs);
  back.begin_.assign(input_size_ + 1, 0);
  for (const std::int64_t position : positions_) ++back.begin_[position + 1];
  std::partial_sum(back.begin_.begin(), back.begin_.end(), back.begin_.begin());
  back.positions_.resize(positions_.size());
  back.weights_.resize(weights_.size());
  std::vector<std::int64_t> next = back.begin_;
  for (std::int64_t i = 0; i < outputs; ++i) {
    for (std::int64_t tap = begin_[i]; tap < begin_[i + 1]; ++tap) {
      const std::int64_t place = next[positions_[tap]]++;
      back.positions_[place] = i;
      back.weights_[place] = weights_[tap];
    }
  }
  return back;
}

Tensor window_sum(const Tensor& x, const Window& window, const Dims& order, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (!launch.traced()) return run(launch, x, window, order, Fold::sum);
  return launch.trace_linear(
      [=](const Tensors& in) { return window_sum(in[0], window, order, site); },
      [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
        return Tensors{window_gradient(in[0], grad, window, site)};
      });
}

Tensor window_gradient(const Tensor& x, const Tensor& grad, const Window& window, Site site) {
  Window back = window;
  for (WindowAxis& one : back) one.transposed = !one.transposed;
  return window_sum(grad, back, memory_order(x), site);
}

Tensor window_max(const Tensor& x, const Window& window, const Dims& order, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  return run(launch, x, window, order, Fold::max);
}

}  // namespace eaves
