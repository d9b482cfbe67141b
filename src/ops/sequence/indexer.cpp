// The indexer of DeepSeek's sparse attention, which chooses keys by cheap scores.
#include <cmath>

#include "eaves/ops/math.h"
#include "ops/sequence/checks.h"
#include "ops/sequence/steps.h"
#include "skeleton/blockwise.h"
#include "skeleton/each_index.h"
#include "skeleton/gemm.h"
#include "skeleton/index_lists.h"
#include "skeleton/planning.h"
#include "skeleton/scatter.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

using namespace attention;
using std::int64_t;

// Along the key axis, the first key that each query sees, and the first after those.
struct Seen {
  tiles::Sequences queries;
  tiles::Sequences keys;
  int64_t count;
  bool is_causal;

  EAVES_FN int64_t operator()(const int64_t* index, const Elements* /*in*/) const {
    int64_t s = index[0];
    if (queries.offsets != nullptr)
      s = tiles::last_from(count, index[1], [&](int64_t i) { return queries.offsets[i]; });
    tiles::Range own = keys.of(s);
    // Padded keys of packed queries count as one sequence too.
    if (queries.offsets != nullptr && keys.offsets == nullptr) own.first = s * keys.size;
    const int64_t later = is_causal ? queries.of(s).end() - 1 - index[1] : 0;
    return own.first + (index[2] == 0 ? 0 : tiles::greater(own.count - later, 0));
  }
};

// A listed key's place along the key axis, or -1 if its query does not see it.
struct Place {
  EAVES_FN int64_t operator()(const int64_t* index, const Elements* in) const {
    const int64_t first[kMaxAxes] = {index[0], index[1], 0};
    const int64_t end[kMaxAxes] = {index[0], index[1], 1};
    const auto key = in[0].at<int64_t>(index);
    return key >= 0 && key < in[1].at<int64_t>(end) - in[1].at<int64_t>(first)
               ? key + in[1].at<int64_t>(first)
               : -1;
  }
};

struct Gated {
  EAVES_FN auto operator()(auto x, auto weight) const { return select(x <= 0, 0, x) * weight; }
};

struct Divergence {
  EAVES_FN auto operator()(auto p, auto score, auto logsumexp) const {
    const auto share = constant(p);
    return select(share == 0, 0, share * (log(share) - (score - logsumexp)));
  }
};

Call call_of(const Tensor& query, const Tensor& key, const Tensor& weights,
             const IndexerOptions& options, Site site) {
  Call call = {.site = site};
  require_floating(weights, "weights", site);
  require_array(weights, "weights", site);
  call.in[kQ] = query, call.in[kK] = key, call.in[kWeights] = unsqueezed(weights, weights.rank());
  call.in[kQueryOffsets] = options.query_offsets, call.in[kKeyOffsets] = options.key_offsets;
  call.in[kKeyLengths] = options.key_lengths, call.in[kBlockTable] = options.block_table;
  call.in[kQScale] = options.query_scale, call.in[kKScale] = options.key_scale;
  if (options.is_causal) call.sight.right = 0;
  check_sequences(call, 1, true);
  require(key.size(-2) == 1, "key", "one head", key.shape(), site);
  require(query.size(-2) > 0, "query", "at least one head", query.shape(), site);
  require_shape(weights, batch_shape(query, 1), "weights", "query's, without the channels", site);
  return call;
}

// Packed queries are a batch of one, and so then are their keys.
Tensor batched(const Tensor& x, const Call& call) {
  if (!call.in[kQueryOffsets].defined()) return x;
  return x.rank() == 4 ? reshape(x, {1, x.size(0) * x.size(1), x.size(2), x.size(3)})
                       : unsqueezed(x, 0);
}

// [batch, queries, 2]
Tensor ranges_of(const Call& call) {
  const Aside aside;
  const Tensors& in = call.in;
  const int64_t queries = in[kQ].size(-3);
  const int64_t keys = in[kK].size(-3);
  const Tensors lists = {checked_offsets(in[kQueryOffsets], queries, "query_offsets", call.site),
                         checked_offsets(in[kKeyOffsets], keys, "key_offsets", call.site),
                         checked_list(in[kKeyLengths], 0, keys, "key_lengths", call.site)};
  const auto at = [&](int i) { return static_cast<const int64_t*>(lists[i].data()); };
  const Dims shape = {lists[0].defined() ? 1 : in[kQ].size(0), queries, 2};
  return for_each_index(
      Seen{{queries, at(0)}, {keys, at(1), at(2)}, lists[0].numel() - 1, call.sight.right == 0},
      shape, DType::int64, {filled(0, shape, DType::int64, in[kQ].device())}, call.site);
}

