#include "eaves/ops/algebra.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// Adds operands, or the products of `pairs` of them, to a sum.
struct Terms {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  bool pairs;

  EAVES_FN auto operator()(auto sum, auto a, auto b, auto... rest) const {
    const auto next = pairs ? mul_add(a, b, sum) : sum + a + b;
    if constexpr (sizeof...(rest) == 0) {
      return next;
    } else {
      return (*this)(next, rest...);
    }
  }
};

constexpr std::size_t kMostOperands = 8;

// Spare places hold what changes no sum, not even the sign of a zero.
template <int Operands>
void add_some(Terms f, const Tensor& sum, std::span<const Tensor> operands,
              const MapOptions& options, Site site) {
  const Tensor spare[] = {-0.0, f.pairs ? 0.0 : -0.0};
  Input inputs[Operands + 1] = {sum};
  for (int i = 0; i < Operands; ++i)
    inputs[i + 1] = i < std::ssize(operands) ? operands[i] : spare[i % 2];
  map(f, inputs, options, site);
}

struct Form {
  Dims shape;
  DType dtype;
};

Form form_of(const Tensors& operands, bool pairs, Site site) {
  require(!operands.empty(), "tensors", "at least one", "none", site);
  Dims shape;
  Promotion promotion;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& x = operands[i];
    const char* argument = pairs && i % 2 == 1 ? "others" : "tensors";
    require_array(x, argument, site);
    if (!broadcast(shape, x.shape())) {
      fail(Error::Kind::value, site, argument, "shapes that broadcast with " + text(shape),
           text(x.shape()));
    }
    promotion.add(x);
  }
  return {shape, promotion.result()};
}

Rules rules_for(bool pairs, const Form& form, const Function& forward, Site site);

Tensor add_all(const Tensors& operands, bool pairs, const Form& form, Site site) {
  std::vector<Input> inputs;
  std::vector<const Tensor*> addresses;
  for (const Tensor& x : operands) {
    inputs.emplace_back(x, pairs && inputs.size() % 2 == 1 ? "others" : "tensors");
    addresses.push_back(&x);
  }
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) { return Tensors{add_all(in, pairs, form, site)}; };
    return launch.trace(forward, rules_for(pairs, form, forward, site))[0];
  }
  const bool is_one_pass = operands.size() <= kMostOperands;
  Tensor result =
      launch.output(0, form.shape, memory_order(form.shape, addresses), form.dtype, is_one_pass);
  const DType wide = compute_type(form.dtype);
  const Tensor partial =
      is_one_pass || result.dtype() == wide ? result : empty_like(result, wide, result.device());
  for (std::span<const Tensor> left = operands; !left.empty();) {
    const Tensor sum = left.size() == operands.size() ? Tensor(-0.0) : partial;
    const auto some = left.first(std::min(left.size(), kMostOperands));
    left = left.subspan(some.size());
    const MapOptions options = {.compute = wide, .out = left.empty() ? &result : &partial};
    some.size() <= 4 ? add_some<4>({pairs}, sum, some, options, site)
                     : add_some<kMostOperands>({pairs}, sum, some, options, site);
  }
  return result;
}

Rules rules_for(bool pairs, const Form& form, const Function& forward, Site site) {
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    Tensors terms;
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (!tangents[i].defined()) continue;
      terms.push_back(tangents[i]);
      if (pairs) terms.push_back(in[i ^ 1]);
    }
    // A single value on the host must not decide where the result lies.
    const Device device = Launch(site, as_inputs(in)).device();
    if (Launch(site, as_inputs(terms)).device() != device)
      terms.insert(terms.end(), 2, filled(0, form.shape, form.dtype, device));
    return Jvp{values ? forward(in) : Tensors(1), {add_all(terms, pairs, form, site)}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    Tensors gradients(in.size());
    for (std::size_t i = 0; i < in.size(); ++i) {
      const Tensor& x = in[i];
      if (i < 32 ? !has(wanted, static_cast<int>(i)) : !is_floating(x.dtype())) continue;
      const MapOptions options = {
          .dtype = x.dtype(), .compute = compute_type(form.dtype), .sum_to = x.shape()};
      gradients[i] = pairs ? multiplied(grads[0], in[i ^ 1], options, site)
                           : sum_to(grads[0], x.shape(), x.dtype());
    }
    return gradients;
  };
  return {jvp, vjp};
}

}  // namespace

Tensor add_n(const Tensors& tensors) {
  return add_all(tensors, false, form_of(tensors, false, "add_n"), "add_n");
}
EAVES_OP(add_n);

Tensor mul_add_n(const Tensors& tensors, const Tensors& others) {
  require(others.size() == tensors.size(), "others", text(std::ssize(tensors)) + " tensors",
          std::ssize(others));
  Tensors operands;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    operands.insert(operands.end(), {tensors[i], others[i]});
  return add_all(operands, true, form_of(operands, true, "mul_add_n"), "mul_add_n");
}
EAVES_OP(mul_add_n);

}  // namespace eaves
