#include "aclnn/function.h"

namespace eaves::acl {
namespace {

// A view as [batch, heads, tokens, channels].
Tensor by_heads(In x, Text layout, int64_t heads) {
  const int rank = static_cast<int>(layout.size());
  expect_rank(x, rank, rank);
  const int64_t size = x.size(layout == "BNSD" ? 1 : 2);
  if (heads <= 0 || (rank == 4 ? size != heads : size % heads != 0)) {
    fail(Error::Kind::value, kCaller, x.name, text(heads) + " heads in " + layout, text(x.shape()));
  }
  if (layout == "BNSD") return x;
  return (rank == 4 ? Tensor(x) : x.view({x.size(0), x.size(1), heads, size / heads}))
      .permute({0, 2, 1, 3});
}

}  // namespace

/// aclnn_rotary_position_embedding.h: x * cos + turned(x) * sin, where each pair (a, b) turns to
/// (-b, a). With pairing 0 the pairs are half the last axis apart, and with 1 they are neighbours.
void RotaryPositionEmbedding(In x, In cos, In sin, int64_t pairing, Out y) {
  expect_supported(pairing == 0 || pairing == 1, "pairing", "0 and 1");
  expect(cos.size(-1) == x.size(-1), "cos", "a last axis like x's", cos.shape());
  put(y, [&] { return rope(x, cos, sin, pairing == 1); });
}

/// aclnn_fused_infer_attention_score_v2.h: softmax(scale * q * k + score_bias) * v, where
/// neighbouring heads share one of kv_heads. layout is BSND, BNSD or BSH, and k and v have one
/// tensor each. A query that sees no key gives zeros. No caller shows what the other arguments
/// mean, so tensors and arrays must be null, codes but accuracy 0, and the two looks 65535 or more.
void FusedInferAttentionScoreV2(
    In q, List k, List v, MaybeIn score_bias, MaybeIn mask, MaybeInts q_lengths,
    MaybeInts kv_lengths, MaybeIn qk_dequant, MaybeIn p_quant, MaybeIn pv_dequant, MaybeIn y_scale,
    MaybeIn y_offset, MaybeIn kv_scale, MaybeIn kv_offset, MaybeIn page_table, MaybeIn q_padding,
    MaybeIn kv_padding, MaybeIn k_scale, MaybeIn k_offset, MaybeIn v_scale, MaybeIn v_offset,
    MaybeIn k_prefix, MaybeIn v_prefix, MaybeInts prefix_lengths, int64_t heads, double scale,
    int64_t look_back, int64_t look_ahead, Text layout, int64_t kv_heads, int64_t mask_mode,
    int64_t /*accuracy*/, int64_t page_size, int64_t kv_quant_mode, bool want_lse,
    int64_t k_quant_mode, int64_t v_quant_mode, Out y, MaybeOut lse) {
  for (const Argument* x : {&mask, &qk_dequant, &p_quant, &pv_dequant, &y_scale, &y_offset,
                            &kv_scale, &kv_offset, &page_table, &q_padding, &kv_padding, &k_scale,
                            &k_offset, &v_scale, &v_offset, &k_prefix, &v_prefix, &lse}) {
    expect_supported(!x->defined(), x->name, "null");
  }
  expect_supported(q_lengths.empty() && kv_lengths.empty() && prefix_lengths.empty(),
                   "q_lengths, kv_lengths and prefix_lengths", "null");
  expect_supported((mask_mode | page_size | kv_quant_mode | k_quant_mode | v_quant_mode) == 0,
                   "mask_mode, page_size and the quant modes", "0");
  expect_supported(!want_lse, "want_lse", "false");
  expect_supported(look_back >= 65535 && look_ahead >= 65535, "look_back and look_ahead",
                   "65535 or more, for no limit");
  expect_supported(k.size() == 1 && v.size() == 1, "k and v", "one tensor each");
  expect_supported(layout == "BSND" || layout == "BNSD" || layout == "BSH", "layout",
                   "BSND, BNSD and BSH");
  if (score_bias.defined()) require_floating(score_bias, "score_bias", kCaller);
  const int64_t shared = kv_heads == 0 ? heads : kv_heads;
  put({by_heads(y, layout, heads), y.name}, [&] {
    return scaled_dot_product_attention(
        by_heads(q, layout, heads), by_heads({k[0], "k"}, layout, shared),
        by_heads({v[0], "v"}, layout, shared), score_bias, 0, false, {scale, true});
  });
}

}  // namespace eaves::acl