// [batch, queries, heads, keys]: the products with all keys, or with those at `places`.
Tensor products_of(const Tensor& q, const Tensor& k, const Tensor& places, DType wide, Site site) {
  const auto [batch, queries, heads, channels] =
      std::array{q.size(0), q.size(1), q.size(2), q.size(3)};
  const int64_t shared = k.size(2);
  const Tensor grouped = reshape(q, {batch, queries, shared, heads / shared, channels});
  if (places.defined()) {
    const int64_t count = places.size(2);
    const Tensor picked = gather_along(k, reshape(places, {batch, queries * count, 1, 1}), {1},
                                       filled(0, {}, k.dtype(), k.device()), site);
    const Tensor keys =
        picked.view({batch, queries, count, shared, channels}).permute({0, 1, 3, 4, 2});
    return gemm(grouped, keys, wide, {}, site).view({batch, queries, heads, count});
  }
  const Tensor rows =
      reshape(transposed(grouped, 1, 2), {batch, shared, queries * (heads / shared), channels});
  const Tensor all = gemm(rows, k.permute({0, 2, 3, 1}), wide, {}, site);
  return reshape(transposed(all.view({batch, shared, queries, heads / shared, k.size(1)}), 1, 2),
                 {batch, queries, heads, k.size(1)});
}

// For a block's query, key and weights.
Tensor scores_of(const Tensors& in, const Tensor& places, const Tensor& seen, DType wide,
                 Site site) {
  const Tensor products = products_of(in[0], in[1], places, wide, site);
  const Tensor sums =
      map(Gated{}, {products, in[2]}, {wide, wide, with_item(products.shape(), 2, 1)}, site);
  return masked(reshape(sums, seen.shape()), 1, seen, site);
}

Tensor places_of(const Tensor& indices, const Tensor& ranges, Site site) {
  return for_each_index(Place{}, indices.shape(), DType::int64, {indices, ranges}, site);
}

Arguments operands_of(const Call& call) {
  return {{batched(call.in[kQ], call), "query"},
          {batched(call.in[kK], call), "key"},
          {batched(call.in[kWeights], call), "weights"}};
}

Tensor as_lists(const Tensor& indices) {
  return indices.rank() == 2 ? unsqueezed(indices, 0) : indices;
}

// The scores at `indices` again, with their derivatives.
Tensor chosen_scores(const Call& call, const Tensor& indices) {
  const Site site = call.site;
  const Tensors& in = call.in;
  if (in[kBlockTable].defined() || in[kQScale].defined() || in[kKScale].defined() ||
      !is_floating(in[kQ].dtype()) || !is_floating(in[kK].dtype()))
    throw Error(Error::Kind::unsupported,
                text(site) + ": no derivative: keys are paged or quantised");
  const DType wide = compute_type(call.dtype);
  Arguments arguments = operands_of(call);
  arguments.push_back({places_of(as_lists(indices), ranges_of(call), site), "indices"});
  const Tensor& q = arguments[0].x;
  const auto f = [=](const Tensors& block) {
    return Tensors{scores_of(block, block[3], ge(block[3], 0), wide, site)};
  };
  const int64_t width = q.size(0) * indices.size(-1) * (q.size(2) + q.size(3));
  return reshape(
      in_blocks(arguments,
                {q.size(1), rows_in_block(width, 16, q.device()), {-3, 0, -3, -2}, {{-2, wide}}}, f,
                site)[0],
      indices.shape());
}

}  // namespace

Ranked lightning_indexer(const Tensor& query, const Tensor& key, const Tensor& weights, int64_t k,
                         const IndexerOptions& options) {
  const Call call = call_of(query, key, weights, options, "lightning_indexer");
  require(k >= 0, "k", "zero or more", k);
  Call plain = call;
  for (const int slot : {int{kQ}, int{kK}, int{kWeights}}) plain.in[slot] = detach(call.in[slot]);
  const auto choose = [k](const Tensor& scores, const Tensors& parts) {
    const int64_t count = std::min(k, scores.size(-1));
    const auto [values, indices] = sort_lines(scores, scores.rank() - 1, {0, count, true, false});
    assign(parts[0].narrow(-1, 0, count), values);
    assign(parts[1].narrow(-1, 0, count), where(eq(values, -math::kInfinity), -1, indices));
    assign(parts[0].narrow(-1, count, k - count), -math::kInfinity);
    assign(parts[1].narrow(-1, count, k - count), -1);
  };
  const Tensors found =
      index_keys(plain, {{k, compute_type(call.dtype)}, {k, DType::int64}}, choose);
  return {any_variable({query, key, weights}) ? chosen_scores(call, found[1]) : found[0], found[1]};
}
EAVES_OP(lightning_indexer);

