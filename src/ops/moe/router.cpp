#include "platform/tiles/router.h"

#include "eaves/ops/activation.h"
#include "eaves/ops/math.h"
#include "eaves/ops/moe.h"
#include "ops/norm/weights.h"
#include "skeleton/coding.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using std::int64_t;

// The weights, the ids and maybe the scores, of matrices. They have no derivative.
Tensors choose(const Tensor& logits, const Tensor& finished, int64_t k,
               const MoeTopkOptions& options, Site site) {
  const Tensor bias = detach(options.bias);
  return launch_named(
      site, {{logits, "logits"}, {bias, "bias"}, {finished, "finished"}},
      [&](Launch& launch, const Tensors&) {
        const int64_t tokens = logits.size(0);
        const int64_t experts = logits.size(1);
        const Dims order = contiguous_order(2);
        Tensors out = {launch.exact_output(0, {tokens, k}, order, logits.dtype()),
                       launch.exact_output(1, {tokens, k}, order, DType::int64)};
        if (options.with_scores)
          out.push_back(launch.exact_output(2, logits.shape(), order, logits.dtype()));
        const int64_t band =
            std::clamp<int64_t>((is_host(launch.device()) ? 2048 : 8192) / (experts + 1), 1, 128);
        const Tensor flags = resident(finished, launch.device());
        run_tiles(launch,
                  tiles::RouterKernel{.work = {experts == 0 ? 0 : ceil_div(tokens, band),
                                               8 * logits.numel(), compute_type(logits.dtype())},
                                      .logits = {array_of(logits)},
                                      .bias = step_of({Op::add, bias}),
                                      .finished = array_of(flags),
                                      .weights = {array_of(out[0])},
                                      .scores = {array_of(options.with_scores ? out[2] : Tensor())},
                                      .ids = array_of(out[1]),
                                      .tokens = tokens,
                                      .experts = experts,
                                      .k = k,
                                      .by_softmax = options.score == "softmax",
                                      .groups = options.groups,
                                      .top_groups = options.top_groups,
                                      .group_terms = options.group_score == "max" ? 1 : 2,
                                      .renormalizes = options.renormalize,
                                      .scale = options.scale,
                                      .eps = options.eps,
                                      .band = band});
        return out;
      });
}

// The same again for chosen experts, in steps that have derivatives.
void weigh(Tensors& out, const Tensor& logits, const Tensor& ids, const MoeTopkOptions& options,
           Site site) {
  const Tensor wide = as_dtype(logits, compute_type(logits.dtype()));
  const Tensor scores = options.score == "softmax" ? softmax(wide, 1) : sigmoid(wide);
  Tensor weights = gather_along(scores, ids, {1}, {}, site);
  if (options.renormalize)
    weights =
        div(weights, add(reduce(weights, {Fold::sum, 2, true, wide.dtype()}).values, options.eps));
  if (options.with_scores) out[2] = as_dtype(scores, logits.dtype());
  out[0] = as_dtype(mul(weights, options.scale), logits.dtype());
}

}  // namespace

Tensors moe_topk(const Tensor& logits, int64_t k, const MoeTopkOptions& options) {
  const Site site = "moe_topk";
  require_rows(logits, "logits");
  const int64_t experts = logits.size(-1);
  const int64_t groups = options.groups;
  require(options.score == "softmax" || options.score == "sigmoid", "score", "softmax or sigmoid",
          options.score);
  require(options.group_score == "max" || options.group_score == "top2", "group_score",
          "max or top2", options.group_score);
  require(groups > 0 && experts % groups == 0 && groups <= std::max<int64_t>(experts, 1), "groups",
          "a divisor of " + text(experts) + " experts", groups);
  require(options.top_groups > 0 && options.top_groups <= groups, "top_groups",
          "from 1 to " + text(groups), options.top_groups);
  const int64_t most = experts / groups * options.top_groups;
  require(k >= 0 && k <= most, "k", "from 0 to " + text(most), k);
  require_eps(options.eps);
  weight_or(0, options.bias, experts, "bias", "one for each expert");
  const Dims tokens = batch_shape(logits, 1);
  Tensor finished;
  if (options.finished.defined()) {
    require_dtype(options.finished, options.finished.dtype() == DType::boolean, "finished", "bool");
    require_shape(options.finished, tokens, "finished", "one for each token");
    finished = reshape(resident(options.finished, logits.device()), count_of(tokens));
  }
  const Tensor rows = reshape(logits, {count_of(tokens), experts});
  Tensors out = choose(detach(rows), finished, k, options, site);
  if (is_variable(rows))
    weigh(out, rows, finished.defined() ? choose(detach(rows), {}, k, options, site)[1] : out[1],
          options, site);
  for (Tensor& y : out) y = reshape(y, inserted(tokens, tokens.size(), y.size(1)));
  return out;
}
EAVES_OP(moe_topk);

}  // namespace eaves
