#include "eaves/ops/reduction.h"
#include "math/single.h"
#include "ops/bools.h"
#include "ops/operator.h"
#include "platform/element_line.h"
#include "skeleton/algebra_kernels.h"
#include "skeleton/each_index.h"

namespace eaves {
namespace {

// Multiplies every `parts`th element of a line, so that neighbouring threads read neighbours.
template <class T>
struct PartialProduct {
  int axis;
  std::int64_t length;
  std::int64_t parts;
  bool skips_zeros;

  EAVES_FN T operator()(const std::int64_t* index, const Elements* in) const {
    const ElementLine line(in[0], index, axis);
    math::Single<T> product = 1;
    for (std::int64_t i = index[axis]; i < length; i += parts) {
      const T x = line.at<T>(i);
      if (x != 0 || !skips_zeros) product = product * x;
    }
    return product.raw;
  }
};

struct IsZero {
  static constexpr bool kDifferentiable = false;

  template <class V>
  EAVES_FN V operator()(V x) const {
    return select(x == 0, V(1), V(0));
  }
};

// From the product of the elements that are not zero, and the count of those that are: the slope
// along a zero, and the whole product as two factors. Those fit float32 wherever a slope does.
struct Factors {
  EAVES_FN auto operator()(auto rest, auto zeros) const {
    const auto root = select(zeros == 0, sqrt(abs(rest)), 0 * rest);
    return pack(select(zeros == 1, rest, 0 * rest), root, copysign(root, rest));
  }
};

// The seed, times the product of all the other elements.
struct Others {
  static constexpr bool kDifferentiable = false;
  EAVES_FN auto operator()(auto x, auto seed, auto at_zero, auto first, auto second) const {
    return seed * select(x == 0, at_zero, first / x * second);
  }
};

DType wide_type(DType dtype) { return is_floating(dtype) ? DType::float64 : DType::int64; }

// The axis stays, with size 1.
Tensor multiply_along(const Launch& launch, const Tensor& x, int axis, DType dtype,
                      bool skips_zeros) {
  constexpr std::int64_t kEach = 32;
  const std::int64_t length = x.shape()[axis];
  Tensor y = Tensor::empty(with_item(x.shape(), axis, 1), dtype, x.device());
  if (try_products(launch, y, x, axis, skips_zeros)) return y;
  const std::int64_t parts = ceil_div(length, kEach);
  const auto with = [&]<class T>(T /*number*/) {
    return for_each_index(PartialProduct<T>{axis, length, parts, skips_zeros},
                          with_item(x.shape(), axis, parts), parts == 1 ? dtype : wide_type(dtype),
                          {x}, "prod");
  };
  y = is_floating(dtype) ? with(0.0) : with(std::int64_t{0});
  return parts == 1 ? y : multiply_along(launch, y, axis, dtype, false);
}

// The reduced axes stay, with size 1.
Tensor multiply(const Launch& launch, const Tensor& x, Axes reduced, DType dtype,
                bool skips_zeros) {
  const Dims kept = reduced_shape(x.shape(), reduced);
  if (!Launch::computes() || x.numel() == 0) return arranged(filled(1, kept, dtype, x.device()));
  const std::int64_t count = reduced_count(x, reduced);
  // The reduced axes go last, as they lie in memory, and become one if they can.
  Dims order;
  for (int i = 0; i < x.rank(); ++i) {
    if (!has(reduced, i)) order.push_back(i);
  }
  const int first = order.size();
  const Dims inner_first = memory_order(x);
  for (int k = x.rank() - 1; k >= 0; --k) {
    if (has(reduced, static_cast<int>(inner_first[k]))) order.push_back(inner_first[k]);
  }
  Tensor y = x.permute(order);
  const Dims lines = inserted(reduced_shape(x.shape(), reduced, false), first, count);
  if (view_strides(y, lines)) y = y.view(lines);
  // The longest goes first, which keeps the partial products few.
  for (std::int64_t left = count;; skips_zeros = false) {
    const auto* longest = std::max_element(y.shape().begin() + first, y.shape().end());
    left /= *longest;
    y = multiply_along(launch, y, static_cast<int>(longest - y.shape().begin()),
                       left == 1 ? dtype : wide_type(dtype), skips_zeros);
    if (left == 1) return y.view(kept);
  }
}

// `seed` times each element's slope, computed and stored as `options` say.
Tensor along_slopes(const Tensor& x, Axes reduced, const Tensor& seed, MapOptions options) {
  const Input inputs[] = {x};
  const Launch launch("prod", inputs);
  const DType compute = compute_type(promote(x.dtype(), *options.dtype));
  const Tensor rest = multiply(launch, x, reduced, DType::float64, true);
  const Tensor zeros = map(IsZero{}, {x}, {.dtype = compute, .sum_to = rest.shape()});
  const auto [at_zero, first, second] =
      map(Factors{}, {rest, zeros}, {.dtype = compute, .compute = DType::float64});
  options.compute = compute;
  return map(Others{}, {x, seed, at_zero, first, second}, options);
}

// The reduced axes stay, with size 1.
Tensor product(const Tensor& x, Axes reduced, DType dtype) {
  const Input inputs[] = {x};
  Launch launch("prod", inputs);
  if (!launch.traced()) return multiply(launch, x, reduced, dtype, false);
  const auto forward = [=](const Tensors& in) { return Tensors{product(in[0], reduced, dtype)}; };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    const MapOptions options = {.dtype = dtype, .sum_to = reduced_shape(in[0].shape(), reduced)};
    return Jvp{values ? forward(in) : Tensors(1),
               {along_slopes(in[0], reduced, tangents[0], options)}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    return Tensors{along_slopes(in[0], reduced, grads[0], {.dtype = in[0].dtype()})};
  };
  return launch.trace(forward, {jvp, vjp})[0];
}

}  // namespace

Tensor prod(const Tensor& x, const Dims& dim, bool keepdim, const SumOptions& options) {
  require_array(x, "x");
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds");
  const Axes reduced = axes(dim, x.rank());
  const DType dtype = options.dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64);
  if (is_storage(dtype)) fail_storage(dtype, "dtype", "prod");
  return product(operand_for(x, dtype), reduced, dtype)
      .view(reduced_shape(x.shape(), reduced, keepdim));
}
EAVES_OP(prod);

}  // namespace eaves
