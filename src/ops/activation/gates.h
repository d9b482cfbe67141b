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

/// x * sigmoid(slope * x). A falling gate is a rising one, mirrored.
struct Swish {
  double sign;
  double steepness;
  double limit;

  static Swish of(double slope, const char* argument, Site site = EAVES_CALLER) {
    require(std::isfinite(slope), argument, "a finite number", slope, site);
    return {slope < 0 ? -1.0 : 1.0, std::abs(slope), 1000 / std::abs(slope)};
  }

  EAVES_FN auto operator()(auto x) const {
    const auto gate = [&](auto v) EAVES_INLINE { return sigmoid(steepness * v); };
    return sign * self_gated(sign * x, limit, gate);
  }
};

}  // namespace eaves
