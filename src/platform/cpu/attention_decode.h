// Attention for a few rows, which is bound by reading the cache. Keys and values go from memory
// straight into the products, and each key has a lane.
#pragma once

#include "platform/attention/softmax.h"
#include "platform/cpu/tile_team.h"

namespace eaves::cpu {

struct DecodeTiles {
  static constexpr int64_t kRows = 8;
  static constexpr int64_t kSpan = 128;
  static constexpr int kStripes = 8;
  static constexpr int64_t kHeads = 16;

  DecodeTiles(const tiles::attention::Softmax& job, tiles::Arena& arena);

  // All but the last have the rows of each head in turn. Parts are the sums of one span.
  Tile<FineLanes> q, sums, parts, state, scores, spare;
};

/// How many key heads a task should take. Where they lie side by side, the hardware fetches
/// a key's other heads too, so a task takes all unless threads would be idle.
int64_t decoded_together(const tiles::attention::Softmax& job, int threads);

/// False, having done nothing, unless the block suits this kernel.
bool try_decode(const tiles::attention::Softmax& job, const tiles::attention::Place& place,
                tiles::Range heads, int64_t split, const DecodeTiles& tiles);

}  // namespace eaves::cpu
