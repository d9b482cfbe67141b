// Low-rank adapters. The tokens of each adapter are multiplied together, so that its weights are
// read once and those of an unused adapter never.
#include "core/overlap.h"
#include "eaves/ops/algebra.h"
#include "ops/operator.h"
#include "skeleton/gemm.h"
#include "skeleton/host.h"

namespace eaves {
namespace {

constexpr Site kSite = "add_lora";

enum Argument { kY, kX, kA, kB, kIndex };

// Some tokens that have one adapter.
struct Group {
  std::int64_t adapter;
  std::int64_t first;
  std::int64_t count;
  Tensor tokens;  // [count, 1]; left out if they follow each other.

  Tensor take(const Tensor& rows) const {
    return tokens.defined() ? gather_along(rows, tokens, {0}, {}, kSite)
                            : rows.narrow(0, first, count);
  }

  void put(const Tensor& rows, const Tensor& values) const {
    if (tokens.defined()) return scatter_into(rows, tokens, values, {0}, kSite);
    if (!same_view(take(rows), values)) copy_into(take(rows), values, kSite);
  }
};

// Groups of at most `most` tokens. It checks the indices.
std::vector<Group> group_tokens(const Tensor& index, std::int64_t adapters, std::int64_t most) {
  if (!Launch::computes() || index.numel() == 0) return {};
  const std::vector<std::int64_t> chosen = read_integers(index, kSite);
  const std::int64_t lowest = index.dtype() == DType::uint64 ? 0 : -1;
  std::vector<std::int64_t> order;
  for (std::int64_t token = 0; token < index.numel(); ++token) {
    if (chosen[token] < lowest || chosen[token] >= adapters) {
      fail(Error::Kind::index, kSite, "index", "values from -1 to " + text(adapters - 1),
           text(chosen[token]));
    }
    if (chosen[token] >= 0) order.push_back(token);
  }
  std::ranges::sort(order, {}, [&](std::int64_t token) { return std::pair(chosen[token], token); });
  const std::int64_t used = std::ssize(order);
  const Tensor tokens = Tensor::empty({used, 1}, DType::int64, index.device());
  if (used > 0) copy_into(tokens, Tensor(order.data(), tokens.shape()), kSite);
  std::vector<Group> groups;
  for (std::int64_t start = 0; start < used; start += groups.back().count) {
    const std::int64_t adapter = chosen[order[start]];
    std::int64_t count = 1;
    while (count < most && start + count < used && chosen[order[start + count]] == adapter) ++count;
    const bool is_one_run = order[start + count - 1] - order[start] == count - 1;
    groups.push_back(
        {adapter, order[start], count, is_one_run ? Tensor() : tokens.narrow(0, start, count)});
  }
  return groups;
}

struct Lora {
  std::int64_t layer;
  double scale;
  std::int64_t offset;

  Tensor matrix(const Tensor& weights, const Group& group) const {
    return weights.narrow(0, group.adapter, 1)
        .narrow(1, layer, 1)
        .view({weights.size(2), weights.size(3)});
  }

  Tensor scaled_product(const Tensor& a, const Tensor& b, DType wide) const {
    const Tensor product = gemm(a, b, wide, {}, kSite);
    return scale == 1 ? product : multiplied(product, scale, {}, kSite);
  }

  Tensor operator()(const Tensors& in) const {
    const std::vector<Input> inputs = as_inputs(in);
    Launch launch(kSite, inputs);
    if (launch.traced()) {
      return launch.trace(
          [*this](const Tensors& at) { return Tensors{(*this)(at)}; },
          {std::bind_front(&Lora::jvp, *this), std::bind_front(&Lora::vjp, *this)})[0];
    }
    const Tensor& y = in[kY];
    const std::int64_t widest = std::max({in[kX].size(1), in[kB].size(2), std::int64_t{1}});
    const std::int64_t most = std::max<std::int64_t>(working_set(y.device()) / widest, 64);
    const std::vector<Group> groups = group_tokens(in[kIndex], in[kA].size(0), most);
    Tensor result = launch.exact_output(0, y.shape(), memory_order(y), y.dtype(), kY);
    if (!same_view(result, y)) copy_into(result, y, kSite);
    const Tensor columns = result.narrow(1, offset, in[kB].size(2));
    for (const Group& group : groups) {
      const Tensor low = scaled_product(group.take(in[kX]), transposed(matrix(in[kA], group)),
                                        compute_type(y.dtype()));
      const Tensor sums = group.take(columns);
      gemm_into(sums, low, transposed(matrix(in[kB], group)), sums, kSite);
      group.put(columns, sums);
    }
    return result;
  }

