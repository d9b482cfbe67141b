#include <cmath>

#include "eaves/ops/algebra.h"
#include "ops/bools.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct RankOneUpdate {
  static constexpr bool kIntegers = true;
  double beta;
  double alpha;
  EAVES_FN auto operator()(auto x, auto u, auto v) const { return beta * x + alpha * u * v; }
};

struct Cross {
  static constexpr bool kIntegers = true;

  // A fused multiply-add would leave the rounding error of one of two equal products.
  static EAVES_FN auto less(auto p, auto q) { return select(p == q, 0 * abs(p), p - q); }

  EAVES_FN auto operator()(auto ax, auto ay, auto az, auto bx, auto by, auto bz) const {
    return pack(less(ay * bz, az * by), less(az * bx, ax * bz), less(ax * by, ay * bx));
  }
};

void require_vector(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER) {
  require_array(x, argument, site);
  require(x.rank() == 1, argument, "one axis", x.shape(), site);
}

Tensor cross_along(const Tensor& x, const Tensor& other, int axis, DType dtype) {
  const Input inputs[] = {x, other};
  Launch launch("cross", inputs);
  const Dims shape = launch.broadcast_shape();
  if (launch.traced()) {
    const DType wide = compute_type(dtype);
    const auto forward = [=](const Tensors& in) {
      return Tensors{cross_along(in[0], in[1], axis, dtype)};
    };
    const auto jvp = [=](const Tensors& in, const Tensors& t, bool values) {
      const DType each = t[0].defined() && t[1].defined() ? wide : dtype;
      Tensor sum = t[0].defined() ? cross_along(t[0], in[1], axis, each) : Tensor();
      if (t[1].defined()) {
        const Tensor second = cross_along(in[0], t[1], axis, each);
        sum = sum.defined() ? add_n({sum, second}) : second;
      }
      return Jvp{values ? forward(in) : Tensors(1), {as_dtype(sum, dtype)}};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
      const auto gradient = [&](int k, const Tensor& a, const Tensor& b) {
        if (!has(wanted, k)) return Tensor();
        const DType each = in[k].shape() == shape ? in[k].dtype() : wide;
        return sum_to(cross_along(a, b, axis, each), in[k].shape(), in[k].dtype());
      };
      return Tensors{gradient(0, in[1], grads[0]), gradient(1, grads[0], in[0])};
    };
    return launch.trace(forward, {jvp, vjp})[0];
  }
  Tensor result = launch.output(0, shape, contiguous_order(shape.size()), dtype, false);
  // The first list sets the compute type.
  const bool suits = compute_type(x.dtype()) == compute_type(promote(dtype, other.dtype()));
  const Tensor first = suits ? x : as_dtype(x, promote(x.dtype(), promote(dtype, other.dtype())));
  Tensors parts[3][3];
  for (int k = 0; k < 3; ++k) {
    parts[0][k] = {first.expand(shape).narrow(axis, k, 1)};
    parts[1][k] = {other.expand(shape).narrow(axis, k, 1)};
    parts[2][k] = {result.narrow(axis, k, 1)};
  }
  const auto& [a, b, y] = parts;
  map_lists(Cross{}, {&a[0], &a[1], &a[2], &b[0], &b[1], &b[2]}, {&y[0], &y[1], &y[2]}, "cross");
  return result;
}

// Derivatives do not follow it.
Tensor diagonal_of(const Tensor& x) {
  const std::int64_t length = std::min(x.size(0), x.size(1));
  const std::int64_t step = length > 1 ? x.strides()[0] + x.strides()[1] : 1;
  return {x.data(), x.dtype(), length, step, x.device(), x.owner()};
}

}  // namespace

Tensor dot(const Tensor& x, const Tensor& other) {
  require_vector(x, "x");
  require_shape(other, x.shape(), "other", "x's");
  return multiplied(x, other, {.sum_to = Dims()});
}
EAVES_OP(dot);

Tensor outer(const Tensor& x, const Tensor& vec2) {
  require_vector(x, "x");
  require_vector(vec2, "vec2");
  return multiplied(unsqueezed(x, 1), vec2, {.contiguous = true});
}
EAVES_OP(outer);

Tensor addr(const Tensor& x, const Tensor& vec1, const Tensor& vec2, const AddrOptions& options) {
  require_vector(vec1, "vec1");
  require_vector(vec2, "vec2");
  require_defined(x, "x");
  require_broadcasts(x, {vec1.size(0), vec2.size(0)}, "x");
  const DType dtype = result_type(x, vec1, vec2);
  for (const auto& [factor, argument] :
       {std::pair(options.beta, "beta"), std::pair(options.alpha, "alpha")}) {
    require(is_floating(dtype) || (factor == std::trunc(factor) && std::abs(factor) < 0x1p53),
            argument, "a whole number under 2^53, for integer tensors", factor);
  }
  const auto scale = [&](double factor) { return number(operand_for(factor, dtype)); };
  return map(RankOneUpdate{scale(options.beta), scale(options.alpha)},
             {options.beta == 0 ? Tensor(0) : x, unsqueezed(vec1, 1), vec2}, {.dtype = dtype});
}
EAVES_OP(addr);

Tensor cross(const Tensor& x, const Tensor& other, std::int64_t dim) {
  require_array(x, "x");
  require_array(other, "other");
  const int along = axis(dim, x.rank());
  require(x.rank() > 0 && x.shape()[along] == 3, "x", "size 3 along dim", x.shape());
  require(other.rank() == x.rank() && other.shape()[along] == 3, "other",
          "x's rank, and size 3 along dim", other.shape());
  const DType dtype = promote(x.dtype(), other.dtype());
  require_dtype(x, dtype != DType::boolean, "x", "a dtype other than bool");
  return cross_along(x, other, along, dtype);
}
EAVES_OP(cross);

Tensor trace(const Tensor& x) {
  require_array(x, "x");
  require(x.rank() == 2, "x", "a matrix", x.shape());
  if (!is_variable(x)) {
    const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::int64;
    // Each element of a long diagonal has a page to itself, which a copy shares among threads.
    Tensor line = diagonal_of(x);
    if (line.numel() >= 2048) {
      const Aside aside;
      line = arranged(line);
    }
    return reduce(line, {Fold::sum, 1, false, dtype}).values;
  }
  const Input inputs[] = {x};
  return Launch("trace", inputs)
      .trace_linear([](const Tensors& in) { return trace(in[0]); },
                    [](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
                      const Tensor gradient = zeros_like(in[0]);
                      assign(diagonal_of(gradient), grad);
                      return Tensors{gradient};
                    });
}
EAVES_OP(trace);

}  // namespace eaves
