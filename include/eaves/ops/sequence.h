// Attention over sequences, as language models train and serve with it: see docs/sequences.md.
// Tensors are [batch, tokens, heads, channels]. With offsets they are packed, without the batch
// axis. With a block table, keys are [pages, page_size, heads, channels].
#pragma once

#include <optional>
#include <string>

#include "eaves/ops/attention.h"
#include "eaves/ops/foreach.h"
#include "eaves/ops/order.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct FlashAttentionOptions {
  std::optional<double> scale = {};
  bool is_causal = false;
  Dims window = {};
  Tensor prefix = {};
  Tensor mask = {};
  Tensor bias = {};
  Tensor sinks = {};
  Tensor query_rope = {};
  Tensor key_rope = {};
  Tensor query_offsets = {};
  Tensor key_offsets = {};
  Tensor query_lengths = {};
  Tensor key_lengths = {};
  double dropout_p = 0.0;
  std::optional<std::int64_t> seed = {};
  std::int64_t offset = 0;
};

/// Softmax attention on padded or packed sequences, and each query's log-sum-exp.
/// A sequence's last query stands at its last key. It sees `window = (left, right)` keys around
/// itself, where -1 is all, and also the first `prefix`. `mask` and `bias` broadcast to
/// `[batch, heads, queries, keys]`. `sinks` gives each head one more score, whose value is zero.
/// The rotary parts are further channels. Dropout has the mask of `dropout` on all the
/// probabilities.
AttentionStats flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                               const FlashAttentionOptions& options = {});

struct CachedAttentionOptions {
  std::optional<double> scale = {};
  bool is_causal = true;
  Dims window = {};
  Tensor mask = {};
  Tensor bias = {};
  Tensor sinks = {};
  Tensor query_rope = {};
  Tensor key_rope = {};
  Tensor query_offsets = {};
  Tensor query_scale = {};
  Tensor key_scale = {};
  Tensor value_scale = {};
  std::optional<double> probability_scale = {};
  Tensor output_scale = {};
  std::optional<DType> dtype = {};
};

/// `flash_attention` for inference, on a contiguous or paged cache.
/// Tensors may be int8 or float8. Their scales broadcast to them, and each stands for an equal run
/// of channels. `probability_scale` rounds the probabilities to at most 127 such steps.
/// `output_scale` quantises the result, to `dtype` or int8. For latent attention, the value is the
/// key.
AttentionStats cached_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Tensor& key_lengths = {}, const Tensor& block_table = {},
                                const CachedAttentionOptions& options = {});

struct SparseAttentionOptions {
  std::optional<double> scale = {};
  bool is_causal = false;
  std::int64_t query_block = 1;
  std::int64_t key_block = 1;
  Tensor query_rope = {};
  Tensor key_rope = {};
  Tensor query_offsets = {};
  Tensor key_offsets = {};
  Tensor key_lengths = {};
  Tensor block_table = {};
  Tensor key_scale = {};
  Tensor value_scale = {};
};

/// Attention in which each block of queries sees only the blocks of keys that it lists.
/// `indices` is `[batch, query blocks, key heads or 1, count]`, and -1 pads a list. A block that is
/// listed twice counts twice. Packed queries need a `query_block` of 1. The other arguments are
/// those of `flash_attention` and `cached_attention`. Paged or scaled keys allow no derivative.
AttentionStats sparse_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Tensor& indices, const SparseAttentionOptions& options = {});

struct MergeOptions {
  Tensor sums = {};
};

/// Attention over the union of disjoint sets of keys, from that over each.
/// Each list has an item for each part, or is one tensor with the parts along axis 0. With `sums`,
/// which has them along axis 0, `logsumexps` holds maxima and `sums` the totals under them.
AttentionStats merge_attention_states(const Operands& ys, const Operands& logsumexps,
                                      const MergeOptions& options = {});

struct PivotalOptions {
  std::optional<double> scale = {};
};

/// FloydNet's attention, in which each pair `(i, k)` attends over the pivots `j`.
/// `query` is `[batch, heads, i, k, channels]`, `key1` and `value1` have `i, j` there, and `key2`
/// and `value2` have `j, k`. A pivot's key and value are the sums of both. `mask` is bool or added,
/// and broadcasts to `[batch, heads, i, k, j]`. Scratch: the scores of 16 values of `i`, or more.
AttentionStats pivotal_attention(const Tensor& query, const Tensor& key1, const Tensor& value1,
                                 const Tensor& key2, const Tensor& value2, const Tensor& mask = {},
                                 const PivotalOptions& options = {});

struct AppendOptions {
  Tensor key_scale = {};
  Tensor value_scale = {};
};

/// Writes each token's heads to row `slots[token]` of caches whose pages count as one list of rows.
/// Negative slots are skipped, and of equal ones the last wins. With a scale, which broadcasts to
/// the tokens, values are divided by it and rounded to the cache's dtype.
void append_paged_kv_cache(const Target& key_cache, const Tensor& key, const Tensor& slots,
                           const Target& value_cache = {}, const Tensor& value = {},
                           const AppendOptions& options = {});

struct KeysAndValues {
  Tensor key;
  Tensor value;
};

struct GatherCacheOptions {
  Tensor starts = {};
  std::optional<std::int64_t> output_size = {};
};

