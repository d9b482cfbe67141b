// What the operators that are made of linear layers share.
#pragma once

#include "ops/operator.h"
#include "skeleton/gemm.h"

namespace eaves {

/// `in` is the matrix x and then a weight, `[out, in]`, and a bias for each layer: the output layer
/// first, then one hidden layer, or a gate and an up layer. An absent bias is a number. `activate`
/// takes the hidden layers' results.
Tensor feed_forward(const Tensors& in, const Function& activate, Site site);

inline Tensor as_rows(const Tensor& x, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(x.rank() > 0, "x", "at least one axis", x.shape(), site);
  return flat_rows(x);
}

inline Tensor like_rows_of(const Tensor& x, const Tensor& y) {
  return reshape(y, with_item(x.shape(), x.rank() - 1, y.size(1)));
}

/// A sum of products that stays wide until its last term is added.
class Total {
 public:
  explicit Total(Tensor target, const Tensor& start = {})
      : target_(std::move(target)), sum_(start.is_number() ? Tensor() : start) {}

  void add(const Tensor& a, const Tensor& b, bool last) {
    if (!target_.defined()) return;
    const DType wide = compute_type(target_.dtype());
    const bool direct = last || (wide == target_.dtype());
    if (!direct && !partial_.defined())
      partial_ = Tensor::empty(target_.shape(), wide, target_.device());
    gemm_into(direct ? target_ : partial_, a, b, sum_);
    sum_ = direct ? target_ : partial_;
  }

 private:
  Tensor target_;
  Tensor sum_;
  Tensor partial_;
};

}  // namespace eaves
