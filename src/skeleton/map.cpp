#include "skeleton/map.h"

#include <algorithm>

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/map_batch.h"
#include "skeleton/map_dense.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

// What a call's inputs and options come to.
struct Resolved {
  Dims shape;
  Dims result_shape;
  DType dtype;
  DType compute;
  bool contiguous;
};

Resolved resolve(const Launch& launch, const MapCall& call, Inputs inputs,
                 const MapOptions& options) {
  Promotion promotion;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i]->dtype() == DType::uint64 && !options.compute) {
      fail(Error::Kind::type, call.site, launch.name_of(i), "a dtype that int64 holds", "uint64");
    }
    promotion.add(*inputs[i]);
  }
  DType dtype = promotion.result();
  if (!call.integers && !is_floating(dtype)) dtype = DType::float32;
  dtype = options.dtype.value_or(dtype);
  const Dims shape = options.out != nullptr ? options.out->shape() : launch.broadcast_shape();
  return {shape, options.sum_to.value_or(shape), dtype,
          options.compute.value_or(compute_type(dtype)), options.contiguous || options.sum_to};
}

// Outputs smaller than `shape` are summed, all over the same axes. Undefined ones are skipped.
void execute(const Launch& launch, KernelSlot* kernel, const void* functor,
             const Resolved& resolved, Inputs inputs, std::span<const Tensor> outputs) {
  if (!Launch::computes()) return;
  const Dims& shape = resolved.shape;
  Plan plan;
  plan.compute = resolved.compute;
  plan.fold = Fold::sum;
  plan.divisor = 1;
  Axes folded = 0;
  for (int k = 0; k < std::ssize(outputs); ++k) {
    const Axes repeated = outputs[k].defined() ? repeated_axes(outputs[k].shape(), shape) : 0;
    if (repeated != 0) plan.summed |= 1U << k, folded = repeated;
  }
  if (std::ranges::find(shape, 0) != shape.end()) {
    for (int k = 0; k < std::ssize(outputs); ++k) {
      if (has(plan.summed, k)) assign(outputs[k], 0);
    }
    return;
  }
  lay_out_fold(plan, shape, inputs, outputs, launch.order(shape, outputs), folded);
  launch.run(kernel, plan, functor);
}

Dims result_order(const Launch& launch, const Resolved& resolved) {
  return resolved.contiguous ? contiguous_order(resolved.result_shape.size())
                             : launch.order(resolved.shape);
}

// The derivatives of one call.
class Derivatives {
 public:
  Derivatives(const MapCall& call, const Resolved& resolved)
      : call_(call), functor_(call.functor.copy()), resolved_(resolved) {}