/// `lengths[b]` tokens of each sequence, from `starts[b]` on, packed. `output_size` is their sum.
/// Scratch: a cache whose pages are not evenly spaced rows is copied first.
KeysAndValues gather_paged_kv_cache(const Tensor& key_cache, const Tensor& block_table,
                                    const Tensor& lengths, const Tensor& value_cache = {},
                                    const GatherCacheOptions& options = {});

struct IndexerOptions {
  bool is_causal = true;
  Tensor query_offsets = {};
  Tensor key_offsets = {};
  Tensor key_lengths = {};
  Tensor block_table = {};
  Tensor query_scale = {};
  Tensor key_scale = {};
};

/// Each query's best `k` keys by `sum(weights * relu(query @ key))` over its heads.
/// `key` has one head, and `weights` is `query` without channels. Of equal scores the earlier key
/// comes first, and -inf and -1 pad. Paged or scaled keys allow no derivative.
Ranked lightning_indexer(const Tensor& query, const Tensor& key, const Tensor& weights,
                         std::int64_t k, const IndexerOptions& options = {});

/// The log-sum-exp of each query's scores in `lightning_indexer`. It has no derivative.
Tensor lightning_indexer_logsumexp(const Tensor& query, const Tensor& key, const Tensor& weights,
                                   const IndexerOptions& options = {});

struct IndexerLossOptions {
  Tensor indices = {};
  std::optional<double> scale = {};
  bool is_causal = true;
  Tensor query_offsets = {};
  Tensor key_offsets = {};
};

/// Each query's `KL(p, softmax(scores))`, for the scores of `lightning_indexer`, in float32 or
/// wider. `p` is the attention's probabilities, averaged over its heads and held constant. With
/// `indices`, both take only the listed keys. Scratch: the scores of a block of queries.
Tensor lightning_indexer_kl_loss(const Tensor& query, const Tensor& key, const Tensor& weights,
                                 const Tensor& attention_query, const Tensor& attention_key,
                                 const IndexerLossOptions& options = {});

struct CompressOptions {
  Tensor offsets = {};
  std::optional<std::int64_t> output_size = {};
};

/// The sum of each whole window of tokens, times `weight`, which is `[block, heads]`.
/// Windows start every `stride` tokens. For packed sequences, `output_size` is their number.
Tensor nsa_compress(const Tensor& x, const Tensor& weight, std::int64_t stride,
                    const CompressOptions& options = {});

/// For each sequence of the paged `x` whose last token ends a window of `nsa_compress`, writes that
/// window's sum to `cache` as `append_paged_kv_cache` does.
void nsa_compress_step(const Target& cache, const Tensor& x, const Tensor& weight,
                       std::int64_t stride, const Tensor& block_table, const Tensor& lengths,
                       const Tensor& slots);

struct CompressedAttentionOptions {
  std::optional<double> scale = {};
  Tensor mask = {};
  Tensor selection_mask = {};
  Tensor lengths = {};
  Tensor query_offsets = {};
  Tensor key_offsets = {};
  Tensor key_lengths = {};
  Tensor block_table = {};
};

struct CompressedAttention {
  Tensor y;
  Tensor logsumexp;
  Tensor indices;
};

/// Attention to the windows of `nsa_compress` that end by each query, and `count` blocks to select.
/// A block of `selection_block` tokens gets each window's probability, over a key head's queries,
/// times their overlap. `selection_mask` is bool or added, and broadcasts to `[batch, queries, key
/// heads, blocks]`. The queries are the last of `lengths` tokens, by default all.
CompressedAttention nsa_compressed_attention(const Tensor& query, const Tensor& key,
                                             const Tensor& value, std::int64_t block,
                                             std::int64_t stride, std::int64_t selection_block,
                                             std::int64_t count,
                                             const CompressedAttentionOptions& options = {});

struct DeltaRuleOptions {
  std::optional<double> scale = {};
  Tensor offsets = {};
  std::string form = "auto";
};

struct DeltaRule {
  Tensor y;
  Tensor state;
};

/// For each token, `S = exp(g) * S`, `S += outer(k, beta * (v - k @ S))` and `y = scale * q @ S`.
/// `beta` has one value for each of `v`'s heads, and `g` one or else one for each key channel.
/// States are `[sequences, heads, key channels, value channels]`, in float32 or wider. `form` may
/// be "recurrent" or "chunked". The backward keeps one state for every 32 tokens of a head.
DeltaRule gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                           const Tensor& beta, const Tensor& state = {},
                           const DeltaRuleOptions& options = {});

struct DeltaStepOptions {
  std::optional<double> scale = {};
  Tensor offsets = {};
  Tensor accepted = {};
};

/// `gated_delta_rule` into `y`, on the states `indices[s]` of a pool, which change in place.
/// With a row of indices for each sequence, it starts from `indices[s, accepted[s] - 1]`, and
/// leaves the state after token `t` at `indices[s, t]`. -1 is no state, and the others must differ.
void gated_delta_rule_step(const Target& y, const Target& states, const Tensor& q, const Tensor& k,
                           const Tensor& v, const Tensor& g, const Tensor& beta,
                           const Tensor& indices, const DeltaStepOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
