// Products of vectors, sums of lists, differences, distances, and small steps of layers.
// Operands promote, and floating results are rounded once.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// The sum of the products of two vectors of one length.
Tensor dot(const Tensor& x, const Tensor& other);

/// The matrix of `x[i] * vec2[j]`.
Tensor outer(const Tensor& x, const Tensor& vec2);

struct AddrOptions {
  double beta = 1.0;
  double alpha = 1.0;
};

/// `beta * x + alpha * outer(vec1, vec2)`. `x` broadcasts to the product, and if `beta` is zero it
/// is not read. Integer tensors take whole factors.
Tensor addr(const Tensor& x, const Tensor& vec1, const Tensor& vec2,
            const AddrOptions& options = {});

/// The cross products of the triples along `dim`. The two have one rank; the other axes broadcast.
Tensor cross(const Tensor& x, const Tensor& other, std::int64_t dim = -1);

/// The sum of a matrix's diagonal. Dtypes are as for `sum`.
Tensor trace(const Tensor& x);

/// The sum of tensors that broadcast together.
/// More than eight 16-bit tensors need float32 scratch of the result's shape.
Tensor add_n(const Tensors& tensors);

/// The sum of `tensors[i] * others[i]`, which all broadcast together.
/// More than four 16-bit pairs need float32 scratch of the result's shape.
Tensor mul_add_n(const Tensors& tensors, const Tensors& others);

/// Each element less the one before it along `dim`, `n` times over; for bool, whether they differ.
/// `prepend` and `append` are first joined to `x`. A number stands for one slice of that value.
Tensor diff(const Tensor& x, std::int64_t n = 1, std::int64_t dim = -1, const Tensor& prepend = {},
            const Tensor& append = {});

struct SegsumOptions {
  bool exp = false;
};

/// The segment sums of Mamba-2: `y[..., i, j]` is the sum of `x[..., j + 1 : i + 1]`, and -inf
/// where `j > i`. Each is added on its own, so nothing cancels. With `exp`, their exponentials.
Tensor segsum(const Tensor& x, const SegsumOptions& options = {});

/// The `p`-norm distances from the rows of `[..., P, M]` to those of `[..., R, M]`, as
/// `[..., P, R]`. They come from differences, never from a matrix product. `p` is 0 or more.
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2.0);

/// `exp(x)`, with the rows and then the columns of its last two axes rescaled `iterations` times,
/// so that all rows have one sum, all columns have one sum, and the total is 1. With a `tolerance`
/// it stops once every row's sum is that near its share, relatively; it then waits for a GPU.
/// Scratch is two tensors of `x`'s shape, in float32 or wider.
Tensor sinkhorn(const Tensor& x, std::int64_t iterations = 20, double tolerance = 0.0);

/// The gradient of a bias that was added along `dim`: the sum of `grad` over its other axes.
/// With `group_sizes`, `grad` is `[rows, channels]`, and each run of that many rows gives a row of
/// the result. Rows after the last group are left out.
Tensor bias_add_backward(const Tensor& grad, std::int64_t dim = -1, const Tensor& group_sizes = {});

/// `y`, with `scale * lora_b[i, layer] @ lora_a[i, layer] @ x[t]` added to row `t` from column
/// `offset` on, where `i` is `index[t]`, or -1 for no adapter. `x` is `[tokens, in]`, `lora_a` is
/// `[adapters, layers, rank, in]` and `lora_b` is `[adapters, layers, out, rank]`.
/// The result has `y`'s dtype. It waits for a GPU, to group the tokens by adapter.
Tensor add_lora(const Tensor& y, const Tensor& x, const Tensor& lora_a, const Tensor& lora_b,
                const Tensor& index, std::int64_t layer = 0, double scale = 1.0,
                std::int64_t offset = 0);

struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;
};

/// `qkv + bias`, of `[batch, tokens, 3 * heads * size]`, as three `[batch, heads, tokens, size]` of
/// `qkv`'s dtype. `q` is divided by `sqrt(size)`.
Qkv transform_bias_rescale_qkv(const Tensor& qkv, const Tensor& bias, std::int64_t heads);

}  // namespace eaves
#pragma GCC visibility pop
