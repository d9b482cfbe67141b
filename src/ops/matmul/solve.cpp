#include "eaves/ops/conversion.h"
#include "eaves/ops/math.h"
#include "eaves/ops/matmul.h"
#include "ops/operator.h"
#include "skeleton/gemm.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

constexpr Site kSolve = "solve_triangular";

struct Triangle {
  bool upper;
  bool unit;

  // What a solution depends on.
  Tensor of(const Tensor& a) const {
    return upper ? triu(a, unit ? 1 : 0) : tril(a, unit ? -1 : 0);
  }
  Triangle turned() const { return {!upper, unit}; }
};

// Solves in place, a half at a time, which puts nearly all of the work into products. They only
// add, so the matrix comes negated.
void substitute(const Tensor& minus, const Tensor& y, Triangle triangle) {
  const std::int64_t size = y.size(-2);
  if (size == 1) {
    if (!triangle.unit) into(y, [&] { return div(y, neg(minus)); });
    return;
  }
  const std::int64_t half = size / 2;
  const auto first = [&](const Tensor& x, int dim) {
    return x.narrow(dim, triangle.upper ? size - half : 0, half);
  };
  const auto second = [&](const Tensor& x, int dim) {
    return x.narrow(dim, triangle.upper ? 0 : half, size - half);
  };
  const Tensor rest = second(y, -2);
  substitute(first(first(minus, -2), -1), first(y, -2), triangle);
  gemm_into(rest, first(second(minus, -2), -1), first(y, -2), rest, kSolve);
  substitute(second(second(minus, -2), -1), rest, triangle);
}

// `b` broadcasts to `shape`, the result's.
Tensor solved(const Tensor& a, const Tensor& b, Triangle triangle, const Dims& shape, DType wide) {
  const Aside aside;
  Tensor y = Tensor::empty(shape, wide, b.device());
  if (!Launch::computes() || y.numel() == 0) return y;
  assign(y, b);
  substitute(neg(as_dtype(a, wide)), y, triangle);
  return y;
}

Rules rules_of(Triangle triangle, const Dims& shape, DType wide) {
  return {[=](const Tensors& in, const Tensors& tangents, bool /*values*/) {
            const Tensor y = solved(in[0], in[1], triangle, shape, wide);
            const Tensor change = tangents[0].defined() ? gemm(neg(triangle.of(tangents[0])), y,
                                                               wide, tangents[1], kSolve)
                                                        : tangents[1];
            return Jvp{{y}, {solved(in[0], change, triangle, shape, wide)}};
          },
          [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
            const Tensor back = solved(transposed(in[0]), grads[0], triangle.turned(), shape, wide);
            Tensors gradients(2);
            if (has(wanted, 0)) {
              const Tensor y = solved(in[0], in[1], triangle, shape, wide);
              const Tensor all = gemm(neg(back), transposed(y), wide, {}, kSolve);
              gradients[0] = triangle.of(sum_to(all, in[0].shape(), in[0].dtype()));
            }
            if (has(wanted, 1))
              gradients[1] = converted(sum_to(back, in[1].shape(), wide), in[1].dtype());
            return gradients;
          }};
}

Tensor solve_left(const Tensor& a, const Tensor& b, Triangle triangle, DType wide) {
  Dims shape = batch_shape(a, 2);
  require(broadcast(shape, batch_shape(b, 2)), "b", "batch axes that broadcast with a's",
          batch_shape(b, 2), kSolve);
  shape.push_back(b.size(-2));
  shape.push_back(b.size(-1));
  const Input inputs[] = {a, b};
  Launch launch(kSolve, inputs);
  const auto forward = [=](const Tensors& in) {
    return Tensors{solved(in[0], in[1], triangle, shape, wide)};
  };
  return (launch.traced() ? launch.trace(forward, rules_of(triangle, shape, wide))
                          : forward({a, b}))[0];
}

}  // namespace

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  require_floating(a, "a");
  require_floating(b, "b");
  require(a.rank() >= 2 && a.size(-1) == a.size(-2), "a", "square matrices", a.shape());
  require(b.rank() >= 2 && b.size(options.left ? -2 : -1) == a.size(-1), "b",
          text(a.size(-1)) + (options.left ? " rows" : " columns"), b.shape());
  const DType dtype = promote(a.dtype(), b.dtype());
  const DType wide = compute_type(dtype);
  const Triangle triangle = {options.upper, options.unitriangular};
  const Tensor y =
      options.left ? solve_left(a, b, triangle, wide)
                   : transposed(solve_left(transposed(a), transposed(b), triangle.turned(), wide));
  return arranged(as_dtype(y, dtype));
}
EAVES_OP(solve_triangular);

}  // namespace eaves
