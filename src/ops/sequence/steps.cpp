#include "ops/sequence/steps.h"

#include <cmath>

#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "ops/sequence/checks.h"
#include "platform/attention/merge.h"
#include "skeleton/blockwise.h"
#include "skeleton/gemm.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

struct Score {
  double scale;
  EAVES_FN auto operator()(auto product, auto bias, auto allowed) const {
    return select(allowed != 0, scale * product + bias, -math::kInfinity);
  }
};

struct Weight {
  EAVES_FN auto operator()(auto score, auto top) const {
    return exp(score - select(top == -math::kInfinity, 0, top));
  }
};

// The total is zero for a query that sees no key, and otherwise at least one.
struct Share {
  EAVES_FN auto operator()(auto weight, auto total) const {
    return weight / select(total == 0, 1, total);
  }
};

struct LogTotal {
  EAVES_FN auto operator()(auto total, auto top) const {
    return log(select(total == 0, 1, total)) + top;
  }
};

// A part without weight may hold anything.
struct Weighted {
  EAVES_FN auto operator()(auto y, auto share) const { return select(share == 0, 0, y) * share; }
};

// The parts of a list, or of one tensor, along axis 0.
Tensors as_parts(const Tensors& items, bool stacks) {
  if (items.size() == 1) return items;
  if (stacks) return {stack(items)};
  Tensors parts;
  for (const Tensor& x : items) parts.push_back(unsqueezed(x, 0));
  return parts;
}

AttentionStats merged_in_steps(const Tensor& ys, const Tensor& tops, const Tensor& sums,
                               Site site) {
  const DType wide = compute_type(ys.dtype());
  Tensor logs = as_dtype(tops, wide);
  if (sums.defined()) logs = add(logs, log(as_dtype(sums, wide)));
  const auto [shares, logsumexp] = softmaxed(logs, 0, site);
  const Dims shape = with_item(ys.shape(), 0, 1);
  const Tensor y =
      map(Weighted{}, {ys, unsqueezed(shares, shares.rank())}, {ys.dtype(), wide, shape}, site);
  return {reshape(y, reduced_shape(shape, 1, false)),
          reshape(logsumexp, reduced_shape(tops.shape(), 1, false))};
}

}  // namespace

Softmaxed softmaxed(const Tensor& scores, int axis, Site site) {
  const Axes keys = 1U << axis;
  const DType wide = scores.dtype();
  const Tensor top =
      scores.size(axis) == 0
          ? filled(-math::kInfinity, reduced_shape(scores.shape(), keys), wide, scores.device())
          : reduce(detach(scores), {Fold::max, keys, true, wide}, site).values;
  const Tensor weights = map(Weight{}, {scores, top}, {}, site);
  const Tensor total = reduce(weights, {Fold::sum, keys, true, wide}, site).values;
  return {map(Share{}, {weights, total}, {}, site), map(LogTotal{}, {total, top}, {}, site)};
}

Tensor masked(const Tensor& x, double scale, const Tensor& mask, Site site) {
  const bool is_bias = mask.defined() && is_floating(mask.dtype());
  return map(Score{scale},
             {x,
              {is_bias ? mask : Tensor(0), "mask"},
              {mask.defined() && !is_bias ? mask : Tensor(1), "mask"}},
             {.dtype = x.dtype(), .contiguous = true}, site);
}

