#include "skeleton/row.h"

#include <algorithm>
#include <bit>

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/fused_row.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

// What row() and fused_row() each ask for.
struct Request {
  std::int64_t dim;
  bool contiguous;
  bool any_dtype;  // Of the inputs.
  int graded;
  FusedOptions results;
};

// What a call's inputs and options come to.
struct Resolved {
  Dims shape;
  Dims order;
  int axis;
  Axes shared;  // The other axes along which no parameter varies.
  DType dtype;
};

Resolved resolve(const Launch& launch, const RowCall& call, Inputs inputs, const Request& request) {
  Resolved resolved;
  resolved.shape = launch.broadcast_shape();
  const int rank = resolved.shape.size();
  resolved.order = request.contiguous ? contiguous_order(rank) : launch.order(resolved.shape);
  resolved.axis = axis(request.dim, rank, call.site);
  resolved.shared = ((1U << rank) - 1) & ~(1U << resolved.axis);
  resolved.dtype = inputs[0]->dtype();
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Tensor& x = *inputs[i];
    if (!is_floating(x.dtype()) && !request.any_dtype) {
      require_floating(x, launch.name_of(i), call.site);
    }
    if (i >= call.activations) resolved.shared &= repeated_axes(x.shape(), resolved.shape);
  }
  return resolved;
}

std::int64_t shared_rows(const Resolved& resolved) {
  return reduced_count(Tensor(nullptr, DType::boolean, resolved.shape), resolved.shared);
}

// How many rows have one partial sum. It depends on the shape alone, so that the bits do not depend
// on the threads. A GPU needs about 2^20 sums to be busy, and adds each in float32. The CPU has at
// most 512 chunks, each with enough rows to keep the sums small, and fewer where many groups of
// rows already keep its threads busy.
std::int64_t chunk_rows(const Resolved& resolved, Device device) {
  const std::int64_t rows = shared_rows(resolved);
  const std::int64_t elements = Tensor(nullptr, DType::boolean, resolved.shape).numel();
  if (device.kind != Device::cpu) return std::clamp<std::int64_t>(elements >> 20, 8, 128);
  const std::int64_t length = resolved.shape.empty() ? 1 : resolved.shape[resolved.axis];
  const std::int64_t fewest = std::max<std::int64_t>(32, 32768 / std::max<std::int64_t>(length, 1));
  const std::int64_t groups =
      std::max<std::int64_t>(elements / std::max<std::int64_t>(rows * length, 1), 1);
  const std::int64_t chunks = std::max(std::min({rows / fewest, 128 / groups, std::int64_t{16}}),
                                       std::clamp<std::int64_t>(rows / (8 * fewest), 1, 512));
  return std::max<std::int64_t>((rows + 32 * chunks - 1) / (32 * chunks), 1) * 32;
}

// `partials` is the set of outputs that are Partials.
void execute(const Launch& launch, KernelSlot* kernel, const void* functor,
             const Resolved& resolved, Inputs inputs, std::span<const Tensor> outputs,
             unsigned partials = 0) {
  const Dims& shape = resolved.shape;
  if (!Launch::computes() || std::ranges::find(shape, 0) != shape.end()) return;
  Dims folded;
  Dims outer;
  for (const std::int64_t i : launch.order(shape)) {
    if (i != resolved.axis)
      (has(resolved.shared, static_cast<int>(i)) ? folded : outer).push_back(i);
  }
  Plan plan;
  plan.compute = compute_type(resolved.dtype);
  plan.summed = partials;
  lay_out(plan, shape, inputs, outputs, shape.empty() ? Dims() : Dims(resolved.axis), folded, outer,
          true);
  if (partials != 0) {
    plan.chunk_rows = chunk_rows(resolved, launch.device());
    const Tensor& first_chunk = outputs[std::countr_zero(partials)];
    plan.chunk_stride = first_chunk.numel() * size_of(first_chunk.dtype());
  }
  launch.run(kernel, plan, functor);
}

Tensor result(Launch& launch, const RowCall& call, const Resolved& resolved,
              const FusedOptions& results, int k) {
  const int place = std::popcount(results.wanted & ((1U << k) - 1));
  if (!has(call.numbers, k)) {
    const DType dtype = results.dtypes[k].value_or(resolved.dtype);
    return launch.output(place, resolved.shape, resolved.order, dtype);
  }
  Tensor numbers = launch.output(place, reduced_shape(resolved.shape, 1U << resolved.axis),
                                 resolved.order, compute_type(resolved.dtype), false);
  if (!resolved.shape.empty() && resolved.shape[resolved.axis] == 0) assign(numbers, math::kNan);
  return numbers;
}

// Room for a parameter's gradient from each chunk of rows.
class Partials {
 public:
  Partials(const Resolved& resolved, Device device)
      : shape_(reduced_shape(resolved.shape, resolved.shared)) {
    const std::int64_t rows = chunk_rows(resolved, device);
    const Tensor one(nullptr, DType::boolean, shape_);
    const DType dtype = compute_type(resolved.dtype);
    all_ = Tensor::empty({ceil_div(shared_rows(resolved), rows), one.numel()}, dtype, device);
  }

  Tensor first_chunk() const { return {all_.data(), all_.dtype(), shape_, all_.device()}; }

  Tensor gradient_of(const Tensor& parameter) const {
    const bool complete = repeated_axes(parameter.shape(), shape_) == 0;
    const Tensor total = sum_to(all_, all_.size(1), complete ? parameter.dtype() : all_.dtype());
    return sum_to(total.view(shape_), parameter.shape(), parameter.dtype());
  }

 private:
  Dims shape_;
  Tensor all_;
};