  // The update is linear in each of its three factors.
  Jvp jvp(const Tensors& in, const Tensors& tangents, bool values) const {
    const Tensor& y = in[kY];
    Tensor sum = as_dtype(value_or(tangents[kY], filled_like(0, y)), compute_type(y.dtype()));
    for (const Argument k : {kX, kA, kB}) {
      if (!tangents[k].defined()) continue;
      Tensors moved = in;
      moved[kY] = sum;
      moved[k] = tangents[k];
      sum = (*this)(moved);
    }
    return {{values ? (*this)(in) : Tensor()}, {as_dtype(sum, y.dtype())}};
  }

  Tensors vjp(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    Tensors gradients(in.size());
    gradients[kY] = grads[0];
    for (const Argument k : {kX, kA, kB}) {
      if (has(wanted, k)) gradients[k] = zeros_like(in[k]);
    }
    if (wanted == 1U << kY) return gradients;
    const DType wide = compute_type(in[kY].dtype());
    const Tensor columns = grads[0].narrow(1, offset, in[kB].size(2));
    for (const Group& group : group_tokens(in[kIndex], in[kA].size(0), INT64_MAX)) {
      const Tensor grad = group.take(columns);
      const Tensor x = group.take(in[kX]);
      const Tensor a = matrix(in[kA], group);
      const Tensor low = scaled_product(grad, matrix(in[kB], group), wide);
      if (has(wanted, kX)) group.put(gradients[kX], gemm(low, a, x.dtype(), {}, kSite));
      if (has(wanted, kA)) gemm_into(matrix(gradients[kA], group), transposed(low), x, {}, kSite);
      if (has(wanted, kB)) {
        gemm_into(matrix(gradients[kB], group), transposed(grad),
                  scaled_product(x, transposed(a), wide), {}, kSite);
      }
    }
    return gradients;
  }
};

}  // namespace

Tensor add_lora(const Tensor& y, const Tensor& x, const Tensor& lora_a, const Tensor& lora_b,
                const Tensor& index, std::int64_t layer, double scale, std::int64_t offset) {
  require_floating(y, "y");
  require_floating(x, "x");
  require_floating(lora_a, "lora_a");
  require_floating(lora_b, "lora_b");
  require_integers(index, "index");
  require(y.rank() == 2, "y", "a matrix", y.shape());
  require(x.rank() == 2 && x.size(0) == y.size(0), "x", "a matrix with y's rows", x.shape());
  require_shape(index, y.size(0), "index", "y's first axis");
  require(lora_a.rank() == 4 && lora_a.size(3) == x.size(1), "lora_a",
          "four axes, the last of size " + text(x.size(1)), lora_a.shape());
  const std::int64_t width = lora_b.rank() == 4 ? lora_b.size(2) : y.size(1);
  require_shape(lora_b, {lora_a.size(0), lora_a.size(1), width, lora_a.size(2)}, "lora_b",
                "lora_a's adapters, layers and rank");
  require(width <= y.size(1), "lora_b", "at most " + text(y.size(1)) + " outputs", lora_b.shape());
  require(layer >= 0 && layer < lora_a.size(1), "layer",
          "one of the " + text(lora_a.size(1)) + " layers, from 0", layer);
  require(offset >= 0 && offset <= y.size(1) - width, "offset",
          "a column from 0 to " + text(y.size(1) - width), offset);
  return Lora{layer, scale, offset}({y, x, lora_a, lora_b, index});
}
EAVES_OP(add_lora);

}  // namespace eaves
