// Activations whose options several operators share.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "math/activations.h"

namespace eaves {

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

inline Activation activation_named(std::string_view name, Site site = EAVES_CALLER) {
  constexpr std::string_view kNames[] = {"none", "relu", "gelu", "gelu_tanh", "silu"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != std::end(kNames), "activation", "none, relu, gelu, gelu_tanh or silu", name,
          site);
  return static_cast<Activation>(found - kNames);
}

}  // namespace eaves
