#include "skeleton/attention.h"

#include <algorithm>

#include "core/layout.h"
#include "core/memory.h"
#include "core/promotion.h"
#include "math/number.h"
#include "skeleton/attention_steps.h"
#include "skeleton/basic.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using Job = AttentionKernel;

// Results lie as `x` does, if its channels are innermost.
Dims order_like(const Tensor& x) {
  const Dims order = memory_order(x);
  return order[0] == x.rank() - 1 ? order : contiguous_order(x.rank());
}

Tensor fresh(const Tensor& like, std::int64_t channels, DType dtype) {
  const Dims shape = with_item(like.shape(), like.rank() - 1, channels);
  return allocate(shape, dense_strides(shape, order_like(like)), dtype, like.device());
}

// Splits the heads into [key heads, those that share each]. A mask may have one head, or none.
Tensors grouped(Tensors tensors, std::int64_t key_heads) {
  for (Tensor& x : tensors) {
    if (x.rank() < 3) continue;
    const int axis = x.rank() - 3;
    const std::int64_t outer = std::min(x.size(axis), key_heads);
    x = x.view(inserted(with_item(x.shape(), axis, x.size(axis) / outer), axis, outer));
  }
  return tensors;
}

// Operands stand as AttentionKernel has them.
void execute(const Launch& launch, Job::Direction direction, const Attention& how, Tensors in,
             Tensors out) {
  if (!Launch::computes()) return;
  const Tensor q = in[0];
  const Job job = {direction, how.scale, how.causal, in[1].size(-2), in[2].size(-1)};
  if (job.keys == 0 || reduced_count(q, ~(1U << (q.rank() - 1))) == 0) {
    for (std::size_t k = 0; k < out.size(); ++k) {
      const bool is_lse = k == 1 && direction != Job::backward;
      if (out[k].defined()) assign(out[k], is_lse ? -math::kInfinity : 0);
    }
    return;
  }
  out = grouped(out, in[1].size(-3));
  in = grouped(in, in[1].size(-3));
  if (!has_kernel(typeid(Job), launch.device().kind)) {
    return attend_in_steps(job, compute_type(how.dtype), in, out);
  }
  Plan plan;
  lay_out_batch(plan, batch_shape(in[0], 3), in, out, 3, 3);
  for (int i = 0; i < 3; ++i) plan.shape[i] = in[0].size(-1 - i);
  plan.compute = compute_type(how.dtype);
  launch.run(plan, job);
}

// Inputs are q, k, v and maybe the mask.
struct Attender {
  Attention how;
  Site site;

  static Tensors with_mask(Tensors in, const Tensors& more = {}) {
    in.resize(4);
    in.insert(in.end(), more.begin(), more.end());
    return in;
  }

  Tensors results(const Tensors& in) const {
    Tensors out = {fresh(in[0], in[2].size(-1), how.dtype)};
    if (how.stats) out.push_back(fresh(in[0], 1, compute_type(how.dtype)));
    return out;
  }

  Jvp jvp(const Tensors& in, const Tensors& moves, bool values) const {
    Jvp both = {values ? results(in) : Tensors(1), results(in)};
    Tensors out(4);
    std::ranges::copy(both.values, out.begin());
    std::ranges::copy(both.tangents, out.begin() + 2);
    execute(Launch(site, as_inputs(in)), Job::jvp, how, with_mask(in, with_mask(moves)), out);
    return both;
  }

  Tensors vjp(const Tensors& in, const Tensors& grads, unsigned wanted) const {
    const Tensor& q = in[0];
    Tensors out(4);
    for (int i = 0; i < 3; ++i) {
      if (has(wanted, i)) out[i] = fresh(in[i], in[i].size(-1), in[i].dtype());
    }
    if (has(wanted, 3)) {
      out[3] = Tensor::empty(with_item(q.shape(), q.rank() - 1, in[1].size(-2)),
                             compute_type(how.dtype), q.device());
      if (how.causal) assign(out[3], 0);
    }
    const Tensors seeds = {
        grads[0].defined()
            ? grads[0]
            : filled(0, with_item(q.shape(), q.rank() - 1, in[2].size(-1)), how.dtype, q.device()),
        how.stats ? grads[1] : Tensor()};
    execute(Launch(site, as_inputs(in)), Job::backward, how, with_mask(in, seeds), out);
    if (has(wanted, 3)) out[3] = sum_to(out[3], in[3].shape(), in[3].dtype());
    out.resize(in.size());
    return out;
  }

  Tensors operator()(const Tensors& in) const {
    const std::vector<Input> inputs = as_inputs(in);
    Launch launch(site, inputs);
    if (launch.traced()) {
      return launch.trace(
          *this, {std::bind_front(&Attender::jvp, *this), std::bind_front(&Attender::vjp, *this)});
    }
    const auto output = [&](int index, std::int64_t channels, DType dtype) {
      const Dims shape = with_item(in[0].shape(), in[0].rank() - 1, channels);
      return launch.output(index, shape, order_like(in[0]), dtype, false);
    };
    Tensors out = {output(0, in[2].size(-1), how.dtype),
                   how.stats ? output(1, 1, compute_type(how.dtype)) : Tensor()};
    execute(launch, Job::forward, how, with_mask(in), out);
    out.resize(how.stats ? 2 : 1);
    return out;
  }
};

}  // namespace

Tensors attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
               const Attention& how, Site site) {
  return Attender{how, site}(mask.defined() ? Tensors{q, k, v, mask} : Tensors{q, k, v});
}

}  // namespace eaves
