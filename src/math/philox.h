// Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
//
// The stream is fixed for all platforms and releases. The key is the seed. Elements come in blocks
// of 64: element i takes word (i / 16) % 4 of counter (i / 64) * 16 + i % 16, so a vector of any
// width up to 16 fills its lanes without shuffles. That number is the counter's first two parts.
// The fourth is the low half of the offset, and the third is 256 times its high half. A float64 or
// an integer takes its low bits from the same word of the counter whose third part is one more.
//
// A uniform of p significant bits is the word's top p bits over 2^p. Normals come from Box-Muller
// on words 0 and 1, and on 2 and 3: the first gives the radius and the second the angle, and their
// elements take the cosine and the sine.
#pragma once

#include <cstdint>

#include "math/number.h"

namespace eaves::math {

inline constexpr int kRandomBlock = 64;
inline constexpr int kRandomCounters = kRandomBlock / 4;
inline constexpr std::int64_t kRandomOffsets = std::int64_t{1} << 56;

/// One uint32. Its `top(bits)`, for platform/sampling.h, is a `Number`.
template <class Number>
struct Word {
  std::uint32_t raw;

  Word() = default;
  EAVES_FN explicit Word(std::uint32_t x) : raw(x) {}

  EAVES_FN Number top(int bits) const { return raw >> (32 - bits); }

  friend EAVES_FN Word operator^(Word a, Word b) { return Word(a.raw ^ b.raw); }
  friend EAVES_FN void multiply(Word x, std::uint32_t factor, Word& high, Word& low) {
    high.raw = static_cast<std::uint32_t>(std::uint64_t{x.raw} * factor >> 32);
    low.raw = x.raw * factor;
  }
};

/// W is a Word, or lanes of them, with `^` and `multiply(word, factor, high, low)`.
template <class W>
EAVES_FN void philox(W (&x)[4], std::uint64_t seed) {
  auto key0 = static_cast<std::uint32_t>(seed);
  auto key1 = static_cast<std::uint32_t>(seed >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    W high0;
    W low0;
    W high1;
    W low1;
    multiply(x[0], 0xD2511F53, high0, low0);
    multiply(x[2], 0xCD9E8D57, high1, low1);
    x[0] = high1 ^ x[1] ^ W(key0);
    x[1] = low1;
    x[2] = high0 ^ x[3] ^ W(key1);
    x[3] = low0;
  }
}

/// The four words of counter `low`, whose upper half is `high`. `part` is 1 for low bits.
template <class W>
EAVES_FN void draw_words(W (&words)[4], W low, std::uint32_t high, std::uint64_t seed,
                         std::uint64_t offset, std::uint32_t part) {
  words[0] = low;
  words[1] = W(high);
  words[2] = W(static_cast<std::uint32_t>(offset >> 32) << 8 | part);
  words[3] = W(static_cast<std::uint32_t>(offset));
  philox(words, seed);
}

}  // namespace eaves::math