  Jvp jvp(const Tensors& inputs, const Tensors& tangents, bool values) const {
    Tensors operands = inputs;
    unsigned live = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      operands.push_back(tangents[i].defined() ? tangents[i] : Tensor(0));
      if (tangents[i].defined()) live |= 1U << i;
    }
    const std::vector<Input> originals = as_inputs(inputs);
    Launch launch(call_.site, originals);
    const Dims order = result_order(launch, resolved_);
    Tensors outputs(2);
    for (int k = values ? 0 : 1; k < 2; ++k) {
      outputs[k] = launch.output(k, resolved_.result_shape, order, resolved_.dtype);
    }
    run(launch, call_.jvp, live, operands, outputs);
    return {{outputs[0]}, {outputs[1]}};
  }

  Tensors vjp(const Tensors& inputs, const Tensor& grad, unsigned wanted) const {
    const int count = static_cast<int>(inputs.size());
    Tensors operands = {grad};
    operands.insert(operands.end(), inputs.begin(), inputs.end());
    Tensors gradients(count);

    math::Probe probes[kMaxOutputs];
    call_.backward.probe(call_.with_live(functor_.data(), wanted).data(), probes);
    for (int i = 0; i < count; ++i) {
      if (!has(wanted, i) || !probes[i].is_input || probes[i].reads != 1) continue;
      gradients[i] = sum_to(grad.expand(resolved_.shape), inputs[i].shape(), inputs[i].dtype());
      wanted &= ~(1U << i);
    }

    // One launch serves the full-sized inputs and all that are broadcast in the same way.
    const std::vector<Input> originals = as_inputs(operands);
    Launch launch(call_.site, originals);
    while (wanted != 0) {
      Tensors outputs(count);
      unsigned live = 0;
      Axes folded = 0;
      for (int i = 0; i < count; ++i) {
        const Axes repeated = repeated_axes(inputs[i].shape(), resolved_.shape);
        if (!has(wanted, i) || (repeated != 0 && folded != 0 && repeated != folded)) continue;
        folded |= repeated;
        live |= 1U << i;
        gradients[i] = outputs[i] = empty_like(inputs[i], inputs[i].dtype(), launch.device());
      }
      run(launch, call_.backward, live, operands, outputs);
      wanted &= ~live;
    }
    return gradients;
  }

 private:
  // Operands that the wanted outputs do not depend on are not read.
  void run(const Launch& launch, const MapProgram& program, unsigned live, Tensors operands,
           const Tensors& outputs) const {
    const FunctorCopy functor = call_.with_live(functor_.data(), live);
    math::Probe probes[kMaxOutputs];
    program.probe(functor.data(), probes);
    unsigned reads = 0;
    for (std::size_t k = 0; k < outputs.size(); ++k)
      reads |= outputs[k].defined() ? probes[k].reads : 0;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (!has(reads, i)) operands[i] = 0;
    }
    execute(launch, program.kernel, functor.data(), resolved_, as_inputs(operands), outputs);
  }

  MapCall call_;
  FunctorCopy functor_;
  Resolved resolved_;
};

Rules rules_for(const MapCall& call, const Resolved& resolved) {
  if (call.with_live == nullptr) return {};
  const Derivatives derivatives(call, resolved);
  return {[=](const Tensors& inputs, const Tensors& tangents, bool values) {
            return derivatives.jvp(inputs, tangents, values);
          },
          [=](const Tensors& inputs, const Tensors& grads, unsigned wanted) {
            return derivatives.vjp(inputs, grads[0], wanted);
          }};
}

// Apart from run_map, so that a dense map does not pay for this one's large frame.
[[gnu::noinline]] void run_any_map(const MapCall& call, Inputs inputs, const MapOptions& options,
                                   std::span<Tensor> results) {
  Launch launch(call.site, inputs);
  launch.store_float8();
  const Resolved resolved = resolve(launch, call, inputs, options);
  if (launch.traced()) {
    const auto forward = [&](const Tensors& constants) {
      Tensors values(results.size());
      run_map(call, as_inputs(constants), options, values);
      return values;
    };
    std::ranges::copy(launch.trace(forward, rules_for(call, resolved)), results.begin());
    return;
  }
  if (options.out != nullptr) {
    results[0] = *options.out;
    launch.move_to(options.out->device());
  } else {
    const Dims order = result_order(launch, resolved);
    for (int k = 0; k < std::ssize(results); ++k) {
      results[k] = launch.output(k, resolved.result_shape, order, resolved.dtype, !options.sum_to);
    }
  }
  execute(launch, call.forward.kernel, call.functor.data, resolved, inputs, results);
}

}  // namespace

void run_map(const MapCall& call, Inputs inputs, const MapOptions& options,
             std::span<Tensor> results) {
  if (const Transform* item = thread_state().transform; item != nullptr && item->batch != nullptr) {
    const Tensor* out = item->outs.empty() ? nullptr : item->outs.data();
    if (results.size() == 1 && item->batch->add(call, inputs, options, out, results[0])) return;
  }
  const bool is_plain = results.size() == 1 && !options.dtype && !options.compute &&
                        !options.sum_to && options.out == nullptr;
  if (!is_plain || !run_dense_map(call, inputs, results[0]))
    run_any_map(call, inputs, options, results);
}

}  // namespace eaves
