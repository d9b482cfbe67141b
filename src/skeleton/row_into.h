// The row skeleton's kernels without its derivatives, for operators that state their own.
//
// Here a parameter may also be one number for each row, such as a label, which the functor reads
// with `own`. Unlike a broadcast activation, it keeps float32 beside bfloat16 rows and is not
// spread over a row in memory.
#pragma once

#include "skeleton/row.h"

namespace eaves {

/// The number of a parameter that has size 1 along the axis. Only after the functor's first pass,
/// before which a GPU may have loaded nothing.
EAVES_FN auto own(Row auto parameter) { return parameter.at(0); }

/// `compute`, or float64 if float32 cannot count that far.
constexpr DType counting_type(DType compute, std::int64_t count) {
  return count < (1 << 24) ? compute : DType::float64;
}

void run_row_into(KernelSlot* kernel, const void* functor, int axis, DType compute, Inputs inputs,
                  const Tensors& outputs, Site site);

/// Everything broadcasts to the first input. Undefined outputs are not stored, and those of empty
/// rows are zero.
template <class F, int N>
void row_into(const F& f, int axis, DType compute, const Input (&inputs)[N], const Tensors& outputs,
              Site site) {
  static_assert(N <= kMaxInputs && kSummedOf<F> == 0);
  run_row_into(kernel<RowKernel<F, N>>(), &f, axis, compute, inputs, outputs, site);
}

}  // namespace eaves
