// Rotations that have derivatives.
#include "eaves/ops/conversion.h"
#include "eaves/ops/norm.h"
#include "ops/norm/weights.h"
#include "ops/position/turning.h"
#include "skeleton/each_index.h"
#include "skeleton/index_lists.h"
#include "skeleton/planning.h"
#include "skeleton/rotate.h"

namespace eaves {
namespace {

using std::int64_t;
using tiles::PlaceKernel;

// [2, tokens, width]: the cosines and the sines. The inputs are the table, as [positions, 2,
// pairs], and the positions, as [sections, tokens, 1].
struct LookUp {
  int64_t pairs;
  bool are_neighbours;
  int64_t ends[kMaxRank];

  EAVES_FN double operator()(const int64_t* index, const Elements* in) const {
    const int64_t pair = are_neighbours ? index[2] / 2 : index[2] % pairs;
    int64_t place[kMaxAxes] = {0, index[1], 0};
    while (pair >= ends[place[0]]) ++place[0];
    const int64_t cell[kMaxAxes] = {in[1].at<int64_t>(place), index[0], pair};
    return in[0].at<double>(cell);
  }
};

PlaceKernel::Pairs pairs_named(const std::string& style, Site site) {
  require(style == "half" || style == "interleaved" || style == "unzipped", "style",
          "half, interleaved or unzipped", style, site);
  return style == "half" ? PlaceKernel::halves
                         : (style == "unzipped" ? PlaceKernel::unzipped : PlaceKernel::neighbours);
}

QueryAndKey turned(const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                   const std::string& style, Site site) {
  const Arguments arguments = {{query, "query"}, {key, "key"}, {cos, "cos"}, {sin, "sin"}};
  std::vector<Turning> turnings;
  for (const auto& [x, name] : std::span(arguments).first(key.defined() ? 2 : 1)) {
    require_heads(x, 2, name, site);
    turnings.emplace_back(cos, sin, style, x, site);
  }
  if (any_variable({query, key, cos, sin})) {
    // Gradients of the tables that meet are rounded once.
    const auto shared = [](const Tensor& x) {
      return is_variable(x) ? as_dtype(x, compute_type(x.dtype())) : x;
    };
    Turning both = turnings[0];
    both.cos = shared(cos), both.sin = shared(sin);
    return {both.of(query), key.defined() ? both.of(key) : key};
  }
  const Tensors out = launch_named(site, arguments, [&](Launch& launch, const Tensors& in) {
    Tensors results;
    for (int i = 0; i < std::ssize(turnings); ++i)
      results.push_back(
          launch.exact_output(i, in[i].shape(), contiguous_order(in[i].rank()), in[i].dtype(), i));
    for (int i = 0; i < std::ssize(turnings) && Launch::computes(); ++i) {
      if (turnings[i].pairs == PlaceKernel::unzipped) {
        place_heads(launch, turnings[i].in({.source = {in[i]}, .plain = results[i]}));
      } else {
        into(results[i], [&] { return turnings[i].of(in[i]); });
      }
    }
    return results;
  });
  return {out[0], key.defined() ? out[1] : key};
}

// One stream's queries or keys.
struct Normed {
  Named x;
  PlaceKernel::Norm norm;
  Named weight;
  Named bias;

