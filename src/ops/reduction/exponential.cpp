// Sums of exponentials, which are kept in range by first taking the largest value away.
#include <cmath>

#include "eaves/ops/algebra.h"
#include "eaves/ops/math.h"
#include "eaves/ops/reduction.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// No result depends on it, so it is a constant.
EAVES_FN auto shift(auto top) {
  const auto largest = constant(top);
  return select(abs(largest) == math::kInfinity, 0, largest);
}

struct ShiftedExp {
  EAVES_FN auto operator()(auto x, auto top) const { return exp(x - shift(top)); }
};

struct ShiftedLog {
  EAVES_FN auto operator()(auto total, auto top) const { return log(total) + shift(top); }
};

struct Rescaled {
  EAVES_FN auto operator()(auto x, auto row, auto column) const { return x * row * column; }
};

// 1 for a row whose sum is not yet near its share. NaN never will be, so it does not count.
struct Unsettled {
  static constexpr bool kDifferentiable = false;
  double rows;
  double tolerance;

  template <class V>
  EAVES_FN V operator()(V factor, V sum) const {
    return select(abs(factor * sum * rows - 1) > tolerance, V(1), V(0));
  }
};

Tensor largest(const Tensor& x, Axes over, DType dtype, Site site = EAVES_CALLER) {
  return reduce(detach(x), {Fold::max, over, true, dtype}, site).values;
}

struct Balanced {
  Tensor matrix;
  std::int64_t iterations;
};

// The matrix stays as it is, and only a factor for each row and column changes.
Balanced balance(const Tensor& x, std::int64_t iterations, double tolerance) {
  const Site site = "sinkhorn";
  if (x.numel() == 0) return {converted(x, x.dtype(), site), 1};
  const DType wide = compute_type(x.dtype());
  const auto rows = static_cast<double>(x.size(-2));
  const auto columns = static_cast<double>(x.size(-1));
  // Every row and every column gets a 1, so that no sum vanishes.
  Tensor matrix = sub(x, largest(x, 1U << (x.rank() - 1), wide, site));
  const Tensor tops = largest(matrix, 1U << (x.rank() - 2), wide, site);
  matrix = map(ShiftedExp{}, {matrix, tops}, {}, site);
  const Dims row_sums = with_item(x.shape(), x.rank() - 1, 1);
  Tensor of_columns = exp(tops);
  Tensor of_rows;
  std::int64_t done = 0;
  for (; done < iterations; ++done) {
    const Tensor sums = multiplied(matrix, of_columns, {.sum_to = row_sums}, site);
    if (tolerance > 0 && done > 0) {
      const MapOptions any = {.dtype = DType::boolean, .compute = wide, .sum_to = Dims()};
      if (read_integer(map(Unsettled{rows, tolerance}, {of_rows, sums}, any, site), site) == 0)
        break;
    }
    of_rows = div(1 / rows, sums);
    of_columns = div(1 / columns, multiplied(matrix, of_rows, {.sum_to = tops.shape()}, site));
  }
  return {map(Rescaled{}, {matrix, of_rows, of_columns}, {.dtype = x.dtype()}, site), done};
}

}  // namespace

Tensor logsumexp(const Tensor& x, const Dims& dim, bool keepdim) {
  require_array(x, "x");
  const Axes reduced = axes(dim, x.rank());
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::float32;
  const DType wide = compute_type(dtype);
  const Tensor top = reduced_count(x, reduced) > 0 ? largest(x, reduced, wide) : Tensor(0);
  const Tensor total =
      map(ShiftedExp{}, {x, top}, {.dtype = wide, .sum_to = reduced_shape(x.shape(), reduced)});
  return map(ShiftedLog{}, {total, top}, {.dtype = dtype, .contiguous = true})
      .view(reduced_shape(x.shape(), reduced, keepdim));
}
EAVES_OP(logsumexp);

// One step to transforms, which must know the number of launches before there are data.
Tensor sinkhorn(const Tensor& x, std::int64_t iterations, double tolerance) {
  require_floating(x, "x");
  require(x.rank() >= 2, "x", "at least two axes", x.shape());
  require(iterations >= 1, "iterations", "at least 1", iterations);
  require(tolerance >= 0, "tolerance", "0 or more", tolerance);
  const Input inputs[] = {x};
  Launch launch("sinkhorn", inputs);
  if (!launch.traced()) return balance(x, Launch::computes() ? iterations : 1, tolerance).matrix;
  const auto unrolled = [=](const Tensor& at) -> Function {
    std::int64_t count = Launch::computes() ? iterations : 1;
    if (tolerance > 0) count = balance(at, count, tolerance).iterations;
    return [=](const Tensors& in) { return Tensors{balance(in[0], count, 0).matrix}; };
  };
  const Rules rules = {[=](const Tensors& in, const Tensors& tangents, bool values) {
                         return jvp(unrolled(in[0]), in, tangents, {values});
                       },
                       [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
                         return vjp(unrolled(in[0]), in, grads);
                       }};
  return launch.trace(
      [=](const Tensors& in) { return Tensors{sinkhorn(in[0], iterations, tolerance)}; }, rules)[0];
}
EAVES_OP(sinkhorn);

}  // namespace eaves
