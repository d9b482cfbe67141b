// Activations that several operators apply.
#pragma once

#include <cmath>

#include "core/check.h"
#include "math/composite.h"

namespace eaves {

EAVES_FN auto gelu_by_erf(auto x) {
  return self_gated(x, 40, [](auto v) EAVES_INLINE { return normal_cdf(v); });
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
EAVES_FN auto gelu_by_tanh(auto x) {
  return self_gated(x, 40, [](auto v) EAVES_INLINE {
    return sigmoid(v * (1.5957691216057308 + 1.5957691216057308 * 0.044715 * square(v)));
  });
}

/// For kernels that serve both forms.
struct EitherGelu {
  bool by_tanh;
  EAVES_FN auto operator()(auto x) const { return by_tanh ? gelu_by_tanh(x) : gelu_by_erf(x); }

  static EitherGelu of(const std::string& form, Site site = EAVES_CALLER) {
    require(form == "none" || form == "tanh", "approximate", "none or tanh", form, site);
    return {form == "tanh"};
  }
};

/// x * sigmoid(slope * x). A falling gate is a rising one, mirrored.
struct SlopedSilu {
  double sign;
  double steepness;
  double limit;

  static SlopedSilu of(double slope, const char* argument, Site site = EAVES_CALLER) {
    require(std::isfinite(slope), argument, "a finite number", slope, site);
    return {slope < 0 ? -1.0 : 1.0, std::abs(slope), 1000 / std::abs(slope)};
  }

  EAVES_FN auto operator()(auto x) const {
    const auto gate = [&](auto v) EAVES_INLINE { return sigmoid(steepness * v); };
    return sign * self_gated(sign * x, limit, gate);
  }
};

}  // namespace eaves