  Tensor in_steps(double eps) const {
    const Tensor wide = as_dtype(x.x, compute_type(x.x.dtype()));
    if (norm == PlaceKernel::rms) return rms_norm(wide, weight.x, eps, {.bias = bias.x});
    return norm == PlaceKernel::layer ? layer_norm(wide, wide.size(-1), weight.x, bias.x, eps)
                                      : wide;
  }
};

PlaceKernel::Norm norm_named(const std::string& name, const char* argument, Site site) {
  require(name == "none" || name == "rms" || name == "layer", argument, "rms, layer or none", name,
          site);
  return name == "none" ? PlaceKernel::no_norm
                        : (name == "rms" ? PlaceKernel::rms : PlaceKernel::layer);
}

}  // namespace

Turning::Turning(const Tensor& given_cos, const Tensor& given_sin, const std::string& style,
                 const Tensor& heads, Site caller)
    : cos(given_cos), sin(given_sin), pairs(pairs_named(style, caller)), site(caller) {
  require_floating(cos, "cos", site);
  require_floating(sin, "sin", site);
  require(cos.rank() > 0 && cos.size(-1) % 2 == 0 && cos.size(-1) <= heads.size(-1), "cos",
          "an even width of at most " + text(heads.size(-1)), cos.shape(), site);
  require_broadcasts(cos, with_item(heads.shape(), heads.rank() - 1, cos.size(-1)), "cos", site);
  require_shape(sin, cos.shape(), "sin", "cos's", site);
}

Tensor Turning::of(const Tensor& x) const {
  if (pairs != PlaceKernel::unzipped)
    return rotate(x, cos, sin, pairs == PlaceKernel::neighbours, site);
  const int64_t width = cos.size(-1);
  const Tensor head = x.narrow(-1, 0, width);
  const Tensor split =
      reshape(head, inserted(with_item(x.shape(), x.rank() - 1, 2), x.rank() - 1, width / 2));
  const Tensor halves = reshape(transposed(split), head.shape());
  return rotate(cat({halves, x.narrow(-1, width, x.size(-1) - width)}, -1), cos, sin, false, site);
}

void require_heads(const Tensor& x, int rank, const char* argument, Site site) {
  require_floating(x, argument, site);
  require(x.rank() >= rank, argument, "a head axis and a channel axis", x.shape(), site);
}

Term weight_for(Op op, const Named& weight, const Tensor& heads, Site site) {
  weight_or(0, weight.x, heads.size(-1), weight.name, "one for each channel", site);
  return {op, weight.x, weight.name};
}

QueryAndKey rope_qk(const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                    const std::string& style) {
  return turned(query, key, cos, sin, style, "rope_qk");
}
EAVES_OP(rope_qk);

QueryAndKey rope_cached(const Tensor& query, const Tensor& key, const Tensor& positions,
                        const Tensor& table, const RopeCachedOptions& options) {
  const Site site = "rope_cached";
  require_heads(query, 2, "query", site);
  require_floating(table, "table");
  require(table.rank() == 2 && table.size(1) % 2 == 0 && table.size(1) <= query.size(-1), "table",
          "a matrix with an even width of at most " + text(query.size(-1)), table.shape());
  const int64_t width = table.size(1);
  const Dims tokens = batch_shape(query, 2);
  const Dims sections = options.sections.empty() ? Dims(width / 2) : options.sections;
  LookUp f = {width / 2, pairs_named(options.style, site) == PlaceKernel::neighbours, {}};
  for (int i = 0; i < sections.size(); ++i) {
    require(sections[i] >= 0 && sections[i] <= f.pairs, "sections", "counts of pairs", sections);
    f.ends[i] = sections[i] + (i > 0 ? f.ends[i - 1] : 0);
  }
  require(f.ends[sections.size() - 1] == f.pairs, "sections", "a sum of " + text(f.pairs),
          sections);
  require_integers(positions, "positions");
  require_shape(positions, options.sections.empty() ? tokens : inserted(tokens, 0, sections.size()),
                "positions", "one for each token and section");
  const Tensor places = [&] {
    const Aside aside;
    return checked_list(resident(positions, query.device()), 0, table.size(0) - 1, "positions",
                        site);
  }();
  const Tensor both =
      for_each_index(f, {2, count_of(tokens), width}, table.dtype(),
                     {{reshape(table, {table.size(0), 2, f.pairs}), "table"},
                      {places.view({sections.size(), count_of(tokens), 1}), "positions"}});
  const Dims shape = inserted(inserted(tokens, tokens.size(), width), tokens.size(), 1);
  return turned(query, key, both.narrow(0, 0, 1).view(shape), both.narrow(0, 1, 1).view(shape),
                options.style, site);
}
EAVES_OP(rope_cached);

JointHeads norm_rope_concat(const Tensor& query, const Tensor& key, const Tensor& value,
                            const Tensor& query2, const Tensor& key2, const Tensor& value2,
                            const Tensor& cos, const Tensor& sin,
                            const NormRopeConcatOptions& options) {
  const Site site = "norm_rope_concat";
  const NormRopeConcatOptions& o = options;
  const PlaceKernel::Norm first = norm_named(o.norm, "norm", site);
  const PlaceKernel::Norm second = norm_named(o.norm2, "norm2", site);
  Normed parts[3][2] = {
      {{{query, "query"}, first, {o.query_weight, "query_weight"}, {o.query_bias, "query_bias"}},
       {{query2, "query2"},
        second,
        {o.query2_weight, "query2_weight"},
        {o.query2_bias, "query2_bias"}}},
      {{{key, "key"}, first, {o.key_weight, "key_weight"}, {o.key_bias, "key_bias"}},
       {{key2, "key2"}, second, {o.key2_weight, "key2_weight"}, {o.key2_bias, "key2_bias"}}},
      {{{value, "value"}, PlaceKernel::no_norm}, {{value2, "value2"}, PlaceKernel::no_norm}}};
  require_eps(o.eps);
  Arguments arguments = {{cos, "cos"}, {sin, "sin"}};
  std::vector<Tensor> described;
  for (Normed(&pair)[2] : parts) {
    for (const Normed& part : pair) {
      const auto& [x, name] = part.x;
      require_floating(x, name);
      require_dtype(x, x.dtype() == pair[0].x.x.dtype(), name, "the first stream's dtype");
      require(x.rank() == 4 && with_item(x.shape(), 1, 0) == with_item(pair[0].x.x.shape(), 1, 0),
              name,
              "shape [batch, tokens, heads, channels], alike in both streams but for the tokens",
              x.shape());
      for (const Named& w : {part.weight, part.bias}) {
        weight_for(Op::add, w, x, site);
        if (w.x.defined())
          require(part.norm != PlaceKernel::no_norm, w.name, "none, without a norm", "one");
      }
      arguments.insert(arguments.end(), {part.x, part.weight, part.bias});
    }
    if (o.second_first) std::swap(pair[0], pair[1]);
    const Tensor& x = pair[0].x.x;
    described.emplace_back(nullptr, x.dtype(),
                           with_item(x.shape(), 1, x.size(1) + pair[1].x.x.size(1)));
  }
  Turning turning(cos, sin, o.style, described[0], site);
  turning = Turning(cos, sin, o.style, described[1], site);
  Tensors out;
  if (std::ranges::any_of(arguments, is_variable, &Named::x)) {
    for (Tensor* table : {&turning.cos, &turning.sin})
      *table = as_dtype(*table, compute_type(table->dtype()));
    for (int k = 0; k < 2; ++k)
      out.push_back(
          as_dtype(turning.of(cat({parts[k][0].in_steps(o.eps), parts[k][1].in_steps(o.eps)}, 1)),
                   described[k].dtype()));
    return {out[0], out[1], cat({parts[2][0].x.x, parts[2][1].x.x}, 1)};
  }
  out = launch_named(site, arguments, [&](Launch& launch, const Tensors&) {
    Tensors results;
    for (int k = 0; k < 3; ++k) {
      results.push_back(
          launch.exact_output(k, described[k].shape(), contiguous_order(4), described[k].dtype()));
      int64_t start = 0;
      for (const Normed& part : parts[k]) {
        const Tensor& x = part.x.x;
        const auto own = [&](const Tensor& t) {
          return t.rank() >= 3 && t.size(-3) != 1 ? t.narrow(-3, start, x.size(1)) : t;
        };
        Placing how = {.source = Coding{x},
                       .norm = part.norm,
                       .eps = o.eps,
                       .plain = results[k].narrow(1, start, x.size(1))};
        how.weights.add({Op::multiply, part.weight.x});
        how.weights.add({Op::add, part.bias.x});
        if (k < 2) how.cos = own(cos), how.sin = own(sin), how.pairs = turning.pairs;
        place_heads(launch, how);
        start += x.size(1);
      }
    }
    return results;
  });
  return {out[0], out[1], out[2]};
}
EAVES_OP(norm_rope_concat);

}  // namespace eaves
