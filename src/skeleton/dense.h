// For kernels that take contiguous operands by their addresses, and a plan without axes.
#pragma once

#include "skeleton/launch.h"

namespace eaves {

/// `x`, held constant, as contiguous elements of `dtype` on `device`: itself, or else scratch.
Tensor dense_input(const Tensor& x, DType dtype, Device device);

inline Tensor dense_input(const Tensor& x) { return dense_input(x, x.dtype(), x.device()); }

/// Contiguous memory for a launch's result `index`.
Tensor dense_output(Launch& launch, int index, const Dims& shape, DType dtype);

Tensor dense_scratch(const Dims& shape, DType dtype, Device device);

template <class Job>
void run_dense(const Launch& launch, const Job& job) {
  Plan plan = {};
  launch.run(plan, job);
}

}  // namespace eaves
