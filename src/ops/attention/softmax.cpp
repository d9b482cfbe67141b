#include <cmath>

#include "eaves/ops/attention.h"
#include "ops/operator.h"
#include "skeleton/attention.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

std::int64_t heads_of(const Tensor& x) { return x.rank() > 2 ? x.size(-3) : 1; }

Dims joined(Dims batch, const Dims& rest) {
  for (const std::int64_t size : rest) batch.push_back(size);
  return batch;
}

// The gradient of what is repeated is a sum, whose terms should not be rounded.
Tensor spread(const Tensor& x, const Dims& batch, std::int64_t heads) {
  const Dims shape = joined(batch, {heads, x.size(-2), x.size(-1)});
  const bool sums = is_variable(x) && repeated_axes(x.shape(), shape) != 0;
  return (sums ? as_dtype(x, compute_type(x.dtype())) : x).expand(shape);
}

Tensors attended(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                 double dropout_p, bool causal, const AttentionOptions& options, bool stats,
                 Site site = EAVES_CALLER) {
  Dims batch;
  for (const Input x : {Input(q, "query"), Input(k, "key"), Input(v, "value")}) {
    require_floating(*x, x.name, site);
    require(x->rank() >= 2, x.name, "a token axis and a channel axis", x->shape(), site);
    require(broadcast(batch, batch_shape(*x, 3)), x.name,
            "batch axes that broadcast with " + text(batch), x->shape(), site);
  }
  require(k.size(-1) == q.size(-1), "key", text(q.size(-1)) + " channels", k.shape(), site);
  require(v.size(-2) == k.size(-2), "value", text(k.size(-2)) + " tokens", v.shape(), site);
  Dims shared = heads_of(k);
  require(broadcast(shared, heads_of(v)), "value", text(shared[0]) + " heads", v.shape(), site);
  Dims heads = heads_of(q);
  require(broadcast(heads, shared) ||
              (options.enable_gqa && shared[0] > 0 && heads_of(q) % shared[0] == 0),
          "key", text(heads_of(q)) + " heads, or with enable_gqa a divisor of that", k.shape(),
          site);
  require(dropout_p >= 0 && dropout_p <= 1, "dropout_p", "a probability", dropout_p, site);
  if (dropout_p != 0) fail(Error::Kind::unsupported, site, "dropout_p", "zero", text(dropout_p));

  const bool has_heads = std::max({q.rank(), k.rank(), v.rank()}) > 2;
  const Dims queries = has_heads ? joined(batch, {heads[0], q.size(-2)}) : Dims(q.size(-2));
  if (mask.defined()) {
    require_array(mask, "attn_mask", site);
    require_dtype(mask, mask.dtype() == DType::boolean || is_floating(mask.dtype()), "attn_mask",
                  "bool or a floating dtype", site);
    require_broadcasts(mask, joined(queries, k.size(-2)), "attn_mask", site);
  }
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(q.size(-1), 1)));
  attention::Call call = {
      .is_token_major = false, .scale = scale, .dtype = q.dtype(), .stats = stats, .site = site};
  call.in[attention::kQ] = spread(q, batch, heads[0]);
  call.in[attention::kK] = spread(k, batch, shared[0]);
  call.in[attention::kV] = spread(v, batch, shared[0]);
  call.in[attention::kBias] = mask;
  if (causal) call.sight.right = 0;
  const Tensors both = attend(call);
  return {reshape(both[0], joined(queries, v.size(-1))),
          stats ? reshape(both[1], queries) : Tensor()};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    const AttentionOptions& options) {
  return attended(query, key, value, attn_mask, dropout_p, is_causal, options, false)[0];
}
EAVES_OP(scaled_dot_product_attention);

AttentionStats attention_with_stats(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    const AttentionOptions& options) {
  const Tensors both = attended(query, key, value, attn_mask, dropout_p, is_causal, options, true);
  return {both[0], both[1]};
}
EAVES_OP(attention_with_stats);

}  // namespace eaves
