#include "skeleton/launch.h"

#include <algorithm>
#include <utility>

#include "core/layout.h"
#include "core/memory.h"
#include "core/overlap.h"
#include "core/promotion.h"
#include "core/registry.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/run_kernel.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

// An operator may give its last launch's result another shape. Undefined if there is no such view.
Tensor viewed_as(const Tensor& out, const Dims& shape) {
  if (out.shape() == shape) return out;
  const bool fits = Tensor(nullptr, out.dtype(), shape).numel() == out.numel();
  return fits && view_strides(out, shape) ? out.view(shape) : Tensor();
}

}  // namespace

Aside::Aside(bool computes)
    : hidden_(replace_transform(nullptr)),
      allocator_(context().allocator),
      scope_(
          {&allocator_, context().stream, context().threads, context().shape_only && !computes}) {}

Aside::~Aside() { thread_state().transform = hidden_; }

Launch::Launch(Site site, Inputs inputs) : site_(site), inputs_(inputs) {
  // A single value on the CPU may join tensors on any device.
  const auto is_portable = [](const Tensor& x) {
    return x.rank() == 0 && x.device().kind == Device::cpu;
  };
  for (const Input& x : inputs) {
    if (is_portable(*x)) continue;
    device_ = x->device();
    break;
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Tensor& x = *inputs[i];
    if (!x.defined()) require_defined(x, name_of(i), site);
    if (is_storage(x.dtype()) && !inputs[i].any_dtype) fail_storage(x.dtype(), name_of(i), site);
    if (x.device() != device_ && !is_portable(x)) {
      fail(Error::Kind::value, site, name_of(i), "a tensor on " + text(device_), text(x.device()));
    }
    if (x.data() == nullptr && x.numel() > 0 && computes()) {
      fail(Error::Kind::value, site, name_of(i), "a tensor with data", "only a shape");
    }
    traced_ = traced_ || is_variable(x);
  }
  transform_ = replace_transform(nullptr);
  if (transform_ != nullptr) last_ = ++transform_->launches == transform_->expected_launches;
}

Launch::~Launch() {
  if (transform_ != nullptr) thread_state().transform = transform_;
}

std::string Launch::name_of(int input) const {
  return inputs_[input].name != nullptr ? inputs_[input].name : tensor_parameter_name(site_, input);
}

bool Launch::computes() { return !context().shape_only; }

Dims Launch::broadcast_shape() const {
  Dims shape = inputs_[0]->shape();
  for (int i = 1; i < std::ssize(inputs_); ++i) {
    if (broadcast(shape, inputs_[i]->shape())) continue;
    fail(Error::Kind::value, site_, name_of(i), "a shape that broadcasts with " + text(shape),
         text(inputs_[i]->shape()));
  }
  return shape;
}

Dims Launch::order(const Dims& shape, std::span<const Tensor> outputs) const {
  const Tensor* operands[kMaxInputs + kMaxOutputs];  // Only skeletons with few operands ask.
  std::size_t count = 0;
  for (const Tensor& x : outputs) {
    if (x.defined() && x.shape() == shape) operands[count++] = &x;
  }
  for (const Input& x : inputs_) operands[count++] = x.tensor;
  return memory_order(shape, {operands, count});
}

Tensors Launch::trace(const Function& forward, const Rules& rules) {
  if (transform_ == nullptr || transform_->tape == nullptr) {
    fail_derivative(site_, "an input belongs to a jvp() or vjp() that is not the one running");
  }
  Tensors inputs;
  for (const Input& x : inputs_) inputs.push_back(*x);
  return transform_->tape->step(site_, inputs, forward, rules, last_);
}

Tensor Launch::trace_linear(const std::function<Tensor(const Tensors&)>& forward,
                            const Transpose& transpose) {
  const auto jvp = [=](const Tensors& inputs, const Tensors& tangents, bool values) {
    Tensors moved = inputs;
    for (std::size_t i = 0; i < moved.size(); ++i) {
      const Tensor& x = inputs[i];
      if (!has_derivative(x.dtype())) continue;
      moved[i] = tangents[i].defined() ? tangents[i] : filled_like(0, x);
    }
    return Jvp{{values ? forward(inputs) : Tensor()}, {forward(moved)}};
  };
  const auto vjp = [=](const Tensors& inputs, const Tensors& grads, unsigned wanted) {
    return transpose(inputs, grads[0], wanted);
  };
  return trace([&](const Tensors& inputs) { return Tensors{forward(inputs)}; }, {jvp, vjp})[0];
}

void Launch::require_constants() const {
  if (traced_) fail_derivative(site_, "it works in place");
}

bool Launch::delivers() const { return last_ && !transform_->outs.empty(); }

// Undefined if the caller gave none, or none that can be written while the inputs are read.
// `aliases` is the set of inputs that it may replace.
Tensor Launch::callers_output(int index, const Dims& shape, unsigned aliases) const {
  if (traced_) fail_derivative(site_, "it has no rule");
  if (!last_ || index >= std::ssize(transform_->outs)) return {};
  const Tensor out = viewed_as(transform_->outs[index], shape);
  bool usable = true;
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (!overlaps(out, *inputs_[i])) continue;
    const bool may_alias = i < kMaxInputs && has(aliases, i);
    if (may_alias && !same_view(out, *inputs_[i])) {
      fail(Error::Kind::value, site_, "out", name_of(i) + " itself, or memory apart from it",
           "a partial overlap");
    }
    usable = usable && may_alias;
  }
  return usable ? out : Tensor();
}

Tensor Launch::output(int index, const Dims& shape, const Dims& order, DType dtype, bool in_place) {
  const auto rounds_to = [&](DType to) {
    return is_floating(to) || (stores_float8_ && is_float8(to));
  };
  if (is_storage(dtype) && !rounds_to(dtype)) fail_storage(dtype, "dtype", site_);
  Tensor out = callers_output(index, shape, in_place ? ~0U : 0);
  // The operator may return this as another of its results, which must not get that rounding.
  const auto is_rival = [&](const Tensor& other) {
    return other.dtype() != out.dtype() && other.numel() == out.numel() &&
           has_derivative(other.dtype());
  };
  if (out.defined() && (out.dtype() == dtype || (is_floating(dtype) && rounds_to(out.dtype()) &&
                                                 std::ranges::none_of(transform_->outs, is_rival))))
    return out;
  return allocate(shape, dense_strides(shape, order), dtype, device_);
}

Tensor Launch::exact_output(int index, const Dims& shape, const Dims& order, DType dtype,
                            int alias) {
  if (is_storage(dtype) && std::ranges::none_of(inputs_, &Input::any_dtype)) {
    fail_storage(dtype, "dtype", site_);
  }
  Tensor out = callers_output(index, shape, alias < 0 ? 0 : 1U << alias);
  if (out.defined() && out.dtype() == dtype) return out;
  return allocate(shape, dense_strides(shape, order), dtype, device_);
}

void Launch::run(KernelSlot* kernel, Plan& plan, const void* functor) const {
  run_kernel(*kernel, plan, functor, site_, device_, context());
}

}  // namespace eaves