AttentionStats merge_attention_states(const Operands& ys, const Operands& logsumexps,
                                      const MergeOptions& options) {
  const Site site = "merge_attention_states";
  require(!ys.empty(), "ys", "at least one tensor", "none");
  require(logsumexps.size() == ys.size(), "logsumexps", text(std::ssize(ys)) + " tensors",
          std::ssize(logsumexps));
  const bool is_list = ys.size() > 1;
  for (std::size_t i = 0; i < ys.size(); ++i) {
    require_floating(ys[i], "ys");
    require_floating(logsumexps[i], "logsumexps");
    require(ys[i].rank() >= (is_list ? 1 : 2), "ys", "parts with a channel axis", ys[i].shape());
    require_dtype(ys[i], ys[i].dtype() == ys[0].dtype(), "ys", "items of one dtype");
    require_shape(ys[i], ys[0].shape(), "ys", "the first's");
    require_array(logsumexps[i], "logsumexps");
    require_shape(logsumexps[i], batch_shape(ys[0], 1), "logsumexps",
                  "that of ys, without the channels");
  }
  const Tensor& sums = options.sums;
  const Dims rows =
      is_list ? logsumexps[0].shape() : reduced_shape(logsumexps[0].shape(), 1, false);
  if (sums.defined()) {
    require_floating(sums, "sums");
    require_shape(sums, inserted(rows, 0, is_list ? std::ssize(ys) : ys[0].size(0)), "sums",
                  "one for each part and row");
  }
  const bool varies = any_variable(ys) || any_variable(logsumexps) || is_variable(sums);
  const bool stacks = varies || ys.size() > tiles::attention::MergeKernel::kLists;
  const Tensors parts = as_parts(ys, stacks);
  Tensors tops = as_parts(logsumexps, stacks);
  if (varies) return merged_in_steps(parts[0], tops[0], sums, site);

  Arguments arguments = {{sums, "sums"}};
  Tensors totals;
  for (int i = 0; i < std::ssize(parts); ++i) {
    arguments.insert(arguments.end(), {{parts[i], "ys"}, {tops[i], "logsumexps"}});
    tops[i] = unsqueezed(tops[i], tops[i].rank());
    if (sums.defined())
      totals.push_back(unsqueezed(parts.size() > 1 ? sums.narrow(0, i, 1) : sums, sums.rank()));
  }
  return stats_of(launch_named(site, arguments, [&](Launch& launch, const Tensors&) {
    const Dims order = contiguous_order(rows.size() + 1);
    const DType dtype = ys[0].dtype();
    Tensors out = {
        launch.exact_output(0, inserted(rows, rows.size(), ys[0].size(-1)), order, dtype),
        launch.exact_output(1, inserted(rows, rows.size(), 1), order, compute_type(dtype))};
    return attention::merge_into(launch, out[0], out[1], parts, tops, totals), out;
  }));
}
EAVES_OP(merge_attention_states);

AttentionStats pivotal_attention(const Tensor& query, const Tensor& key1, const Tensor& value1,
                                 const Tensor& key2, const Tensor& value2, const Tensor& mask,
                                 const PivotalOptions& options) {
  const Site site = "pivotal_attention";
  const Arguments arguments = {{query, "query"}, {key1, "key1"},     {value1, "value1"},
                               {key2, "key2"},   {value2, "value2"}, {mask, "mask"}};
  for (const auto& [x, name] : std::span(arguments).first(5)) {
    require_floating(x, name);
    require(x.rank() == 5, name, "five axes", x.shape());
  }
  const std::int64_t pivots = key1.size(3);
  require_shape(key1, with_item(query.shape(), 3, pivots), "key1",
                "query's, with the pivots for k");
  require_shape(key2, with_item(query.shape(), 2, pivots), "key2",
                "query's, with the pivots for i");
  require_shape(value1, with_item(key1.shape(), 4, value1.size(4)), "value1",
                "key1's, but for the channels");
  require_shape(value2, with_item(key2.shape(), 4, value1.size(4)), "value2",
                "key2's, with value1's channels");
  const Dims scores = with_item(query.shape(), 4, pivots);
  require_mask(mask, scores, "mask", site);
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(query.size(4), 1)));
  const DType wide = compute_type(query.dtype());
  const auto f = [=](const Tensors& in) {
    const auto swapped = [](const Tensor& x) { return transposed(x, 2, 3); };
    const Tensor first = gemm(swapped(in[0]), transposed(swapped(in[3])), wide, {}, site);
    const Tensor both = gemm(in[0], transposed(in[1]), wide, swapped(first), site);
    const auto [p, logsumexp] = softmaxed(masked(both, scale, in[5], site), 4, site);
    const Tensor second = gemm(swapped(p), swapped(in[4]), wide, {}, site);
    return Tensors{gemm(p, in[2], wide, swapped(second), site), logsumexp};
  };
  return stats_of(in_blocks(arguments,
                            {query.size(2),
                             rows_in_block(count_of(with_item(scores, 2, 1)), 16, query.device()),
                             {-3, -3, -3, 0, 0, -3},
                             {{-3, query.dtype()}, {-3, wide}}},
                            f, site));
}
EAVES_OP(pivotal_attention);

}  // namespace eaves
