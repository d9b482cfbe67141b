// Rotary position codes, fused with what prepares attention. Heads are [tokens..., heads,
// channels], and `cos` and `sin` broadcast to them as in `rope`. A `style` pairs channels that are
// "half" the width apart, or "interleaved"; "unzipped" pairs neighbours, and stores them as two
// halves. Caches, `slots` and cache scales are as in `append_paged_kv_cache`.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct QueryAndKey {
  Tensor query;
  Tensor key;
};

/// `rope` of `query`, and of `key` if it is given, in any `style`.
QueryAndKey rope_qk(const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                    const std::string& style = "half");

struct RopeCachedOptions {
  std::string style = "half";
  Dims sections = {};
};

/// `rope_qk` at `positions` of a table whose rows have each pair's cosine, and then each one's
/// sine. With `sections`, which count pairs, `positions` has a leading axis with a row for each.
QueryAndKey rope_cached(const Tensor& query, const Tensor& key, const Tensor& positions,
                        const Tensor& table, const RopeCachedOptions& options = {});

struct RopeAndCacheOptions {
  std::string style = "half";
  Tensor query_norm = {};
  Tensor key_norm = {};
  double eps = 1e-6;
  Tensor weight_scale = {};
  Tensor activation_scale = {};
  Tensor bias = {};
  Tensor key_scale = {};
  Tensor key_zero_point = {};
  Tensor value_scale = {};
  Tensor value_zero_point = {};
  Target key = {};
  Target value = {};
};

/// Splits `qkv * weight_scale * activation_scale + bias` into heads, and writes them in one pass.
/// Queries and keys are rotated, after an RMS norm if it has a weight. Keys and values go to their
/// caches, and unquantised to `key` and `value` if those are given.
void rope_and_cache(const Target& query, const Target& key_cache, const Target& value_cache,
                    const Tensor& qkv, const Tensor& cos, const Tensor& sin, const Tensor& slots,
                    const RopeAndCacheOptions& options = {});

struct MlaCacheOptions {
  std::string style = "unzipped";
  double eps = 1e-6;
  Tensor latent_scale = {};
  Tensor rope_scale = {};
  Target latent = {};
  Target rope = {};
};

/// Writes the RMS norm of the first channels of `kv`, which has one head, to `latent_cache`, and
/// the others, rotated, to `rope_cache`. `latent` and `rope` get them unquantised if they are
/// given.
void mla_rope_and_cache(const Target& latent_cache, const Target& rope_cache, const Tensor& kv,
                        const Tensor& weight, const Tensor& cos, const Tensor& sin,
                        const Tensor& slots, const MlaCacheOptions& options = {});

struct MlaPreprocessOptions {
  std::string style = "unzipped";
  double eps = 1e-6;
  Tensor input_norm = {};
  Tensor dq_scale = {};
  Tensor uq_scale = {};
  Tensor dkv_scale = {};
  Tensor latent_scale = {};
  Tensor rope_scale = {};
  Target low_rank_query = {};
};

/// Everything between `[tokens, hidden]` states and latent attention, with weights `[in, out]`.
/// The heads of `rms_norm(x @ w_dq, query_norm) @ w_uq` go to `query`: their first channels times
/// `w_uk`, which is `[heads, in, latent]`, and the others rotated. `x @ w_dkv` goes through
/// `mla_rope_and_cache`. Weights that have a scale are as in `weight_only_mm`.
void mla_preprocess(const Target& query, const Target& latent_cache, const Target& rope_cache,
                    const Tensor& x, const Tensor& w_dq, const Tensor& query_norm,
                    const Tensor& w_uq, const Tensor& w_uk, const Tensor& w_dkv,
                    const Tensor& latent_norm, const Tensor& cos, const Tensor& sin,
                    const Tensor& slots, const MlaPreprocessOptions& options = {});

struct NormRopeConcatOptions {
  std::string norm = "rms";
  std::string norm2 = "rms";
  Tensor query_weight = {};
  Tensor query_bias = {};
  Tensor key_weight = {};
  Tensor key_bias = {};
  Tensor query2_weight = {};
  Tensor query2_bias = {};
  Tensor key2_weight = {};
  Tensor key2_bias = {};
  double eps = 1e-6;
  bool second_first = false;
  std::string style = "interleaved";
};

struct JointHeads {
  Tensor query;
  Tensor key;
  Tensor value;
};

/// Joins two streams of `[batch, tokens, heads, channels]` along the tokens, for joint attention.
/// Each stream's queries and keys first take its "rms" or "layer" norm, or "none", and once joined
/// are rotated. The backward computes the norms' statistics again.
JointHeads norm_rope_concat(const Tensor& query, const Tensor& key, const Tensor& value,
                            const Tensor& query2, const Tensor& key2, const Tensor& value2,
                            const Tensor& cos, const Tensor& sin,
                            const NormRopeConcatOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