// The derivatives of one call.
class Derivatives {
 public:
  Derivatives(const RowCall& call, const Resolved& resolved, const Request& request)
      : call_(call),
        functor_(call.functor.copy()),
        resolved_(resolved),
        results_(request.results),
        graded_(request.graded) {}

  Jvp jvp(const Tensors& inputs, const Tensors& tangents, bool values) const {
    const int count = static_cast<int>(inputs.size());
    const int own = call_.activations;
    bool common = call_.jvp != nullptr;
    for (int i = 0; i < count; ++i) common = common && tangents[i].defined() == (i < own);
    Tensors operands;
    const auto add = [&](int first, int last, bool with_tangents) {
      operands.insert(operands.end(), inputs.begin() + first, inputs.begin() + last);
      for (int i = first; with_tangents && i < last; ++i) {
        operands.push_back(value_or(tangents[i], zero_rows(inputs[i])));
      }
    };
    add(0, own, true);
    add(own, count, !common);

    const std::vector<Input> all = as_inputs(operands);
    Launch launch(call_.site, all);
    Jvp both;
    Tensors outputs(2 * static_cast<std::size_t>(call_.outputs));
    for (int k = 0; k < call_.outputs; ++k) {
      if (!has(results_.wanted, k)) continue;
      if (values) outputs[k] = result(launch, call_, resolved_, results_, k);
      outputs[call_.outputs + k] = result(launch, call_, resolved_, results_, k);
      both.values.push_back(outputs[k]);
      both.tangents.push_back(outputs[call_.outputs + k]);
    }
    execute(launch, common ? call_.jvp : call_.jvp_all, functor_.data(), resolved_, all, outputs);
    return both;
  }

  Tensors vjp(const Tensors& inputs, const Tensors& grads, unsigned wanted) const {
    if (std::any_of(grads.begin() + graded_, grads.end(), std::mem_fn(&Tensor::defined))) {
      fail_derivative(call_.site, graded_ == 1 ? "only its first result has a backward"
                                               : "its statistics have no backward");
    }
    Tensors operands;
    for (int k = 0; k < graded_; ++k) operands.push_back(value_or(grads[k], zero_rows(inputs[0])));
    operands.insert(operands.end(), inputs.begin(), inputs.end());
    const bool twins =
        results_.twins && (wanted & 3U) == 3U && inputs[0].dtype() == inputs[1].dtype();
    if (twins) wanted &= ~2U;
    const std::vector<Input> all = as_inputs(operands);
    Launch launch(call_.site, all);

    const int count = static_cast<int>(inputs.size());
    const Device device = launch.device();
    std::vector<std::optional<Partials>> partials(count);
    Tensors outputs(count);
    for (int i = 0; i < count; ++i) {
      if (!has(wanted, i)) continue;
      if (i >= call_.activations) {
        outputs[i] = partials[i].emplace(resolved_, device).first_chunk();
      } else if (inputs[i].shape() == resolved_.shape) {
        outputs[i] = empty_like(inputs[i], inputs[i].dtype(), device);
      } else {
        outputs[i] = Tensor::empty(resolved_.shape, compute_type(resolved_.dtype), device);
      }
    }
    const unsigned summed = wanted >> call_.activations << call_.activations;
    execute(launch, call_.backward, functor_.data(), resolved_, all, outputs, summed);
    for (int i = 0; i < count; ++i) {
      if (!has(wanted, i)) continue;
      outputs[i] = partials[i] ? partials[i]->gradient_of(inputs[i])
                               : sum_to(outputs[i], inputs[i].shape(), inputs[i].dtype());
    }
    if (twins) outputs[1] = outputs[0];
    return outputs;
  }

 private:
  RowCall call_;
  FunctorCopy functor_;
  Resolved resolved_;
  FusedOptions results_;
  int graded_;
};

void run(const RowCall& call, Inputs inputs, const Request& request, std::span<Tensor> results) {
  Launch launch(call.site, inputs);
  launch.store_float8();
  const Resolved resolved = resolve(launch, call, inputs, request);
  if (launch.traced()) {
    const auto forward = [&](const Tensors& constants) {
      Tensors values(results.size());
      run(call, as_inputs(constants), request, values);
      return values;
    };
    Rules rules;
    if (call.backward != nullptr) {
      const Derivatives derivatives(call, resolved, request);
      rules = {std::bind_front(&Derivatives::jvp, derivatives),
               std::bind_front(&Derivatives::vjp, derivatives)};
    }
    std::ranges::copy(launch.trace(forward, rules), results.begin());
    return;
  }
  Tensor outputs[kMaxOutputs];
  auto next = results.begin();
  for (int k = 0; k < call.outputs; ++k) {
    if (!has(request.results.wanted, k)) continue;
    *next++ = outputs[k] = result(launch, call, resolved, request.results, k);
  }
  execute(launch, call.forward, call.functor.data, resolved, inputs,
          std::span(outputs, call.outputs));
}

}  // namespace

void run_row(const RowCall& call, std::int64_t dim, Inputs inputs, const RowOptions& options,
             std::span<Tensor> results) {
  run(call, inputs, {dim, options.contiguous, false, 1, {(1U << results.size()) - 1}}, results);
}

Tensors run_fused_row(const RowCall& call, int graded, Inputs inputs, const FusedOptions& options) {
  Tensors results(std::popcount(options.wanted & ((1U << call.outputs) - 1)));
  run(call, inputs, {-1, true, true, graded, options}, results);
  return results;
}

Tensor zero_rows(const Tensor& x) {
  static constexpr std::int64_t kZero = 0;
  return {&kZero, x.dtype(), {}};
}

}  // namespace eaves