Tensor lightning_indexer_logsumexp(const Tensor& query, const Tensor& key, const Tensor& weights,
                                   const IndexerOptions& options) {
  const Site site = "lightning_indexer_logsumexp";
  const Call call = call_of(query, key, weights, options, site);
  const auto add_up = [=](const Tensor& scores, const Tensors& parts) {
    assign(parts[0], softmaxed(scores, scores.rank() - 1, site).logsumexp);
  };
  return index_keys(call, {{1, compute_type(call.dtype)}}, add_up)[0].view(batch_shape(query, 2));
}
EAVES_OP(lightning_indexer_logsumexp);

Tensor lightning_indexer_kl_loss(const Tensor& query, const Tensor& key, const Tensor& weights,
                                 const Tensor& attention_query, const Tensor& attention_key,
                                 const IndexerLossOptions& options) {
  const Site site = "lightning_indexer_kl_loss";
  require_floating(query, "query");
  require_floating(key, "key");
  require_floating(attention_query, "attention_query");
  require_floating(attention_key, "attention_key");
  const Call call = call_of(query, key, weights,
                            {options.is_causal, options.query_offsets, options.key_offsets}, site);
  require(attention_query.rank() == query.rank() &&
              batch_shape(attention_query, 2) == batch_shape(query, 2) &&
              attention_query.size(-2) > 0,
          "attention_query", "heads for each query", attention_query.shape());
  const int64_t heads = attention_query.size(-2);
  const int64_t channels = attention_query.size(-1);
  require(attention_key.rank() == key.rank() &&
              batch_shape(attention_key, 2) == batch_shape(key, 2) &&
              attention_key.size(-1) == channels && attention_key.size(-2) > 0 &&
              heads % attention_key.size(-2) == 0,
          "attention_key",
          "for each key, heads of " + text(channels) + " channels that divide " + text(heads),
          attention_key.shape());
  Arguments arguments = operands_of(call);
  const Tensor ranges = ranges_of(call);
  const int64_t keys = arguments[1].x.size(1);
  Tensor places;
  if (options.indices.defined()) {
    require_integers(options.indices, "indices");
    require(options.indices.rank() > 0 && batch_shape(options.indices, 1) == batch_shape(query, 2),
            "indices", "a list for each query", options.indices.shape());
    const Aside aside;
    places = places_of(as_lists(checked_list(options.indices, -1, keys - 1, "indices", site)),
                       ranges, site);
  }
  arguments.insert(arguments.end(), {{batched(detach(attention_query), call), "attention_query"},
                                     {batched(detach(attention_key), call), "attention_key"},
                                     {ranges, "offsets"},
                                     {places, "indices"}});
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(channels, 1)));
  const DType wide = compute_type(query.dtype());
  const auto f = [=](const Tensors& in) {
    const Tensor all = in[6].defined() ? Tensor() : counting(keys, DType::int64, in[0].device());
    const Tensor seen = in[6].defined() ? ge(in[6], 0)
                                        : logical_and(ge(all, in[5].narrow(2, 0, 1)),
                                                      lt(all, in[5].narrow(2, 1, 1)));
    const Tensor products =
        masked(products_of(in[3], in[4], in[6], wide, site), scale, unsqueezed(seen, 2), site);
    const Tensor p = reduce(softmaxed(products, 3, site).probabilities,
                            {Fold::sum, 4, false, wide, static_cast<double>(heads)})
                         .values;
    const Tensor scores = scores_of(in, in[6], seen, wide, site);
    return Tensors{map(Divergence{}, {p, scores, softmaxed(scores, 2, site).logsumexp},
                       {.sum_to = with_item(seen.shape(), 2, 1)}, site)};
  };
  const int64_t width =
      ranges.size(0) * (heads + query.size(-2)) * (places.defined() ? 2 * places.size(2) : keys);
  return reshape(in_blocks(arguments,
                           {ranges.size(1),
                            rows_in_block(width, 4, query.device()),
                            {-3, 0, -3, -3, 0, -2, -2},
                            {{-2, wide}}},
                           f, site)[0],
                 batch_shape(query, 2));
}
EAVES_OP(lightning_indexer_kl_loss);

}  // namespace eaves
