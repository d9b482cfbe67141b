// What a functor may declare about itself, as static constexpr members.
#pragma once

namespace eaves {

#define EAVES_TRAIT(type, name, fallback)  \
  template <class F>                       \
  constexpr type name##_of() {             \
    if constexpr (requires { F::name; }) { \
      return F::name;                      \
    } else {                               \
      return fallback;                     \
    }                                      \
  }                                        \
  template <class F>                       \
  inline constexpr type name##Of = name##_of<F>()

/// map: it also works on integers and bool, in int64. Otherwise they are promoted to float32.
EAVES_TRAIT(bool, kIntegers, false);

/// map: false saves building derivative kernels; asking for a derivative is then an error.
EAVES_TRAIT(bool, kDifferentiable, true);

/// map: the list driver may chain its plans, for which a GPU builds one more kernel.
EAVES_TRAIT(bool, kListed, false);

/// map: each bit of the result depends only on the same bit of the inputs, which are integers.
EAVES_TRAIT(bool, kBitwise, false);

/// row: this many leading inputs differ from row to row. The rest are parameters, which many rows
/// share and which are held in the compute type.
EAVES_TRAIT(int, kActivations, 1);

/// row: this many trailing outputs are summed over the rows that share parameters.
EAVES_TRAIT(int, kSummed, 0);

/// row: a row in which a sum nears float32's limit, or is NaN, is done again in float64.
EAVES_TRAIT(bool, kMayOverflow, true);

#undef EAVES_TRAIT

/// A base that declares kListed.
struct Listed {
  static constexpr bool kListed = true;
};

/// Sums of squares this large leave too little room for their derivatives.
inline constexpr double kOverflowRisk = 0x1p100;

}  // namespace eaves
