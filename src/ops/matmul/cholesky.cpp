#include "skeleton/cholesky.h"

#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "eaves/ops/matmul.h"
#include "ops/operator.h"
#include "skeleton/gemm.h"

namespace eaves {
namespace {

constexpr Site kCholesky = "cholesky";

// The lower triangle of `x`, with half of its diagonal.
Tensor lower_half(const Tensor& x) { return mul(plus(tril(x), tril(x, -1)), 0.5); }

// `inverse(a) @ x @ inverse(a).T`, for a triangular `a`.
Tensor between_inverses(const Tensor& a, const Tensor& x, bool upper) {
  return solve_triangular(transposed(a), solve_triangular(a, x, {upper}), {!upper, false});
}

// The rules are those of Murray, "Differentiation of the Cholesky decomposition", 2016.
Jvp tangent_of(const Tensors& in, const Tensors& tangents, bool /*values*/) {
  const Tensor factor = lower_factors(in[0], kCholesky);
  const Tensor given = as_dtype(tangents[0], factor.dtype());
  const Tensor whole = plus(tril(given), transposed(tril(given, -1)));
  const Tensor inner = lower_half(between_inverses(factor, whole, false));
  return {{factor}, {gemm(factor, inner, factor.dtype(), {}, kCholesky)}};
}

Tensors gradient_of(const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
  const Tensor turned = transposed(lower_factors(in[0], kCholesky));
  const Tensor inner = lower_half(gemm(turned, tril(grads[0]), turned.dtype(), {}, kCholesky));
  const Tensor whole = between_inverses(turned, inner, true);
  return {as_dtype(lower_half(plus(whole, transposed(whole))), in[0].dtype())};
}

Tensor factored(const Tensor& x) {
  if (!is_variable(x)) return lower_factors(x, kCholesky);
  const auto forward = [](const Tensors& in) { return Tensors{lower_factors(in[0], kCholesky)}; };
  const Input inputs[] = {x};
  return Launch(kCholesky, inputs).trace(forward, {tangent_of, gradient_of})[0];
}

}  // namespace

Tensor cholesky(const Tensor& x, const CholeskyOptions& options) {
  require_floating(x, "x");
  require(x.rank() >= 2 && x.size(-1) == x.size(-2), "x", "square matrices", x.shape());
  const Tensor lower = as_dtype(factored(options.upper ? transposed(x) : x), x.dtype());
  // Either factor is column-major, as PyTorch's are.
  return options.upper ? transposed(arranged(lower)) : lower;
}
EAVES_OP(cholesky);

}  // namespace eaves
