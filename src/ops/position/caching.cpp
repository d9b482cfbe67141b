// From a projection to attention's queries and caches.
#include "eaves/ops/norm.h"
#include "ops/norm/weights.h"
#include "ops/position/turning.h"
#include "ops/scaled/operands.h"
#include "skeleton/gemm.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::PlaceKernel;

// Heads of an optional result.
Tensor require_copy(const Named& copy, const Tensor& heads, Site site) {
  if (!copy.x.defined()) return {};
  require_floating(copy.x, copy.name, site);
  require_shape(copy.x, heads.shape(), copy.name, "that of its heads", site);
  return copy.x;
}

Placing normed(Placing how, const Named& weight, double eps, Site site) {
  require_eps(eps, site);
  if (weight.x.defined()) how.norm = PlaceKernel::rms, how.eps = eps;
  how.weights.add(weight_for(Op::multiply, weight, how.source.values, site));
  return how;
}

void run(const Launch& launch, std::vector<Placing> parts, const Tensor& slots) {
  for (Placing& part : parts) part.slots = slots, place_heads(launch, part);
}

// The latent and the rotary part of `kv`, which is [tokens..., 1, channels].
std::vector<Placing> latent_parts(const Tensor& latent_cache, const Tensor& rope_cache,
                                  const Tensor& kv, const Named& weight, const Tensor& cos,
                                  const Tensor& sin, const Tensor& slots,
                                  const MlaCacheOptions& options, Site site) {
  require_floating(weight.x, weight.name, site);
  require(weight.x.rank() == 1 && weight.x.size(0) <= kv.size(-1), weight.name,
          "one for each latent channel", weight.x.shape(), site);
  require_slots(slots, kv, site);
  const int64_t width = weight.x.size(0);
  const Tensor latent = kv.narrow(-1, 0, width);
  const Tensor rotary = kv.narrow(-1, width, kv.size(-1) - width);
  return {normed({.source = Coding{latent},
                  .plain = require_copy({options.latent, "latent"}, latent, site),
                  .cache = cache_for({latent_cache, "latent_cache"}, latent,
                                     {options.latent_scale, "latent_scale"}, {}, site)},
                 weight, options.eps, site),
          Turning(cos, sin, options.style, rotary, site)
              .in({.source = Coding{rotary},
                   .plain = require_copy({options.rope, "rope"}, rotary, site),
                   .cache = cache_for({rope_cache, "rope_cache"}, rotary,
                                      {options.rope_scale, "rope_scale"}, {}, site)})};
}

}  // namespace

