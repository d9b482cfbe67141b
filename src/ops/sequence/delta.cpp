#include "skeleton/delta.h"

#include <cmath>

#include "ops/sequence/checks.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

DeltaCall call_of(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                  const Tensor& beta, const auto& options, Site site) {
  for (const Input x : {Input(q, "q"), Input(k, "k"), Input(v, "v"), Input(beta, "beta")})
    require_floating(*x, x.name, site);
  require_offsets(options.offsets, "offsets", site);
  const int rank = options.offsets.defined() ? 3 : 4;
  require(q.rank() == rank, "q",
          "shape [batch, tokens, heads, channels], or with offsets no batch axis", q.shape(), site);
  require_shape(k, q.shape(), "k", "q's", site);
  require(v.rank() == rank && batch_shape(v, 2) == batch_shape(q, 2) &&
              (q.size(-2) > 0 ? v.size(-2) % q.size(-2) == 0 : v.size(-2) == 0),
          "v", "q's tokens, and a multiple of its heads", v.shape(), site);
  const Dims heads = batch_shape(v, 1);
  require_shape(beta, heads, "beta", "one for each of v's heads", site);
  if (g.defined()) {
    require_floating(g, "g", site);
    require_shape(g, g.rank() == rank ? inserted(heads, rank - 1, q.size(-1)) : heads, "g",
                  "one for each of v's heads, or for each key channel too", site);
  }
  const Tensor decays = g.defined() ? g : filled(0, heads, DType::float32, v.device());
  return {q,
          k,
          v,
          decays.rank() == rank ? decays : unsqueezed(decays, rank - 1),
          unsqueezed(beta, rank - 1),
          {},
          options.offsets,
          options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(q.size(-1), 1))),
          site};
}

}  // namespace

DeltaRule gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                           const Tensor& beta, const Tensor& state,
                           const DeltaRuleOptions& options) {
  DeltaCall call = call_of(q, k, v, g, beta, options, "gated_delta_rule");
  if (state.defined()) {
    require_floating(state, "state");
    require_shape(state, call.state_shape(), "state", "a matrix for each sequence and head");
  }
  call.state = state;
  const std::string& form = options.form;
  const bool has_chunks = call.g.size(-1) == 1;
  require(form == "auto" || form == "recurrent" || (form == "chunked" && has_chunks), "form",
          "auto, recurrent, or with one decay for each head, chunked", form);
  const bool is_long = count_of(batch_shape(q, 2)) >= 8 * call.sequences();
  const Tensors both =
      delta_rule(call, form == "chunked" || (form == "auto" && has_chunks && is_long));
  return {both[0], both[1]};
}
EAVES_OP(gated_delta_rule);

void gated_delta_rule_step(const Target& y, const Target& states, const Tensor& q, const Tensor& k,
                           const Tensor& v, const Tensor& g, const Tensor& beta,
                           const Tensor& indices, const DeltaStepOptions& options) {
  const Site site = "gated_delta_rule_step";
  DeltaCall call = call_of(q, k, v, g, beta, options, site);
  require_floating(y, "y");
  require_shape(y, v.shape(), "y", "v's");
  require_floating(states, "states");
  require_shape(states, with_item(call.state_shape(), 0, states.rank() > 0 ? states.size(0) : 0),
                "states", "a matrix for each head");
  call.state = states;
  require_integers(indices, "indices");
  require((indices.rank() == 1 || (indices.rank() == 2 && indices.size(1) > 0)) &&
              indices.size(0) == call.sequences(),
          "indices", "one, or a row, for each sequence", indices.shape());
  const Tensor rows = indices.rank() == 1 ? unsqueezed(indices, 1) : indices;
  require(rows.size(1) == 1 || options.offsets.defined() || rows.size(1) >= q.size(1), "indices",
          "one for each token", indices.shape());
  require_each(options.accepted, call.sequences(), "accepted", site);
  delta_rule_step(call, y, rows, options.accepted);
}
EAVES_OP(gated_delta_rule_step);

}  // namespace eaves
