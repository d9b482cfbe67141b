#include "skeleton/tape.h"

#include <algorithm>
#include <atomic>

#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

using detail::TensorAccess;

Tensors constants(Tensors tensors) {
  for (Tensor& x : tensors) x = detach(x);
  return tensors;
}

Tensor apply(const View& view, const Tensor& x) {
  const Dims& a = view.arguments;
  if (view.kind == View::view) return reshape(x, a);
  if (view.kind == View::permute) return x.permute(a);
  return view.kind == View::expand ? x.expand(a) : x.narrow(a[0], a[1], a[2]);
}

Tensor view_gradient(const View& view, const Tensor& base, const Tensor& grad) {
  if (view.kind == View::view) return reshape(grad, base.shape());
  if (view.kind == View::expand) return sum_to(grad, base.shape(), base.dtype());
  if (view.kind == View::permute) {
    Dims inverse = view.arguments;
    for (int i = 0; i < inverse.size(); ++i) inverse[static_cast<int>(view.arguments[i])] = i;
    return grad.permute(inverse);
  }
  Tensor whole = zeros_like(base);
  assign(apply(view, whole), grad);
  return whole;
}

}  // namespace

void fail_derivative(Site site, std::string_view why) {
  throw Error(Error::Kind::unsupported, text(site) + ": no derivative: " + text(why));
}

Tape::Tape(Mode mode, bool wants_values) : mode_(mode), wants_values_(wants_values) {
  static std::atomic<std::uint32_t> tapes = 0;
  first_variable_ = (std::uint64_t{tapes++} << 32) + 1;
}

Tensor Tape::track(const Tensor& x, const Tensor& tangent) {
  if (!x.defined() || !has_derivative(x.dtype()) || (mode_ == forward && !tangent.defined()))
    return x;
  derivatives_.push_back(tangent);
  return TensorAccess::with_variable(x, first_variable_ + derivatives_.size() - 1);
}

std::size_t Tape::index_of(const Tensor& variable) const {
  const std::uint64_t index = TensorAccess::variable(variable) - first_variable_;
  if (index >= derivatives_.size()) {
    fail_derivative("jvp or vjp", "they cannot be nested, nor their variables kept");
  }
  return index;
}

Tensors Tape::derivatives(const Tensors& tensors) const {
  Tensors found;
  for (const Tensor& x : tensors)
    found.push_back(is_variable(x) ? derivatives_[index_of(x)] : Tensor());
  return found;
}

Tensor Tape::derivative(const Tensor& x) const {
  if (!x.defined() || !has_derivative(x.dtype())) return {};
  const Tensor found = derivatives({x})[0];
  return found.defined() ? found : zeros_like(detach(x));
}

Tensors Tape::step(Site site, const Tensors& inputs, const Function& compute, const Rules& rules,
                   bool last) {
  const Tensors input_tangents = derivatives(inputs);
  const Tensors plain = constants(inputs);
  const bool needs_values = !last || wants_values_;
  const auto is_real = [](const Tensor& y) { return y.defined() && has_derivative(y.dtype()); };
  Tensors results = shape_only([&] { return compute(plain); });
  Tensors tangents(results.size());
  if (mode_ == forward && std::ranges::any_of(results, is_real)) {
    if (!rules.jvp) fail_derivative(site, "it has no JVP");
    const Jvp both = rules.jvp(plain, input_tangents, needs_values);
    tangents = both.tangents;
    if (needs_values) results = both.values;
  } else if (mode_ != rehearsal && needs_values) {
    results = compute(plain);
  }
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = track(results[i], tangents[i]);
  if (mode_ == reverse) records_.push_back({site, inputs, results, rules});
  return results;
}

void Tape::add_gradient(const Tensor& variable, const Tensor& grad) {
  if (!is_variable(variable) || !grad.defined()) return;
  Tensor& total = derivatives_[index_of(variable)];
  total = total.defined() ? plus(total, grad) : grad;
}

void Tape::backward() {
  for (; !records_.empty(); records_.pop_back()) {
    const Record& record = records_.back();
    const Tensors grads = derivatives(record.results);
    if (std::ranges::none_of(grads, &Tensor::defined)) continue;
    if (!record.rules.vjp) fail_derivative(record.site, "it has no backward");
    unsigned wanted = 0;
    for (std::size_t i = 0; i < std::min<std::size_t>(record.inputs.size(), 32); ++i) {
      if (is_variable(record.inputs[i])) wanted |= 1U << i;
    }
    const Tensors gradients = record.rules.vjp(constants(record.inputs), grads, wanted);
    for (std::size_t i = 0; i < gradients.size(); ++i) add_gradient(record.inputs[i], gradients[i]);
  }
}

Tensor follow_view(const Tensor& base, const View& view, const Tensor& result) {
  const TransformScope hidden(nullptr);
  const Transform* transform = hidden.previous();
  if (transform == nullptr || transform->tape == nullptr) {
    fail_derivative("view", "its base belongs to a jvp() or vjp() that is not the one running");
  }
  const Rules rules = {[=](const Tensors&, const Tensors& tangents, bool) {
                         return Jvp{{result}, {apply(view, tangents[0])}};
                       },
                       [=](const Tensors& inputs, const Tensors& grads, unsigned) {
                         return Tensors{view_gradient(view, inputs[0], grads[0])};
                       }};
  const auto compute = [&](const Tensors&) { return Tensors{result}; };
  return transform->tape->step("view", {base}, compute, rules, false)[0];
}

}  // namespace eaves
