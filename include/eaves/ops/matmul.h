// Matrix products. Everything on the way stays in float32 or wider. Weights are [out, in], of any
// floating dtype, and leave the result `x`'s dtype. Other operands promote.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// `x @ other`. Leading axes broadcast; a vector is a row on the left and a column on the right.
Tensor matmul(const Tensor& x, const Tensor& other);

/// The products of `[B, M, K]` and `[B, K, N]`.
Tensor bmm(const Tensor& x, const Tensor& mat2);

struct AddmmOptions {
  double beta = 1.0;
  double alpha = 1.0;
};

/// `beta * x + alpha * (mat1 @ mat2)`, rounded once. The matrices may have batch axes.
/// `x` broadcasts to the product, and if `beta` is zero it is not read.
Tensor addmm(const Tensor& x, const Tensor& mat1, const Tensor& mat2,
             const AddmmOptions& options = {});

/// `x @ weight.T + bias`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `swiglu(x @ w_gate.T, x @ w_up.T) @ w_down.T`, a block of activations at a time.
/// The backward computes the activations again.
Tensor swiglu_ffn(const Tensor& x, const Tensor& w_gate, const Tensor& w_up, const Tensor& w_down);

/// `gelu(x @ w1.T + b1) @ w2.T + b2` with the tanh form, a block of activations at a time.
/// Either bias may be left out. The backward computes the activations again.
Tensor gelu_ffn(const Tensor& x, const Tensor& w1, const Tensor& b1, const Tensor& w2,
                const Tensor& b2 = {});

/// `x @ ((weight + offsets) * scales).T + bias`, widening a block of the weight at a time.
/// `weight` is int8, or uint8 as for `unpack_int4`. `scales` and `offsets` are `[out, groups]`: the
/// inputs fall into that many equal runs. A derivative widens all of the weight at once.
Tensor weight_only_linear(const Tensor& x, const Tensor& weight, const Tensor& scales,
                          const Tensor& offsets = {}, const Tensor& bias = {});

struct SolveOptions {
  bool upper = false;
  bool left = true;
  bool unitriangular = false;
};

/// Solves `a @ y = b` for `y`, or without `left`, `y @ a = b`. Leading axes broadcast.
/// Only the lower or `upper` triangle of `a` counts, and if `unitriangular`, not its diagonal.
/// Scratch: `a` and the result, in float32 or wider.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

struct CholeskyOptions {
  bool upper = false;
};

/// The lower factor `L` of positive-definite matrices `x = L @ L.T`, or with `upper`, `L.T`.
/// Only that triangle of `x` counts, so it alone has a gradient; PyTorch splits it between both.
/// Scratch, unless the result is a float32 or float64 lower factor: one in float32 or wider.
Tensor cholesky(const Tensor& x, const CholeskyOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
