// What functors compute with. A functor is generic over its numbers, which are:
//
//   plain    SIMD lanes (platform/cpu/lanes.h), one scalar (single.h), or a probe (probe.h)
//   dual     a value with a tangent (dual.h)
//
// Literals and doubles convert to any of them. Every number has + - * /, comparisons whose results
// combine with && || !, and these functions:
//
//   select abs isnan at_least at_most sqrt rsqrt exp expm1 log log1p sin cos tanh erf pow
//   sigmoid normal_cdf normal_pdf floor ceil trunc round copysign mul_add, and those of composite.h
//
// round(x) takes ties to even. mul_add(a, b, c) is a * b + c, fused where the platform can.
// at_least(x, bound) and at_most(x, bound) keep a NaN in x, and give x on a tie.
#pragma once

#include <type_traits>

// A kernel is fast only if all of it is inlined, so that its numbers stay in registers. EAVES_FN
// marks each function in one, and EAVES_INLINE each lambda, after the parameters.
#ifdef __CUDACC__
#define EAVES_FN __host__ __device__ __forceinline__
#define EAVES_INLINE
#elif defined(__SANITIZE_ADDRESS__)  // Checks on every inlined copy take too long to compile.
#define EAVES_FN inline
#define EAVES_INLINE
#else
#define EAVES_FN inline __attribute__((always_inline))
#define EAVES_INLINE __attribute__((always_inline))
#endif

namespace eaves::math {

/// -1 for literals, 0 for plain numbers, and one more for each level of dual.
template <class T>
constexpr int depth_of() {
  if constexpr (requires { T::kDepth; }) {
    return T::kDepth;
  } else {
    return -1;
  }
}

template <class T>
inline constexpr int kDepthOf = depth_of<T>();

template <class T>
concept Number = (kDepthOf<T> >= 0);

template <class T>
concept Plain = (kDepthOf<T> == 0);

template <class T>
concept NumberOrLiteral = Number<T> || std::is_arithmetic_v<T>;

inline constexpr double kInfinity = __builtin_huge_val();
inline constexpr double kNan = __builtin_nan("");

}  // namespace eaves::math
