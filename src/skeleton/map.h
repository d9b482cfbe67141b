// The map skeleton: one functor call for each element of the broadcast inputs.
//
//   struct Lerp {
//     EAVES_FN auto operator()(auto a, auto b, auto t) const { return a + t * (b - a); }
//   };
//   map(Lerp{}, {a, b, t});
//
// It takes any strides and dtypes, promotes as PyTorch does, and derives backward and JVP.
#pragma once

#include <array>
#include <optional>

#include "math/composite.h"
#include "math/pack.h"
#include "math/probe.h"
#include "platform/traits.h"
#include "skeleton/functor.h"
#include "skeleton/kernel.h"
#include "skeleton/launch.h"

namespace eaves {

struct MapOptions {
  /// Of the results. By default the inputs' promoted dtype.
  std::optional<DType> dtype = {};
  /// What the functor computes in. By default the results' compute type.
  std::optional<DType> compute = {};
  /// Sums the results down to this shape, which broadcasts to the inputs', without storing them.
  std::optional<Dims> sum_to = {};
  /// Makes the results contiguous. By default they keep the inputs' memory order.
  bool contiguous = false;
  /// Writes the result here instead. The inputs broadcast to it, and do not overlap it.
  const Tensor* out = nullptr;
};

/// (inputs..., tangents...) -> (result, tangent). Only the `live` tangents take part.
template <class F, int N>
struct MapJvp {
  F f;
  unsigned live;

  template <class... V>
  EAVES_FN auto operator()(V... both) const {
    const auto all = math::pack(both...);
    const auto result = [&](auto... i) EAVES_INLINE { return f(item(all, i)...); };
    const auto along = [&](auto k) EAVES_INLINE {
      return math::with_indices<N>([&](auto... i) EAVES_INLINE {
        return f(dual_if(i, k, item(all, i), all.template get<N + decltype(k)::kValue>())...);
      });
    };
    if constexpr (N == 1) {
      const auto y = along(math::Index<0>{});
      return math::pack(value(y), tangent(y));
    } else {
      decltype(all.first) change = 0;
      bool any = false;
      math::unrolled<N>([&](auto k) EAVES_INLINE {
        if (((live >> k) & 1U) == 0) return;
        const auto part = tangent(along(k));
        change = any ? change + part : part;
        any = true;
      });
      return math::pack(math::with_indices<N>(result), change);
    }
  }
};

/// (grad, inputs...) -> the gradients of the `live` inputs. With one result per element, each is
/// the tangent along the grad.
template <class F, int N>
struct MapBackward {
  F f;
  unsigned live;

  template <class V, class... X>
  EAVES_FN auto operator()(V grad, X... x) const {
    const auto all = math::pack(x...);
    const auto gradient = [&](auto k) EAVES_INLINE -> V {
      if (N > 1 && ((live >> k) & 1U) == 0) return 0;
      return math::with_indices<N>(
          [&](auto... i) EAVES_INLINE { return tangent(f(dual_if(i, k, item(all, i), grad)...)); });
    };
    return math::with_indices<N>([&](auto... k)
                                     EAVES_INLINE { return math::pack(gradient(k)...); });
  }
};

/// A map kernel with its functor's type erased.
struct MapProgram {
  KernelSlot* kernel = nullptr;
  /// Says what each output depends on.
  void (*probe)(const void* functor, math::Probe* outputs) = nullptr;
};

struct MapCall {
  Site site;
  FunctorRef functor;
  bool integers;
  bool listed;
  bool stateless;
  MapProgram forward;
  MapProgram jvp = {};
  MapProgram backward = {};
  /// Makes the functor of `jvp` or `backward`, which are laid out alike.
  FunctorCopy (*with_live)(const void* functor, unsigned live) = nullptr;
};

void run_map(const MapCall& call, Inputs inputs, const MapOptions& options,
             std::span<Tensor> results);

template <class F, int N>
auto probe_map(const F& f) {
  return math::with_indices<N>(
      [&](auto... i) EAVES_INLINE { return as_pack(f(math::Probe(1U << i, true)...)); });
}

template <class F, int N>
MapProgram map_program() {
  static_assert(N <= kMaxInputs);
  return {kernel<MapKernel<F, N>>(), [](const void* functor, math::Probe* outputs) {
            const auto found = probe_map<F, N>(*static_cast<const F*>(functor));
            math::unrolled<found.kSize>([&](auto k) EAVES_INLINE { outputs[k] = item(found, k); });
          }};
}

/// Gives a Tensor, or an array of them if the functor gives a pack. Those have no derivatives.
template <class F, int N>
auto map(const F& f, const Input (&inputs)[N], const MapOptions& options = {},
         Site site = EAVES_CALLER) {
  constexpr int kResults = decltype(probe_map<F, N>(f))::kSize;
  MapCall call = {site,         FunctorRef(f),      kIntegersOf<F>,
                  kListedOf<F>, std::is_empty_v<F>, {kernel<MapKernel<F, N>>()}};
  if constexpr (kResults == 1 && kDifferentiableOf<F>) {
    call.jvp = map_program<MapJvp<F, N>, 2 * N>();
    call.backward = map_program<MapBackward<F, N>, N + 1>();
    call.with_live = [](const void* functor, unsigned live) {
      return FunctorRef(MapJvp<F, N>{*static_cast<const F*>(functor), live}).copy();
    };
  }
  std::conditional_t<kResults == 1, Tensor, std::array<Tensor, kResults>> results;
  run_map(call, inputs, options, as_results(results));
  return results;
}

void run_map_lists(KernelSlot* kernel, const void* functor, std::span<const Tensors* const> inputs,
                   std::span<const Tensors* const> outputs, Site site);

/// Maps the ith tensors of the `inputs` lists to the ith of the `outputs`, for each i, in one
/// launch. They have one shape or are single values, and compute in the first array's compute type.
/// An output is one of its own inputs, or lies apart from everything. An empty output list is not
/// stored, and an output of a smaller shape is summed to it.
template <class F, int N, int M>
void map_lists(const F& f, const Tensors* const (&inputs)[N], const Tensors* const (&outputs)[M],
               Site site = EAVES_CALLER) {
  static_assert(decltype(probe_map<F, N>(f))::kSize == M);
  run_map_lists(kernel<MapListKernel<F, N>>(), &f, inputs, outputs, site);
}

}  // namespace eaves
