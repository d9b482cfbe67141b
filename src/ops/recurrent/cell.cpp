#include "ops/recurrent/cell.h"

#include "core/overlap.h"
#include "eaves/ops/recurrent.h"
#include "ops/operator.h"
#include "skeleton/named.h"

namespace eaves {
namespace {

// Gives h, c, and h again.
struct Cell {
  EAVES_FN auto operator()(auto i, auto f, auto g, auto o, auto c) const {
    const auto next = sigmoid(f) * c + sigmoid(i) * tanh(g);
    const auto h = sigmoid(o) * tanh(next);
    return pack(h, next, h);
  }
};

struct CellTangent {
  template <class V>  // One compiler crashes on ten `auto` parameters.
  EAVES_FN auto operator()(V i, V f, V g, V o, V c, V di, V df, V dg, V d_o, V dc) const {
    const auto [h, next, y] =
        Cell{}(dual(i, di), dual(f, df), dual(g, dg), dual(o, d_o), dual(c, dc));
    return pack(tangent(h), tangent(next), tangent(y));
  }
};

struct CellBackward {
  template <class V>
  EAVES_FN auto operator()(V i, V f, V g, V o, V c, V dh, V dc, V dy) const {
    const auto sloped = [](V x) EAVES_INLINE { return dual(x, V(1)); };
    const auto input = sigmoid(sloped(i));
    const auto forget = sigmoid(sloped(f));
    const auto update = tanh(sloped(g));
    const auto output = sigmoid(sloped(o));
    const auto squashed = tanh(sloped(forget.value * c + input.value * update.value));
    const V outer = dh + dy;
    const V inner = dc + outer * output.value * squashed.tangent;
    return pack(inner * update.value * input.tangent, inner * c * forget.tangent,
                inner * input.value * update.tangent, outer * squashed.value * output.tangent,
                inner * forget.value);
  }
};

// As map_lists takes them. One that is left out is an empty list, or zero.
Tensors written(const Tensor& x) { return x.defined() ? Tensors{x} : Tensors{}; }
Tensors read(const Tensor& x) { return {value_or(x, 0.0)}; }

std::array<Tensors, 4> quarters(const Tensor& gates) {
  std::array<Tensors, 4> parts;
  for (int k = 0; k < 4; ++k) {
    parts[k] = read(gates.defined() ? gates.narrow(-1, k * gates.size(-1) / 4, gates.size(-1) / 4)
                                    : gates);
  }
  return parts;
}

// map_lists knows an output that replaces an input by its list.
const Tensors* same_or_own(const Tensors& input, const Tensors& output) {
  return !output.empty() && same_view(input[0], output[0]) ? &input : &output;
}

}  // namespace

void step_cell(const Tensor& gates, const Tensor& c, const CellResults& out, Site site) {
  const auto [i, f, g, o] = quarters(gates);
  const Tensors state = {c};
  const Tensors results[] = {{out.h}, {out.c}, written(out.y)};
  map_lists(Cell{}, {&i, &f, &g, &o, &state},
            {results, same_or_own(state, results[1]), results + 2}, site);
}

void push_cell(const Tensor& gates, const Tensor& c, const Tensor& gate_moves, const Tensor& c_move,
               const CellResults& out, Site site) {
  const auto [i, f, g, o] = quarters(gates);
  const auto [di, df, dg, d_o] = quarters(gate_moves);
  const Tensors states[] = {{c}, read(c_move)};
  const Tensors results[] = {{out.h}, {out.c}, written(out.y)};
  map_lists(CellTangent{}, {&i, &f, &g, &o, states, &di, &df, &dg, &d_o, states + 1},
            {results, same_or_own(states[1], results[1]), results + 2}, site);
}

void pull_cell(const Tensor& gates, const Tensor& c, const CellResults& grads,
               const Tensor& gate_gradients, const Tensor& c_gradient, Site site) {
  const auto [i, f, g, o] = quarters(gates);
  const auto [di, df, dg, d_o] = quarters(gate_gradients);
  const Tensors others[] = {{c}, read(grads.h), read(grads.c), read(grads.y)};
  const Tensors result = {c_gradient};
  map_lists(CellBackward{}, {&i, &f, &g, &o, others, others + 1, others + 2, others + 3},
            {&di, &df, &dg, &d_o, same_or_own(others[2], result)}, site);
}

LstmState fused_lstm_cell(const Tensor& gates, const Tensor& c) {
  const Site site = "fused_lstm_cell";
  require_floating(gates, "gates");
  require_floating(c, "c");
  require(c.rank() > 0, "c", "at least one axis", c.shape());
  require_shape(gates, with_item(c.shape(), c.rank() - 1, 4 * c.size(-1)), "gates",
                "four for each of c");
  const DType dtype = promote(gates.dtype(), c.dtype());
  const auto forward = [=](Launch& launch, const Tensors& in) {
    Tensors out;
    for (int k = 0; k < 2; ++k)
      out.push_back(launch.exact_output(k, in[1].shape(), contiguous_order(in[1].rank()), dtype));
    if (Launch::computes()) step_cell(in[0], in[1], {out[0], out[1]}, site);
    return out;
  };
  const auto jvp = [=](const Tensors& in, const Tensors& moves, bool values) {
    Jvp both = {Tensors(2),
                {fresh(in[1].shape(), in[1], dtype), fresh(in[1].shape(), in[1], dtype)}};
    if (values)
      both.values = {fresh(in[1].shape(), in[1], dtype), fresh(in[1].shape(), in[1], dtype)};
    if (!Launch::computes()) return both;
    if (values) step_cell(in[0], in[1], {both.values[0], both.values[1]}, site);
    push_cell(in[0], in[1], moves[0], moves[1], {both.tangents[0], both.tangents[1]}, site);
    return both;
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    Tensors out = {fresh(in[0].shape(), in[0]), fresh(in[1].shape(), in[1])};
    if (Launch::computes()) pull_cell(in[0], in[1], {grads[0], grads[1]}, out[0], out[1], site);
    return out;
  };
  // The gates decide what the cell computes in.
  const Tensor wide = dtype == DType::float64 ? as_dtype(gates, dtype) : gates;
  const Tensors state = launch_named(site, {{wide, "gates"}, {c, "c"}}, forward, {{jvp, vjp}, 3});
  return {state[0], state[1]};
}
EAVES_OP(fused_lstm_cell);

}  // namespace eaves
