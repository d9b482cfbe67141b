#include "skeleton/random.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

// Runs a kernel in logical order, by way of copies where an operand lies otherwise.
template <class Job>
void execute(const Launch& launch, const Job& job, DType compute, const Tensor& input,
             const Tensors& results) {
  const Dims& shape = results[0].shape();
  if (!Launch::computes() || results[0].numel() == 0) return;
  const Aside aside;
  const bool is_ready = !input.defined() || compact(input).numel() == 1 ||
                        (input.shape() == shape && input.is_contiguous());
  const Tensor source = is_ready ? input : arranged(input.expand(shape));
  const Input inputs[] = {source};
  Tensors outputs = results;
  for (Tensor& y : outputs) {
    if (!y.is_contiguous()) y = Tensor::empty(shape, y.dtype(), y.device());
  }
  Plan plan;
  plan.compute = compute;
  lay_out(plan, shape, {inputs, source.defined() ? 1U : 0U}, outputs,
          contiguous_order(shape.size()), {}, {});
  launch.run(plan, job);
  for (std::size_t k = 0; k < results.size(); ++k) {
    if (!results[k].is_contiguous()) copy_into(results[k], outputs[k], launch.site());
  }
}

}  // namespace

Tensor draw(const Tensor& like, const RandomKernel& job, DType compute, const Tensor& input,
            Site site) {
  if (input.rank() > 0 || input.device().kind != Device::cpu) {
    require(input.device() == like.device(), "p", "a tensor on " + text(like.device()),
            input.device(), site);
  }
  const Input inputs[] = {{input, "p"}};
  Launch launch(site, {inputs, input.defined() ? 1U : 0U});
  launch.move_to(like.device());
  Tensor result = launch.exact_output(0, like.shape(), memory_order(like), like.dtype(), 0);
  execute(launch, job, compute, input, {result});
  return result;
}

Tensor draw_bits(const Tensor& like, const RandomKernel& job, Site site) {
  Launch launch(site, {});
  launch.move_to(like.device());
  const Dims shape = (like.numel() + 7) / 8;
  Tensor bits = launch.exact_output(0, shape, 0, DType::uint8);
  if (!bits.is_contiguous()) bits = Tensor::empty(shape, DType::uint8, like.device());
  if (!Launch::computes() || bits.numel() == 0) return bits;
  Plan plan;
  lay_out(plan, shape, {}, {&bits, 1}, 0, {}, {});
  plan.shape[0] = like.numel();
  launch.run(plan, job);
  return bits;
}

Tensors drop(const Tensor& x, const RandomKernel& job, bool with_mask, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) { return drop(in[0], job, with_mask, site); };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      Jvp both = {values ? forward(in) : Tensors(), drop(tangents[0], job, false, site)};
      both.tangents.resize(with_mask ? 2 : 1);
      return both;
    };
    const auto vjp = [=](const Tensors&, const Tensors& grads, unsigned) {
      return drop(grads[0], job, false, site);
    };
    return launch.trace(forward, {jvp, vjp});
  }
  const Dims order = memory_order(x);
  Tensors results = {launch.exact_output(0, x.shape(), order, x.dtype(), 0)};
  if (with_mask) results.push_back(launch.exact_output(1, x.shape(), order, DType::boolean));
  execute(launch, job, compute_type(x.dtype()), x, results);
  return results;
}

Tensor mask_by_bits(const Tensor& x, const Tensor& bits, double scale, Site site) {
  const Input inputs[] = {x, bits};
  Launch launch(site, inputs);
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) { return mask_by_bits(in[0], in[1], scale, site); },
        [=](const Tensors& in, const Tensor& grad, unsigned) {
          return Tensors{mask_by_bits(grad, in[1], scale, site)};
        });
  }
  Tensor result = launch.exact_output(0, x.shape(), memory_order(x), x.dtype(), 0);
  const Aside aside;
  const Tensor dense = bits.is_contiguous() ? bits : arranged(bits);
  execute(launch, BitMaskKernel{dense.data<std::uint8_t>(), scale}, compute_type(x.dtype()), x,
          {result});
  return result;
}

}  // namespace eaves
