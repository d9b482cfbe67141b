#include <cmath>

#include "eaves/ops/algebra.h"
#include "ops/operator.h"
#include "skeleton/algebra_kernels.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

struct Biased {
  static constexpr bool kDifferentiable = false;
  double scale;
  EAVES_FN auto operator()(auto x, auto bias) const { return (x + bias) * scale; }
};

Tensor group_sums(const Tensor& grad, const Tensor& sizes, Site site = EAVES_CALLER) {
  const std::int64_t rows = grad.size(0);
  const auto require_within_rows = [&](const Tensor& counts) {
    if (const auto found = first_outside(counts, 0, rows, "group_sizes", site)) {
      fail(Error::Kind::value, site, "group_sizes",
           "sizes of 0 or more that add up to at most " + text(rows), text(*found));
    }
  };
  require_within_rows(sizes);
  const Tensor ends = scan(sizes, 0, DType::int64, false, site);
  require_within_rows(ends);
  const Tensor groups = run_owners(ends, rows, site);
  const Tensor zeros = filled(0, {sizes.size(0), grad.size(1)}, grad.dtype(), grad.device());
  return scatter_sum(zeros, unsqueezed(groups, 1), grad, {0}, true, site);
}

// The three parts of the last axis of `qkv`, and what each is multiplied by.
struct Heads {
  std::int64_t count;
  std::int64_t size;

  // As [batch, heads, tokens, size].
  Tensor part(const Tensor& qkv, int k) const {
    return qkv.narrow(2, k * count * size, count * size)
        .view({qkv.size(0), qkv.size(1), count, size})
        .permute({0, 2, 1, 3});
  }
  Tensor part_of_bias(const Tensor& bias, int k) const {
    return part(bias.view({1, 1, bias.size(0)}), k);
  }
  Biased step(int k) const { return {k == 0 ? 1 / std::sqrt(static_cast<double>(size)) : 1}; }
};

Tensors qkv_gradients(const Tensors& in, const Tensors& grads, unsigned wanted, Heads heads) {
  const Tensor& qkv = in[0];
  const DType compute = compute_type(qkv.dtype());
  Tensors gradients(2);
  for (int i = 0; i < 2; ++i) {
    if (has(wanted, i)) gradients[i] = Tensor::empty(in[i].shape(), in[i].dtype(), qkv.device());
  }
  for (int k = 0; k < 3; ++k) {
    const Tensor grad = value_or(grads[k], filled_like(0, heads.part(qkv, k)));
    if (has(wanted, 0)) {
      const Tensor out = heads.part(gradients[0], k);
      map(heads.step(k), {grad, Tensor(-0.0)}, {.compute = compute, .out = &out});
    }
    if (has(wanted, 1)) {
      const Tensor out = heads.part_of_bias(gradients[1], k);
      assign(out,
             map(heads.step(k), {grad, Tensor(-0.0)}, {.dtype = compute, .sum_to = out.shape()}));
    }
  }
  return gradients;
}

Tensors split_heads(const Tensor& qkv, const Tensor& bias, Heads heads) {
  const Input inputs[] = {qkv, bias};
  Launch launch("transform_bias_rescale_qkv", inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) { return split_heads(in[0], in[1], heads); };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      const auto change = [&](int k) { return value_or(tangents[k], filled_like(0, in[k])); };
      return Jvp{values ? forward(in) : Tensors(3), forward({change(0), change(1)})};
    };
    return launch.trace(forward,
                        {jvp, [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
                           return qkv_gradients(in, grads, wanted, heads);
                         }});
  }
  Tensors results;
  for (int k = 0; k < 3; ++k) {
    const Tensor part = heads.part(qkv, k);
    const Tensor own = heads.part_of_bias(bias, k);
    const Tensor out = launch.output(k, part.shape(), contiguous_order(4), qkv.dtype(), false);
    if (!try_split_heads(launch, out, part, own, heads.step(k).scale)) {
      map(heads.step(k), {part, own}, {.compute = compute_type(qkv.dtype()), .out = &out},
          launch.site());
    }
    results.push_back(out);
  }
  return results;
}

}  // namespace

Tensor bias_add_backward(const Tensor& grad, std::int64_t dim, const Tensor& group_sizes) {
  require_floating(grad, "grad");
  require(grad.rank() > 0, "grad", "at least one axis", grad.shape());
  const int channels = axis(dim, grad.rank());
  if (!group_sizes.defined()) {
    const Axes others = axes({}, grad.rank()) & ~(1U << channels);
    // Long runs are summed first, as they lie, which reads the memory in order.
    const Axes inner = others & ~((1U << channels) - 1);
    const bool has_runs =
        inner != others && grad.is_contiguous() && reduced_count(grad, inner) >= 64;
    const Tensor rest =
        has_runs ? reduce(grad, {Fold::sum, inner, true, compute_type(grad.dtype())}).values : grad;
    return reduce(rest, {Fold::sum, others, false, grad.dtype()}).values;
  }
  require(grad.rank() == 2, "grad", "a matrix, as there are groups", grad.shape());
  require(channels == 1, "dim", "the last axis, as there are groups", dim);
  require_integers(group_sizes, "group_sizes");
  require(group_sizes.rank() == 1, "group_sizes", "one axis", group_sizes.shape());
  require(group_sizes.device() == grad.device(), "group_sizes", "a tensor on grad's device",
          group_sizes.device());
  return group_sums(grad, group_sizes);
}
EAVES_OP(bias_add_backward);

Qkv transform_bias_rescale_qkv(const Tensor& qkv, const Tensor& bias, std::int64_t heads) {
  require_floating(qkv, "qkv");
  require_floating(bias, "bias");
  require(qkv.rank() == 3 && qkv.size(2) % 3 == 0, "qkv", "three axes, the last a multiple of 3",
          qkv.shape());
  require_shape(bias, qkv.size(2), "bias", "qkv's last axis");
  const std::int64_t width = qkv.size(2) / 3;
  require(heads > 0 && width % heads == 0, "heads", "a divisor of " + text(width), heads);
  const Tensors parts = split_heads(qkv, bias, {heads, width / heads});
  return {parts[0], parts[1], parts[2]};
}
EAVES_OP(transform_bias_rescale_qkv);

}  // namespace eaves
