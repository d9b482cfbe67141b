// The attention skeleton: a softmax of products, times values, a block of scores at a time.
#pragma once

#include "platform/attention/dropout.h"
#include "platform/attention/geometry.h"
#include "skeleton/tiled.h"

namespace eaves::attention {

using enum tiles::attention::Slot;

/// The operands after the slots, none of which has a derivative. See platform/attention/geometry.h.
enum Constant {
  kMask = int{kSlots},
  kQScale,
  kKScale,
  kVScale,
  kQueryOffsets,
  kKeyOffsets,
  kQueryLengths,
  kKeyLengths,
  kBlockTable,
  kPrefix,
  kReach,
  kIndices,
  kWeights,
  kSelection,
  kOperands
};

struct Call {
  /// Queries, keys and values are `[batch..., heads, tokens, channels]`, with one batch, unless the
  /// call is token-major. Either way masks broadcast to `[batch..., heads, queries, keys]`, sinks
  /// are
  /// `[heads]`, and the lists of integers have a value for each sequence.
  Tensors in = Tensors(kOperands);
  bool is_token_major = true;
  double scale = 1;
  DType dtype = DType::float32;  ///< Of the result.
  bool stats = true;  ///< Whether there is a second result: the log-sum-exp, with one channel.
  tiles::attention::Sight sight;
  tiles::attention::Dropout dropout;
  double level = 0;
  std::int64_t query_block = 1;
  std::int64_t key_block = 1;
  Site site = nullptr;
};

Tensors attend(const Call& call);

/// Joins parts. Each item of `ys` is `[parts, rows..., channels]`, and those of `tops` and `totals`
/// have one channel. `totals` may be empty. It has no derivative.
void merge_into(const Launch& launch, const Tensor& y, const Tensor& logsumexp, const Tensors& ys,
                const Tensors& tops, const Tensors& totals);

/// The indexer's scores, for token-major operands and kWeights, which has one channel. Each result
/// has the queries' leading axes, and `columns`. `reduce` makes those parts from a block of scores,
/// which are -inf where a key is not seen.
struct Scored {
  std::int64_t columns;
  DType dtype;
};
Tensors index_keys(const Call& call, const std::vector<Scored>& results,
                   const std::function<void(const Tensor& scores, const Tensors& parts)>& reduce);

/// How many blocks of `size` tokens the compressed keys of a call may span.
std::int64_t candidates_of(const Call& call, std::int64_t size);

/// The best `count` of them for each query and key head.
Tensor rank_blocks(const Call& call, std::int64_t size, std::int64_t count);

}  // namespace eaves::attention
