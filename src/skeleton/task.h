// Runs the bodies of platform/tasks/. Their operands must be on the launch's device.
#pragma once

#include "platform/task.h"
#include "skeleton/dense.h"

namespace eaves {

template <class Body>
void run_tasks(const Launch& launch, const Body& body, std::int64_t count, std::int64_t cost) {
  if (Launch::computes() && count > 0) run_dense(launch, TaskKernel<Body>{body, count, cost});
}

/// For light work: a CPU's thread takes a long stretch, and a GPU's one element.
inline Spans spans_for(const Launch& launch, std::int64_t length) {
  return {length, launch.device().kind == Device::cpu ? 1024 : 1};
}

/// Of a tensor with two axes, or without data for an undefined one.
inline Table table_of(const Tensor& x) {
  if (!x.defined()) return {};
  const int size = size_of(x.dtype());
  return {static_cast<char*>(x.data()), x.dtype(), x.strides()[0] * size, x.strides()[1] * size};
}

/// The same for a tensor with N more axes in front.
template <int N>
Stack<N> stack_of(const Tensor& x) {
  if (!x.defined()) return {};
  const auto step = [&](int axis) { return x.strides()[axis] * size_of(x.dtype()); };
  Stack<N> stack = {{static_cast<char*>(x.data()), x.dtype(), step(N), step(N + 1)}, {}};
  for (int axis = 0; axis < N; ++axis) stack.steps[axis] = step(axis);
  return stack;
}

}  // namespace eaves
