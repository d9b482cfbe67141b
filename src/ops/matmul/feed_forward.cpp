// Feed-forward blocks take the hidden units a block at a time, so that the activations stay small
// and every weight is read once for many rows.
#include "ops/matmul/feed_forward.h"

#include <cmath>

#include "eaves/ops/activation.h"
#include "eaves/ops/matmul.h"
#include "skeleton/gemm.h"

namespace eaves {
namespace {

// Of a block's inputs, tangents or gradients.
enum Slot { kX, kDown, kDownBias, kHidden };

struct Range {
  std::int64_t start;
  std::int64_t size;
  bool last;

  Tensor of(const Tensor& x, int axis = 0) const {
    return x.defined() && !x.is_number() ? x.narrow(axis, start, size) : Tensor();
  }
};

// Even blocks; one empty one if there is nothing.
std::vector<Range> blocks(std::int64_t total, std::int64_t most) {
  const std::int64_t count = std::max<std::int64_t>(ceil_div(total, most), 1);
  const std::int64_t size = round_up(ceil_div(total, count), 64);
  std::vector<Range> ranges;
  for (std::int64_t start = 0; start < total || ranges.empty(); start += size) {
    ranges.push_back({start, std::min(size, total - start), start + size >= total});
  }
  return ranges;
}

// Of a square block of activations that fills the working set.
std::int64_t block_side(const Tensors& in) {
  return std::llround(std::sqrt(working_set(in[kX].device())));
}

std::vector<Range> unit_blocks(const Tensors& in, std::int64_t rows) {
  const std::int64_t side = block_side(in);
  return blocks(in[kDown].size(1),
                std::max(side / 2, side * side / std::max<std::int64_t>(rows, 1)));
}

Tensors preactivations(const Tensors& in, const Tensor& x, Range units) {
  Tensors pre;
  for (std::size_t i = kHidden; i < in.size(); i += 2) {
    pre.push_back(
        gemm(x, transposed(units.of(in[i])), compute_type(x.dtype()), units.of(in[i + 1])));
  }
  return pre;
}

// Undefined for a layer that nothing moves.
Tensors preactivation_tangents(const Tensors& in, const Tensors& moves, Range rows, Range units) {
  const DType wide = compute_type(in[kX].dtype());
  Tensors tangents;
  for (std::size_t i = kHidden; i < in.size(); i += 2) {
    Tensor sum = units.of(moves[i + 1]);
    if (moves[kX].defined()) sum = gemm(rows.of(moves[kX]), transposed(units.of(in[i])), wide, sum);
    if (moves[i].defined()) sum = gemm(rows.of(in[kX]), transposed(units.of(moves[i])), wide, sum);
    tangents.push_back(sum.defined() ? sum.expand({rows.size, units.size}) : sum);
  }
  return tangents;
}

// Writes the result to `y` and its tangent to `dy`, where those are defined.
void forward(const Function& activate, const Tensors& in, const Tensors& moves, const Tensor& y,
             const Tensor& dy) {
  const Aside aside;
  for (const Range rows : blocks(in[kX].size(0), block_side(in))) {
    Total value(rows.of(y), in[kDownBias]);
    Total change(rows.of(dy), dy.defined() ? moves[kDownBias] : Tensor());
    for (const Range units : unit_blocks(in, rows.size)) {
      const Tensors pre = preactivations(in, rows.of(in[kX]), units);
      const Tensor down = transposed(units.of(in[kDown], 1));
      if (!dy.defined()) {
        value.add(activate(pre)[0], down, units.last);
        continue;
      }
      const Jvp hidden = jvp(activate, pre, preactivation_tangents(in, moves, rows, units));
      value.add(hidden.values[0], down, units.last);
      if (moves[kDown].defined())
        change.add(hidden.values[0], transposed(units.of(moves[kDown], 1)), false);
      change.add(hidden.tangents[0], down, units.last);
    }
  }
}

// All rows go at once, so that each block of a weight's gradient is complete and rounded once.
void backward(const Function& activate, const Tensors& in, const Tensor& grad, const Tensors& out) {
  const Aside aside;
  const Tensor& x = in[kX];
  const auto sum_rows = [](const Tensor& target, const Tensor& rows) {
    if (target.defined()) assign(target, sum_to(rows, target.shape(), target.dtype()));
  };
  sum_rows(out[kDownBias], grad);
  Total dx(out[kX]);
  for (const Range units : unit_blocks(in, x.size(0))) {
    const Tensors pre = preactivations(in, x, units);
    if (out[kDown].defined())
      gemm_into(units.of(out[kDown], 1), transposed(grad), activate(pre)[0]);
    const Tensors pulls =
        vjp(activate, pre, {gemm(grad, units.of(in[kDown], 1), compute_type(x.dtype()))});
    for (std::size_t k = 0; k < pulls.size(); ++k) {
      const std::size_t i = kHidden + 2 * k;
      dx.add(pulls[k], units.of(in[i]), units.last && k + 1 == pulls.size());
      if (out[i].defined()) gemm_into(units.of(out[i]), transposed(pulls[k]), x);
      sum_rows(units.of(out[i + 1]), pulls[k]);
    }
  }
}

// Checks a layer that takes `inputs`, and gives its number of outputs.
std::int64_t require_layer(const Tensor& w, std::int64_t inputs, std::string_view argument,
                           Site site = EAVES_CALLER) {
  require_floating(w, argument, site);
  require(w.rank() == 2 && w.size(1) == inputs, argument, "shape [out, " + text(inputs) + "]",
          w.shape(), site);
  return w.size(0);
}

Tensor checked_bias(const Tensor& bias, std::int64_t size, std::string_view argument,
                    Site site = EAVES_CALLER) {
  if (!bias.defined()) return 0.0;
  require_floating(bias, argument, site);
  require_shape(bias, size, argument, "the layer's outputs", site);
  return bias;
}

}  // namespace

Tensor feed_forward(const Tensors& in, const Function& activate, Site site) {
  std::vector<Input> inputs = as_inputs(in);
  for (Input& input : inputs) input.name = "weights";
  Launch launch(site, inputs);
  const std::int64_t rows = in[kX].size(0);
  const std::int64_t outputs = in[kDown].size(0);
  if (!launch.traced()) {
    Tensor y = launch.exact_output(0, {rows, outputs}, contiguous_order(2), in[kX].dtype());
    if (Launch::computes()) forward(activate, in, {}, y, {});
    return y;
  }
  const auto along = [=](const Tensors& plain, const Tensors& moves, bool values) {
    const auto fresh = [&] {
      return Tensor::empty({rows, outputs}, plain[kX].dtype(), plain[kX].device());
    };
    Jvp both = {{values ? fresh() : Tensor()}, {fresh()}};
    forward(activate, plain, moves, both.values[0], both.tangents[0]);
    return both;
  };
  const auto back = [=](const Tensors& plain, const Tensors& grads, unsigned wanted) {
    Tensors out(plain.size());
    for (int i = 0; i < std::ssize(plain); ++i) {
      if (has(wanted, i))
        out[i] = Tensor::empty(plain[i].shape(), plain[i].dtype(), plain[i].device());
    }
    backward(activate, plain, grads[0], out);
    return out;
  };
  return launch.trace(
      [&](const Tensors& plain) { return Tensors{feed_forward(plain, activate, site)}; },
      {along, back})[0];
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor rows = as_rows(x);
  checked_bias(bias, require_layer(weight, x.size(-1), "weight"), "bias");
  return like_rows_of(x, gemm(rows, transposed(weight), x.dtype(), bias));
}
EAVES_OP(linear);

Tensor swiglu_ffn(const Tensor& x, const Tensor& w_gate, const Tensor& w_up, const Tensor& w_down) {
  const Tensor rows = as_rows(x);
  require_layer(w_down, require_layer(w_gate, x.size(-1), "w_gate"), "w_down");
  require_floating(w_up, "w_up");
  require_shape(w_up, w_gate.shape(), "w_up", "w_gate's");
  const auto activate = [](const Tensors& pre) { return Tensors{swiglu(pre[0], pre[1])}; };
  return like_rows_of(
      x, feed_forward({rows, w_down, 0.0, w_gate, 0.0, w_up, 0.0}, activate, "swiglu_ffn"));
}
EAVES_OP(swiglu_ffn);

Tensor gelu_ffn(const Tensor& x, const Tensor& w1, const Tensor& b1, const Tensor& w2,
                const Tensor& b2) {
  const Tensor rows = as_rows(x);
  const std::int64_t units = require_layer(w1, x.size(-1), "w1");
  const std::int64_t outputs = require_layer(w2, units, "w2");
  const Tensors in = {rows, w2, checked_bias(b2, outputs, "b2"), w1, checked_bias(b1, units, "b1")};
  const auto activate = [](const Tensors& pre) { return Tensors{gelu(pre[0], {"tanh"})}; };
  return like_rows_of(x, feed_forward(in, activate, "gelu_ffn"));
}
EAVES_OP(gelu_ffn);

}  // namespace eaves