void rope_and_cache(const Target& query, const Target& key_cache, const Target& value_cache,
                    const Tensor& qkv, const Tensor& cos, const Tensor& sin, const Tensor& slots,
                    const RopeAndCacheOptions& options) {
  const Site site = "rope_and_cache";
  const RopeAndCacheOptions& o = options;
  require_heads(query, 2, "query", site);
  require_cache(key_cache, "key_cache", site);
  require_cache(value_cache, "value_cache", site);
  require_array(qkv, "qkv");
  require_dtype(qkv, is_floating(qkv.dtype()) || qkv.dtype() == DType::int32, "qkv",
                "a floating dtype or int32");
  const Tensor* const shaped[] = {&query, &key_cache, &value_cache};
  const Dims tokens = batch_shape(query, 2);
  int64_t width = 0;
  for (const Tensor* x : shaped) width += x->size(-2) * x->size(-1);
  require_shape(qkv, inserted(tokens, tokens.size(), width), "qkv",
                "the channels of all heads for each token");
  require_slots(slots, query, site);
  const bool adds_first = o.bias.defined() && kind_of(o.bias.dtype()) == 1;
  const Named bias = {o.bias, "bias"};
  const Arguments terms = {adds_first ? bias : Named{},
                           {o.weight_scale, "weight_scale"},
                           {o.activation_scale, "activation_scale"},
                           adds_first ? Named{} : bias};
  for (const auto& [x, name] : terms) {
    if (x.defined())
      require_broadcasts(
          x, &x == &terms[2].x ? with_item(qkv.shape(), tokens.size(), 1) : qkv.shape(), name);
  }

  std::vector<Placing> parts;
  for (int64_t first = 0; const Tensor* x : shaped) {
    const auto heads_of = [&](const Tensor& t) {
      if (!t.defined() || t.rank() == 0) return t;
      if (t.size(-1) == 1 && width != 1) return unsqueezed(t, t.rank());
      return t.narrow(-1, first, x->size(-2) * x->size(-1))
          .view(
              inserted(with_item(t.shape(), t.rank() - 1, x->size(-1)), t.rank() - 1, x->size(-2)));
    };
    Coding source = {heads_of(qkv), "qkv"};
    const Matrices like = {source.values.shape(), qkv.device(), site};
    for (int i = 0; i < 4; ++i)
      source.terms.add(
          like.term(i % 3 == 0 ? Op::add : Op::multiply, heads_of(terms[i].x), terms[i].name));
    parts.push_back({source});
    first += x->size(-2) * x->size(-1);
  }
  const auto heads = [&](int i) { return parts[i].source.values; };
  parts[0].plain = query;
  parts[1].plain = require_copy({o.key, "key"}, heads(1), site);
  parts[2].plain = require_copy({o.value, "value"}, heads(2), site);
  parts[1].cache = cache_for({key_cache, "key_cache"}, heads(1), {o.key_scale, "key_scale"},
                             {o.key_zero_point, "key_zero_point"}, site);
  parts[2].cache = cache_for({value_cache, "value_cache"}, heads(2), {o.value_scale, "value_scale"},
                             {o.value_zero_point, "value_zero_point"}, site);
  Arguments others = {{qkv, "qkv"},
                      {o.query_norm, "query_norm"},
                      {o.key_norm, "key_norm"},
                      {cos, "cos"},
                      {sin, "sin"},
                      {slots, "slots"}};
  for (int i = 0; i < 2; ++i)
    parts[i] =
        Turning(cos, sin, o.style, heads(i), site).in(normed(parts[i], others[1 + i], o.eps, site));
  others.insert(others.end(), terms.begin(), terms.end());
  for (const Placing& part : parts) part.cache.terms.list(others);
  change_named(site,
               {{query, "query"},
                {key_cache, "key_cache"},
                {value_cache, "value_cache"},
                {o.key, "key"},
                {o.value, "value"}},
               others, [&](const Launch& launch) {
                 run(launch, parts, slots_in({key_cache, value_cache}, slots, site));
               });
}
EAVES_OP(rope_and_cache);

void mla_rope_and_cache(const Target& latent_cache, const Target& rope_cache, const Tensor& kv,
                        const Tensor& weight, const Tensor& cos, const Tensor& sin,
                        const Tensor& slots, const MlaCacheOptions& options) {
  const Site site = "mla_rope_and_cache";
  require_heads(kv, 2, "kv", site);
  const std::vector<Placing> parts = latent_parts(latent_cache, rope_cache, kv, {weight, "weight"},
                                                  cos, sin, slots, options, site);
  change_named(site,
               {{latent_cache, "latent_cache"},
                {rope_cache, "rope_cache"},
                {options.latent, "latent"},
                {options.rope, "rope"}},
               {{kv, "kv"},
                {weight, "weight"},
                {cos, "cos"},
                {sin, "sin"},
                {slots, "slots"},
                {options.latent_scale, "latent_scale"},
                {options.rope_scale, "rope_scale"}},
               [&](const Launch& launch) {
                 run(launch, parts, slots_in({latent_cache, rope_cache}, slots, site));
               });
}
EAVES_OP(mla_rope_and_cache);

