// The row skeleton: one functor call for each row along an axis. See math/row.h.
//
//   struct Scale {
//     EAVES_FN auto operator()(Row auto x, Row auto w) const { return x / sum(x) * w; }
//     EAVES_FN auto backward(Row auto g, Row auto x, Row auto w) const { ... pack(dx, dw) ... }
//   };
//   row(Scale{}, -1, {x, w});
//
// The result has the first input's dtype. Inputs after the first `kActivations` are parameters,
// like weights. A functor gives a row, or a pack of a row and further rows or per-row numbers. JVPs
// are derived. `backward` takes the first result's grad and gives a row for each input; the
// skeleton sums those of inputs that were broadcast.
#pragma once

#include <array>

#include "math/row.h"
#include "platform/traits.h"
#include "skeleton/functor.h"
#include "skeleton/kernel.h"
#include "skeleton/launch.h"

namespace eaves {

using math::Row;

struct RowOptions {
  /// Makes the results contiguous. By default they keep the inputs' memory order.
  bool contiguous = false;
};

/// (activations, their tangents, parameters[, their tangents]) -> (results..., tangents...).
/// Without `All`, the activations and only they have tangents: the common case. With it any input
/// may have one, and the rest are given zeros, which sparse duals keep harmless.
template <class F, int N, bool All>
struct RowJvp {
  static constexpr int kOwn = kActivationsOf<F>;
  static constexpr int kActivations = 2 * kOwn;
  static constexpr bool kMayOverflow = kMayOverflowOf<F>;
  static constexpr int kInputs = All ? 2 * N : N + kOwn;

  F f;

  template <class... R>
  EAVES_FN auto operator()(R... rows) const {
    const auto all = pack(rows...);
    const auto input = [&](auto index) EAVES_INLINE {
      constexpr int kIndex = decltype(index)::kValue;
      constexpr int kValue = kIndex < kOwn ? kIndex : kIndex + kOwn;
      constexpr int kTangent = kIndex < kOwn ? kIndex + kOwn : kIndex + N;
      if constexpr (All) {
        return sparse_dual(all.template get<kValue>(), all.template get<kTangent>());
      } else if constexpr (kIndex < kOwn) {
        return dual(all.template get<kValue>(), all.template get<kTangent>());
      } else {
        return all.template get<kValue>();
      }
    };
    const auto y =
        math::with_indices<N>([&](auto... i) EAVES_INLINE { return as_pack(f(input(i)...)); });
    return math::with_indices<decltype(y)::kSize>(
        [&](auto... k) EAVES_INLINE { return pack(value(item(y, k))..., tangent(item(y, k))...); });
  }
};

/// (grad, inputs...) -> a gradient for each input.
template <class F, int N>
struct RowBackward {
  static constexpr int kActivations = kActivationsOf<F> + 1;
  static constexpr int kSummed = N - kActivationsOf<F>;
  static constexpr bool kMayOverflow = kMayOverflowOf<F>;

  F f;

  template <class... R>
  EAVES_FN auto operator()(R... rows) const {
    return f.backward(rows...);
  }
};

struct RowCall {
  Site site;
  FunctorRef functor;  ///< The derivatives' functors hold nothing else.
  int activations;
  int outputs;
  unsigned numbers;  ///< The outputs that are one number per row.
  KernelSlot* forward;
  KernelSlot* jvp;
  KernelSlot* jvp_all;
  KernelSlot* backward;
};

void run_row(const RowCall& call, std::int64_t dim, Inputs inputs, const RowOptions& options,
             std::span<Tensor> results);

/// Gives the first `Results` results, as a Tensor or an array. The others are not stored. Per-row
/// numbers have size 1 on `dim`, and the compute type.
template <int Results = 1, class F, int N>
auto row(const F& f, std::int64_t dim, const Input (&inputs)[N], const RowOptions& options = {},
         Site site = EAVES_CALLER) {
  using Outputs = math::RowResults<F, N>;
  static_assert(2 * N <= kMaxInputs && 2 * Outputs::kSize <= kMaxOutputs);
  using Common = RowJvp<F, N, false>;
  RowCall call = {site,
                  FunctorRef(f),
                  kActivationsOf<F>,
                  Outputs::kSize,
                  math::kNumbersIn<Outputs>,
                  kernel<RowKernel<F, N>>(),
                  kernel<RowKernel<Common, Common::kInputs>>(),
                  nullptr,
                  kernel<RowKernel<RowBackward<F, N>, N + 1>>()};
  if constexpr (N > 1) call.jvp_all = kernel<RowKernel<RowJvp<F, N, true>, 2 * N>>();
  std::conditional_t<Results == 1, Tensor, std::array<Tensor, Results>> results;
  run_row(call, dim, inputs, options, as_results(results));
  return results;
}

}  // namespace eaves
