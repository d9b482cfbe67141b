// The CPU's map kernel: the one loop that is compiled for each functor. Everything else about
// strides, dtypes, tails and threads is shared code, in walker.h.
#pragma once

#include "math/pack.h"
#include "math/probe.h"
#include "platform/cpu/vector.h"
#include "platform/plan.h"
#include "platform/traits.h"

namespace eaves::cpu {

/// How a loop reaches an operand. `wide` and `uniform` are of the compute type.
enum class Access : std::uint8_t { none, uniform, bfloat16, wide };

/// Contiguous work, a multiple of the loop's step.
struct MapPiece {
  std::int64_t count;
  const char* in[kMaxInputs];
  char* out[kMaxOutputs];
  Access in_access[kMaxInputs];
  Access out_access[kMaxOutputs];
  bool stream[kMaxOutputs];
};

using MapLoop = void (*)(const void* functor, const MapPiece& piece);

struct MapLoops {
  MapLoop coarse;  ///< bfloat16 in and out.
  MapLoop fine;    ///< float32, and bfloat16 mixed with it.
  MapLoop real;
  MapLoop integer;
  /// See math/probe.h. Only a functor of one input has it.
  int (*cost)(const void* functor) = nullptr;
  bool bitwise = false;
};

void run_map(const Plan& plan, const MapLoops& loops, const void* functor);

// The branches on an operand's access go the same way every time, and cost less than a kernel for
// each mix of dtypes and broadcasts would.
template <class V, class F, int N>
void map_loop(const void* functor, const MapPiece& shared) {
  using T = typename V::Element;
  const F f = *static_cast<const F*>(functor);
  const MapPiece piece = shared;  // A local copy, which the stores cannot alias.
  const auto call = [&](const V(&x)[N]) EAVES_INLINE {
    return math::with_indices<N>([&](auto... k) EAVES_INLINE { return as_pack(f(x[k]...)); });
  };
  for (std::int64_t i = 0; i < piece.count; i += kStep<V>) {
    V a[N];
    V b[N];
    math::unrolled<N>([&](auto k) EAVES_INLINE {
      const auto load_step = [&](const auto* p) EAVES_INLINE {
        a[k] = load<V>(p + i);
        if constexpr (V::kWidth > 1) {
          b[k] = load<V>(p + i + V::kWidth);
          prefetch<kStep<V> * sizeof *p>(p + i);
        }
      };
      if (piece.in_access[k] == Access::uniform) [[unlikely]] {
        a[k] = b[k] = *reinterpret_cast<const T*>(piece.in[k]);
      } else if (std::is_same_v<V, CoarseLanes> ||
                 (V::kWidth > 1 && piece.in_access[k] == Access::bfloat16)) {
        load_step(reinterpret_cast<const BFloat16*>(piece.in[k]));
      } else {
        load_step(reinterpret_cast<const T*>(piece.in[k]));
      }
    });
    const auto first = call(a);
    const auto second = V::kWidth > 1 ? call(b) : first;
    math::unrolled<first.kSize>([&](auto k) EAVES_INLINE {
      if (first.kSize > 1 && piece.out_access[k] == Access::none) return;
      const V x = item(first, k);
      const V y = item(second, k);
      if constexpr (V::kWidth == 1) {
        store(reinterpret_cast<T*>(piece.out[k]) + i, x);
      } else if (__builtin_expect(piece.out_access[k] == Access::bfloat16,
                                  std::is_same_v<V, CoarseLanes>)) {
        store_pair(reinterpret_cast<BFloat16*>(piece.out[k]) + i, x, y, piece.stream[k]);
      } else {
        store_pair(reinterpret_cast<T*>(piece.out[k]) + i, x, y, piece.stream[k]);
      }
    });
  }
}

template <class F, int N>
constexpr MapLoops map_loops() {
  MapLoops loops = {map_loop<CoarseLanes, F, N>, map_loop<FineLanes, F, N>, map_loop<Real, F, N>,
                    nullptr};
  if constexpr (kIntegersOf<F>) loops.integer = map_loop<Integer, F, N>;
  loops.bitwise = kBitwiseOf<F>;
  if constexpr (N == 1) {
    loops.cost = [](const void* functor) -> int {
      return as_pack((*static_cast<const F*>(functor))(math::Probe(1, true))).first.cost;
    };
  }
  return loops;
}

}  // namespace eaves::cpu
