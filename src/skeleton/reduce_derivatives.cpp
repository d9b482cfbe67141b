#include "skeleton/reduce_derivatives.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/map.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

struct Quotient {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto a, auto b) const { return a / b; }
};

// Lets `x` through where the keys agree.
struct Route {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto key, auto chosen, auto x) const {
    return select(key == chosen, x, select(isnan(chosen), chosen, 0));
  }
};

// The elements that gave an extremum are those whose key equals the chosen one.
class Winners {
 public:
  Winners(const Tensor& x, Reduction reduction)
      : dtype_(x.dtype()), compute_(compute_type(x.dtype())) {
    reduction.keepdim = true;
    if (reduction.fold == Fold::max || reduction.fold == Fold::min) {
      keys_ = x;
      chosen_ = reduce(x, reduction).values;
      ties_ = map(Route{}, {x, chosen_, Tensor(1)}, {.dtype = compute_, .sum_to = chosen_.shape()});
    } else {
      if (reduced_count(x, reduction.axes) > 1 << 24) compute_ = DType::float64;
      keys_ = positions_on(x, reduction.axes, compute_);
      chosen_ = reduce_indices(x, reduction);
    }
  }

  Tensor spread(const Tensor& grad) const {
    return map(Route{}, {keys_, chosen_, share(reshape(grad, chosen_.shape()), compute_)},
               {.dtype = dtype_, .compute = compute_});
  }

  Tensor collect(const Tensor& tangent) const {
    const MapOptions options = {.dtype = compute_, .sum_to = chosen_.shape()};
    return as_dtype(share(map(Route{}, {keys_, chosen_, tangent}, options), dtype_), dtype_);
  }

 private:
  Tensor share(const Tensor& x, DType dtype) const {
    return ties_.defined() ? map(Quotient{}, {x, ties_}, {.dtype = dtype}) : x;
  }

  DType dtype_;
  DType compute_;
  Tensor keys_;
  Tensor chosen_;
  Tensor ties_;
};

Tensor tangent_of(const Tensor& x, const Tensor& tangent, const Reduction& reduction) {
  if (reduction.fold == Fold::sum) return reduce(tangent, reduction).values;
  const Dims shape = reduced_shape(x.shape(), reduction.axes, reduction.keepdim);
  return Winners(x, reduction).collect(tangent).view(shape);
}

Tensor gradient_of(const Tensor& x, const Tensor& grad, const Reduction& reduction) {
  if (reduction.fold != Fold::sum) return Winners(x, reduction).spread(grad);
  const MapOptions options = {.dtype = x.dtype(),
                              .compute = compute_type(promote(x.dtype(), grad.dtype()))};
  const Tensor share = reduction.divisor == 1
                           ? as_dtype(grad, x.dtype())
                           : map(Quotient{}, {grad, Tensor(reduction.divisor)}, options);
  return reshape(share, reduced_shape(x.shape(), reduction.axes)).expand(x.shape());
}

}  // namespace

Rules reduction_rules(const Reduction& reduction) {
  return {[=](const Tensors& inputs, const Tensors& tangents, bool values) {
            const Reduced result = values ? reduce(inputs[0], reduction) : Reduced{};
            return Jvp{{result.values, result.indices},
                       {tangent_of(inputs[0], tangents[0], reduction), {}}};
          },
          [=](const Tensors& inputs, const Tensors& grads, unsigned /*wanted*/) {
            return Tensors{gradient_of(inputs[0], grads[0], reduction)};
          }};
}

}  // namespace eaves
