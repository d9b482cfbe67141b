#include <cmath>

#include "ops/random/stream.h"
#include "ops/sequence/checks.h"

namespace eaves {
namespace {

using namespace attention;

Call call_of(const Tensor& query, const Tensor& key, const Tensor& value, const auto& options,
             Site site) {
  Call call = {.site = site};
  call.in[kQ] = query, call.in[kK] = key, call.in[kV] = value;
  call.in[kQRope] = options.query_rope, call.in[kKRope] = options.key_rope;
  call.in[kQueryOffsets] = options.query_offsets;
  if (options.is_causal) call.sight.right = 0;
  return call;
}

// A floating mask stands in the bias's place if it can, where it has a derivative.
void add_masks(Call& call, const auto& options) {
  const bool is_bias = !options.bias.defined() && is_floating(options.mask.dtype());
  call.in[kBias] = is_bias ? options.mask : options.bias;
  call.in[kMask] = is_bias ? Tensor() : options.mask;
  call.in[kSinks] = options.sinks;
  const Dims& window = options.window;
  require(window.empty() || (window.size() == 2 && window[0] >= -1 && window[1] >= -1), "window",
          "two sizes, of which -1 is unbounded", window, call.site);
  if (window.empty()) return;
  if (window[0] >= 0) call.sight.left = std::min(call.sight.left, window[0]);
  if (window[1] >= 0) call.sight.right = std::min(call.sight.right, window[1]);
}

}  // namespace

AttentionStats flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                               const FlashAttentionOptions& options) {
  Call call = call_of(query, key, value, options, "flash_attention");
  add_masks(call, options);
  call.in[kKeyOffsets] = options.key_offsets;
  call.in[kQueryLengths] = options.query_lengths;
  call.in[kKeyLengths] = options.key_lengths;
  call.in[kPrefix] = options.prefix;
  check_sequences(call, options.scale, false);
  const double p = options.dropout_p;
  require(p >= 0 && p <= 1, "dropout_p", "a probability", p);
  if (p > 0) {
    const RandomKernel stream = seeded({}, options);
    call.dropout = {true, static_cast<float>(1 - p), p < 1 ? 1 / (1 - p) : 0, stream.seed,
                    stream.offset};
  }
  return stats_of(attend(call));
}
EAVES_OP(flash_attention);

AttentionStats cached_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Tensor& key_lengths, const Tensor& block_table,
                                const CachedAttentionOptions& options) {
  const Site site = "cached_attention";
  Call call = call_of(query, key, value, options, site);
  add_masks(call, options);
  call.in[kKeyLengths] = key_lengths;
  call.in[kBlockTable] = block_table;
  call.in[kQScale] = options.query_scale, call.in[kKScale] = options.key_scale,
  call.in[kVScale] = options.value_scale;
  check_sequences(call, options.scale, true);
  call.level = options.probability_scale.value_or(0);
  require(!options.probability_scale || (call.level > 0 && std::isfinite(call.level)),
          "probability_scale", "a positive, finite number", call.level);
  if (!options.output_scale.defined()) {
    call.dtype = options.dtype.value_or(call.dtype);
    if (!is_floating(call.dtype))
      fail(Error::Kind::type, site, "dtype", "a floating dtype, or else an output scale",
           name(call.dtype));
    return stats_of(attend(call));
  }
  call.dtype = DType::float32;
  const AttentionStats found = stats_of(attend(call));
  Quantizing how = {.source = Coding{found.y, "query"},
                    .results = {{code_named(options.dtype.value_or(DType::int8), {}, 0, site)}}};
  add_quantizing(how.terms, {found.y.shape(), query.device(), site}, how.results[0].code,
                 options.output_scale, "output_scale");
  return {quantize_tiles(how, site)[0], found.logsumexp};
}
EAVES_OP(cached_attention);

AttentionStats sparse_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                const Tensor& indices, const SparseAttentionOptions& options) {
  Call call = call_of(query, key, value, options, "sparse_attention");
  call.in[kKeyOffsets] = options.key_offsets;
  call.in[kKeyLengths] = options.key_lengths;
  call.in[kBlockTable] = options.block_table;
  call.in[kKScale] = options.key_scale, call.in[kVScale] = options.value_scale;
  call.in[kIndices] = indices;
  check_sequences(call, options.scale, true);
  call.query_block = options.query_block;
  call.key_block = options.key_block;
  require(call.key_block > 0 && call.key_block <= INT32_MAX, "key_block", "a positive size",
          call.key_block);
  require(
      call.query_block > 0 && call.query_block <= (options.query_offsets.defined() ? 1 : INT32_MAX),
      "query_block", "a positive size, and 1 for packed queries", call.query_block);
  require_integers(indices, "indices");
  const int rank = query.rank();
  Dims shape = with_item(query.shape(), rank - 3, ceil_div(query.size(-3), call.query_block));
  shape[rank - 2] = indices.rank() == rank && indices.size(-2) == 1 ? 1 : key.size(-2);
  shape[rank - 1] = indices.rank() > 0 ? indices.size(-1) : 1;
  require_shape(indices, shape, "indices", "a list for each block of queries and key head");
  return stats_of(attend(call));
}
EAVES_OP(sparse_attention);

}  // namespace eaves
