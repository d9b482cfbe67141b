// The row skeleton for fused operators, which have several results of several dtypes, and let the
// caller leave some out. Rows lie along the last axis, and results are contiguous. See row.h.
//
// Inputs may be of any dtype, so the operator checks them. A functor may declare
//   kDifferentiable = false   it has no derivatives, and so room for twice the inputs and results
//   kGraded = n               `backward` takes the grads of its first n results
#pragma once

#include <optional>

#include "skeleton/row.h"

namespace eaves {

struct FusedOptions {
  /// The set of results to store. The operator must give them in the same order.
  unsigned wanted = ~0U;
  /// Of the results that are rows. By default the first input's.
  std::optional<DType> dtypes[kMaxOutputs] = {};
  /// Says that the first two inputs have the same gradient, which is then stored once.
  bool twins = false;
};

/// (grads..., inputs...) -> a gradient for each input.
template <class F, int N, int Graded>
struct FusedBackward : RowBackward<F, N> {
  static constexpr int kActivations = kActivationsOf<F> + Graded;
};

Tensors run_fused_row(const RowCall& call, int graded, Inputs inputs, const FusedOptions& options);

/// Stands for an activation like `x` that is left out. It costs no memory traffic.
Tensor zero_rows(const Tensor& x);

/// Gives the wanted results.
template <class F, int N>
Tensors fused_row(const F& f, const Input (&inputs)[N], const FusedOptions& options = {},
                  Site site = EAVES_CALLER) {
  using Outputs = math::RowResults<F, N>;
  constexpr int kCopies = kDifferentiableOf<F> ? 2 : 1;
  static_assert(kCopies * N <= kMaxInputs && kCopies * Outputs::kSize <= kMaxOutputs);
  constexpr int kGraded = [] {
    if constexpr (requires { F::kGraded; }) return F::kGraded;
    return 1;
  }();
  RowCall call = {site,
                  FunctorRef(f),
                  kActivationsOf<F>,
                  Outputs::kSize,
                  math::kNumbersIn<Outputs>,
                  kernel<RowKernel<F, N>>()};
  if constexpr (kDifferentiableOf<F>) {
    call.jvp_all = kernel<RowKernel<RowJvp<F, N, true>, 2 * N>>();
    call.backward = kernel<RowKernel<FusedBackward<F, N, kGraded>, N + kGraded>>();
  }
  return run_fused_row(call, kGraded, inputs, options);
}

}  // namespace eaves
