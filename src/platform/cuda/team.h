// The threads that work on one row. A group of them holds several teams, interleaved: neighbouring
// threads take neighbouring rows where those lie closer than a row's own elements. A group is a
// part of a warp, or a whole block.
#pragma once

#include "math/pack.h"
#include "platform/cuda/tour.h"

namespace eaves::cuda {

inline constexpr int kLargestGroup = 512;

struct Teams {
  /// The most plain numbers that are folded at once.
  static constexpr int kMostParts = 8;

  Teams() = default;
  /// At least `members` in each, and `abreast`, a power of two up to 16, in a group.
  Teams(int members, int abreast);

  Grid grid(std::int64_t teams, int number_bytes) const;

  EAVES_DEVICE int member() const {
    return static_cast<int>(threadIdx.x & group_mask) >> abreast_bits;
  }
  EAVES_DEVICE int column() const {
    return static_cast<int>(threadIdx.x) & ((1 << abreast_bits) - 1);
  }

  EAVES_DEVICE std::int64_t number() const {
    return std::int64_t{blockIdx.x} * per_block + ((threadIdx.x >> group_bits) << abreast_bits) +
           column();
  }

  int size;
  int abreast_bits;
  int group_bits;
  unsigned group_mask;
  unsigned distances;   ///< The set of those between a team's lanes in one warp.
  int warps;            ///< Of a group.
  unsigned entry_mask;  ///< For the number of the first warp's result that a lane takes up.
  int per_block;
};

/// Folds numbers over each team. Every thread of the block takes part in every fold.
template <class V>
class TeamFolder {
 public:
  EAVES_DEVICE explicit TeamFolder(const Teams& teams) : teams_(teams) {}

  /// `x` is a number, a dual or a pack, and `op` is commutative. All members get the same bits.
  template <class N, class Op>
  EAVES_DEVICE N fold(N x, Op op, V identity) {
    static_assert(sizeof(N) <= Teams::kMostParts * sizeof(V));
    x = fold_lanes(x, op, teams_.distances);
    if (teams_.warps == 1) return x;

    // Folds take turns with two buffers, so that one barrier serves each.
    const unsigned entries = teams_.warps << teams_.abreast_bits;
    N* const buffer =
        reinterpret_cast<N*>(shared<V>() + (turn_ ^= 1) * Teams::kMostParts * entries);
    const unsigned lane = threadIdx.x % kWarp;
    if (lane >> teams_.abreast_bits == 0)
      buffer[(threadIdx.x / kWarp << teams_.abreast_bits) + lane] = x;
    __syncthreads();
    x = componentwise([&](V) { return identity; }, x);
    EAVES_ROLLED
    for (unsigned i = lane & teams_.entry_mask; i < entries; i += kWarp)
      x = componentwise(op, x, buffer[i]);
    return fold_lanes(x, op, teams_.distances & teams_.entry_mask);
  }

 private:
  template <class N, class Op>
  static EAVES_DEVICE N fold_lanes(N x, Op op, unsigned distances) {
    EAVES_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if ((distances & distance) == 0) continue;
      x = componentwise([&](V part) { return op(part, partner(part, distance)); }, x);
    }
    return x;
  }

  const Teams& teams_;
  int turn_ = 0;
};

}  // namespace eaves::cuda
