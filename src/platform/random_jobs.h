// The random kernels' jobs. Their plans have one axis, in logical order. Outputs are contiguous,
// and input 0 is contiguous or one value.
#pragma once

#include <cstdint>

#include "math/number.h"

namespace eaves {

/// Fills output 0: see math/philox.h for the stream and platform/sampling.h for the formulas.
struct RandomKernel {
  enum Kind {
    unit,         ///< The top `bits` of a word, times `scale`.
    uniform,      ///< This and the next three are scaled, shifted and bounded.
    normal,       ///< Standard.
    truncated,    ///< Standard normal, with `below` and `above` of its probability cut off.
    exponential,  ///< Of rate 1.
    integer,      ///< One of the `range` integers from `first` on.
    bernoulli,    ///< 1 with the probability that input 0 gives, and otherwise 0.
    dropout,      ///< Input 0 times `scale` times a mask of `chance`, which output 1 may take.
    packed,       ///< That mask alone, a bit for each element. The output's strides do not count.
  };
  Kind kind;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  int bits = 0;
  double scale = 1;
  double shift = 0;
  double lowest = -math::kInfinity;
  double highest = math::kInfinity;
  double below = 0;
  double mass = 1;  ///< `1 - below - above`, without that sum's rounding.
  double above = 0;
  std::int64_t first = 0;
  std::uint64_t range = 0;
  float chance = 0;
};

/// Output 0 = input 0 times `scale` times a packed mask, which lies on the device.
struct BitMaskKernel {
  const std::uint8_t* bits;
  double scale;
};

}  // namespace eaves
