#pragma once

#include "math/philox.h"
#include "platform/tiles/array.h"

namespace eaves::tiles::attention {

/// The mask that the dropout operator would give to all the probabilities, as one contiguous
/// tensor.
struct Dropout {
  bool is_on = false;
  float chance = 1;  ///< Of being kept.
  double factor = 1;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;

  /// Writes zero or the factor for those elements of the stream's `block` that are in `wanted`,
  /// whose first belongs at `to`.
  template <class T>
  EAVES_FN void draw(T* to, int64_t block, Range wanted) const {
    constexpr int kCounters = math::kRandomCounters;
    std::uint32_t tops[math::kRandomBlock];
    const std::uint64_t first = static_cast<std::uint64_t>(block) * kCounters;
    for (int i = 0; i < kCounters; ++i) {
      Word words[4];
      math::draw_words(words, Word(static_cast<std::uint32_t>(first) + i),
                       static_cast<std::uint32_t>(first >> 32), seed, offset, 0);
      for (int k = 0; k < 4; ++k) tops[k * kCounters + i] = words[k].top(24);
    }
    const int64_t start = block * math::kRandomBlock;
    const int64_t end = lesser(wanted.end() - start, math::kRandomBlock);
    const float bound = chance * 0x1p24F;
    const auto kept = static_cast<T>(factor);
    for (int64_t i = greater(wanted.first - start, 0); i < end; ++i)
      to[start + i - wanted.first] =
          static_cast<float>(static_cast<int>(tops[i])) < bound ? kept : 0;
  }

 private:
  using Word = math::Word<std::uint32_t>;
};

}  // namespace eaves::tiles::attention
