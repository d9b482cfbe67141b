// Activations that several operators and kernels apply.
#pragma once

#include <cstdint>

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

enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

template <class N>
EAVES_FN N activated(Activation how, N x) {
  if (how == Activation::relu) return select(x <= 0, 0, x);
  if (how == Activation::gelu) return gelu_by_erf(x);
  if (how == Activation::gelu_tanh) return gelu_by_tanh(x);
  return how == Activation::silu ? silu(x) : x;
}

}  // namespace eaves
