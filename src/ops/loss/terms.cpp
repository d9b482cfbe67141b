#include "ops/loss/terms.h"

namespace eaves {
namespace {

struct Quotient {
  EAVES_FN auto operator()(auto term, auto divisor) const { return term / divisor; }
};

}  // namespace

Reduce reduce_of(const std::string& reduction, Site site) {
  if (reduction == "none") return Reduce::none;
  if (reduction == "sum") return Reduce::sum;
  require(reduction == "mean", "reduction", "mean, sum or none", reduction, site);
  return Reduce::mean;
}

Tensor reduced(const Tensor& terms, const Tensor& divisor, Reduce reduce, DType dtype, Site site) {
  MapOptions options = {.dtype = dtype, .contiguous = true};
  if (reduce != Reduce::none) options.sum_to = reduced_shape(terms.shape(), ~0U);
  Tensor result = map(Quotient{}, {terms, divisor}, options, site);
  if (reduce == Reduce::none) return result;
  result = result.view({});
  return reduce == Reduce::mean && terms.numel() == 0 ? plus(result, math::kNan) : result;
}

Tensor reduced(const LossTerms& terms, const Tensor& x, const Tensor& divisor, Reduce reduce,
               DType dtype, Site site) {
  const auto finish = [=](const Tensor& each) {
    return reduced(each, divisor, reduce, dtype, site);
  };
  const auto forward = [=](const Tensors& in) {
    const Tensor each = [&] {
      const Aside aside;
      return terms.values(in[0]);
    }();
    return Tensors{finish(each)};
  };
  if (!is_variable(x)) return forward({x})[0];
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    const Jvp each = terms.jvp(in[0], tangents[0]);
    return Jvp{{values ? finish(each.values[0]) : Tensor()}, {finish(each.tangents[0])}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    const Tensor each = reduced(grads[0], divisor, Reduce::none, compute_type(dtype), site);
    return Tensors{terms.gradient(in[0], each)};
  };
  const Input inputs[] = {x};
  return Launch(site, inputs).trace(forward, {jvp, vjp})[0];
}

}  // namespace eaves
