// Matrix products. Weights are [out, in], of any floating dtype. Results have `x`'s dtype, and
// everything on the way stays in float32 or wider.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// `x @ weight.T + bias`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `swiglu(x @ w_gate.T, x @ w_up.T) @ w_down.T`, a block of activations at a time.
/// The backward computes the activations again.
Tensor swiglu_ffn(const Tensor& x, const Tensor& w_gate, const Tensor& w_up, const Tensor& w_down);

/// `gelu(x @ w1.T + b1) @ w2.T + b2` with the tanh form, a block of activations at a time.
/// Either bias may be left out. The backward computes the activations again.
Tensor gelu_ffn(const Tensor& x, const Tensor& w1, const Tensor& b1, const Tensor& w2,
                const Tensor& b2 = {});

}  // namespace eaves

#pragma GCC visibility pop