void mla_preprocess(const Target& query, const Target& latent_cache, const Target& rope_cache,
                    const Tensor& x, const Tensor& w_dq, const Tensor& query_norm,
                    const Tensor& w_uq, const Tensor& w_uk, const Tensor& w_dkv,
                    const Tensor& latent_norm, const Tensor& cos, const Tensor& sin,
                    const Tensor& slots, const MlaPreprocessOptions& options) {
  const Site site = "mla_preprocess";
  const MlaPreprocessOptions& o = options;
  require_floating(x, "x");
  require(x.rank() == 2, "x", "a row for each token", x.shape());
  require_floating(w_uk, "w_uk");
  require(w_uk.rank() == 3, "w_uk", "shape [heads, in, latent]", w_uk.shape());
  const int64_t heads = w_uk.size(0);
  const int64_t plain = w_uk.size(1);
  const int64_t latent = w_uk.size(2);
  require_floating(query, "query");
  require(query.rank() == 3 && query.size(0) == x.size(0) && query.size(1) == heads &&
              query.size(2) >= latent,
          "query", "latent and rotary channels for each token and head", query.shape());
  const int64_t rotary = query.size(2) - latent;
  require_floating(query_norm, "query_norm");
  require(query_norm.rank() == 1, "query_norm", "one axis", query_norm.shape());
  const int64_t rank = query_norm.size(0);
  weight_or(1, o.input_norm, x.size(1), "input_norm", "x's last axis");
  weight_or(1, latent_norm, latent, "latent_norm", "w_uk's last axis");
  const Arguments weights = {{w_dq, "w_dq"},           {w_uq, "w_uq"},
                             {w_dkv, "w_dkv"},         {o.dq_scale, "dq_scale"},
                             {o.uq_scale, "uq_scale"}, {o.dkv_scale, "dkv_scale"}};
  const Dims shapes[] = {
      {x.size(1), rank}, {rank, heads * (plain + rotary)}, {x.size(1), latent + rotary}};
  std::vector<Coding> layers;
  for (int i = 0; i < 3; ++i) {
    layers.push_back(coding_of(weights[i].x, weights[i].name, {}, -2, 2, site));
    require_shape(weights[i].x, shapes[i], weights[i].name, "that of its layer");
    add_scaling(layers[i],
                {.shape = shapes[i], .device = x.device(), .site = site, .inner_axis = 0},
                {weights[3 + i]});
  }
  require_copy({o.low_rank_query, "low_rank_query"}, Tensor(nullptr, x.dtype(), {x.size(0), rank}),
               site);
  Arguments others = {{x, "x"},
                      {query_norm, "query_norm"},
                      {w_uk, "w_uk"},
                      {latent_norm, "latent_norm"},
                      {cos, "cos"},
                      {sin, "sin"},
                      {slots, "slots"},
                      {o.input_norm, "input_norm"},
                      {o.latent_scale, "latent_scale"},
                      {o.rope_scale, "rope_scale"}};
  others.insert(others.end(), weights.begin(), weights.end());
  const auto work = [&](const Launch& launch) {
    const DType wide = compute_type(x.dtype());
    const auto layer = [&](const Tensor& rows, int i) {
      return coded_product({{rows, "x"}, layers[i], wide}, site);
    };
    require_eps(o.eps, site);
    const Tensor h = o.input_norm.defined() ? rms_norm(as_dtype(x, wide), o.input_norm, o.eps) : x;
    const Tensor low = rms_norm(layer(h, 0), query_norm, o.eps);
    const Tensor q = layer(low, 1).view({x.size(0), heads, plain + rotary});
    std::vector<Placing> parts = latent_parts(latent_cache, rope_cache, unsqueezed(layer(h, 2), 1),
                                              {latent_norm, "latent_norm"}, cos, sin, slots,
                                              {o.style, o.eps, o.latent_scale, o.rope_scale}, site);
    const Tensor turned = q.narrow(2, plain, rotary);
    parts.push_back(Turning(cos, sin, o.style, turned, site)
                        .in({.source = Coding{turned}, .plain = query.narrow(2, latent, rotary)}));
    run(launch, parts, slots_in({latent_cache, rope_cache}, slots, site));
    gemm_into(transposed(query.narrow(2, 0, latent), 0, 1), transposed(q.narrow(2, 0, plain), 0, 1),
              w_uk, {}, site);
    if (o.low_rank_query.defined()) assign(o.low_rank_query, low);
  };
  change_named(site,
               {{query, "query"},
                {latent_cache, "latent_cache"},
                {rope_cache, "rope_cache"},
                {o.low_rank_query, "low_rank_query"}},
               others, work);
}
EAVES_OP(mla_preprocess);

}  // namespace eaves
