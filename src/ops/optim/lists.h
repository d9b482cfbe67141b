// What the optimiser steps share.
#pragma once

#include <cmath>

#include "core/overlap.h"
#include "eaves/ops/optim.h"
#include "ops/operator.h"

namespace eaves {

/// Checks a step's parameters and gradients, and then its other lists against them.
class StepLists {
 public:
  StepLists(const Tensors& params, const Tensors& grads, Site site = EAVES_CALLER)
      : params_(params), site_(site) {
    require_floating_like_params(params, "params");
    for (const Tensor& p : params) require_writable(p, "params", site);
    require_floating_like_params(grads, "grads");
  }

  void require_count(const Tensors& list, std::string_view argument) const {
    if (list.size() == params_.size()) return;
    fail(Error::Kind::value, site_, argument,
         std::to_string(params_.size()) + " tensors, like params", std::to_string(list.size()));
  }

  /// The first list that comes here sets the dtypes of the rest.
  void require_state(const Tensors& list, std::string_view argument) {
    require_floating_like_params(list, argument);
    if (state_ == nullptr) state_ = &list;
    for (std::size_t i = 0; i < list.size(); ++i) {
      require_writable(list[i], argument, site_);
      const DType wide = compute_type(promote(params_[i].dtype(), (*state_)[i].dtype()));
      require_dtype(list[i], list[i].dtype() == wide, argument, name(wide), site_);
    }
  }

  void allow_state(const Tensors& list, std::string_view argument) {
    if (!list.empty()) require_state(list, argument);
  }

  /// The list that the step starts from.
  const Tensors* weights(const Tensors& masters) {
    allow_state(masters, "masters");
    return masters.empty() ? &params_ : &masters;
  }

 private:
  void require_floating_like_params(const Tensors& list, std::string_view argument) const {
    require_count(list, argument);
    for (std::size_t i = 0; i < list.size(); ++i) {
      require_array(list[i], argument, site_);
      require_floating(list[i], argument, site_);
      require_shape(list[i], params_[i].shape(), argument, "the parameter's", site_);
    }
  }

  const Tensors& params_;
  Site site_;
  const Tensors* state_ = nullptr;
};

inline void require_not_negative(double value, std::string_view argument,
                                 Site site = EAVES_CALLER) {
  require(value >= 0, argument, "zero or more", value, site);
}

/// The gradient that a step follows.
struct Descent {
  double grad_scale;
  double weight_decay;

  // Without decay, an infinite weight must not reach it.
  EAVES_FN auto operator()(auto grad, auto p) const {
    return weight_decay == 0 ? grad * grad_scale : grad * grad_scale + p * weight_decay;
  }
};

/// The numbers that every form of Adam takes.
struct AdamRates {
  std::int64_t step;
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;

  void check(Site site) const {
    require(step >= 1, "step", "1 or more", step, site);
    require_not_negative(lr, "lr", site);
    require(beta1 >= 0 && beta1 < 1, "beta1", "0 up to 1", beta1, site);
    require(beta2 >= 0 && beta2 < 1, "beta2", "0 up to 1", beta2, site);
    require_not_negative(eps, "eps", site);
    require_not_negative(weight_decay, "weight_decay", site);
  }

  double power(double beta) const { return std::pow(beta, static_cast<double>(step)); }
};

}  // namespace eaves
