#include <numbers>

#include "eaves/ops/spectral.h"
#include "math/special.h"
#include "ops/operator.h"
#include "skeleton/storage.h"

namespace eaves {
namespace {

constexpr double kPi = std::numbers::pi;

struct Angle {
  static constexpr bool kDifferentiable = false;
  template <class V>
  EAVES_FN V operator()(V real, V imaginary) const {
    const V x = abs(real);
    const V y = abs(imaginary);
    const V ratio = select(y > x, x, y) / select(y > x, y, x);
    const V small = atan(select(x == y, select(x == 0, V(0), V(1)), ratio));
    const V acute = select(y > x, kPi / 2 - small, small);
    return copysign(select(copysign(V(1), real) < 0, kPi - acute, acute), imaginary);
  }
};

// The angle's slopes along the two parts, times `factor`. They are zero at zero, as in PyTorch.
struct AngleSlopes {
  template <class V>
  EAVES_FN auto operator()(V real, V imaginary, V factor) const {
    const V size = at_least(abs(real), abs(imaginary));  // Keeps the squares in range.
    const V a = real / size;
    const V b = imaginary / size;
    const V common = factor / (a * a + b * b) / size;
    return pack(select(size == 0, V(0), -b * common), select(size == 0, V(0), a * common));
  }
};

struct AngleTangent {
  static constexpr bool kDifferentiable = false;
  template <class V>
  EAVES_FN V operator()(V real, V imaginary, V real_change, V imaginary_change) const {
    const auto slopes = AngleSlopes{}(real, imaginary, V(1));
    return slopes.template get<0>() * real_change + slopes.template get<1>() * imaginary_change;
  }
};

struct AngleOfReal {
  EAVES_FN auto operator()(auto x) const {
    const auto value = constant(x);
    using V = decltype(constant(x));
    return select(isnan(value), value, select(copysign(V(1), value) < 0, V(kPi), V(0)));
  }
};

// Parts that lie alike are one tensor, whose last axis steps from the one to the other.
void interleave(const Tensor& z, const Tensor& real, const Tensor& imag) {
  const std::int64_t size = size_of(real.dtype());
  const std::int64_t gap =
      reinterpret_cast<std::intptr_t>(imag.data()) - reinterpret_cast<std::intptr_t>(real.data());
  if (real.strides() != imag.strides() || gap % size != 0 || z.rank() == kMaxRank) {
    copy_into(real_part(z), real);
    return copy_into(imaginary_part(z), imag);
  }
  const Tensor pairs = as_pairs(z);
  copy_into(pairs, {real.data(), real.dtype(), pairs.shape(),
                    inserted(real.strides(), z.rank(), gap / size), z.device()});
}

Tensor angle_of_complex(const Tensor& z) {
  if (!is_variable(z)) {
    return map(Angle{}, {real_part(z), imaginary_part(z)}, {.contiguous = true}, "angle");
  }
  const auto forward = [](const Tensors& in) { return Tensors{angle_of_complex(in[0])}; };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return Jvp{values ? forward(in) : Tensors(1),
               {map(AngleTangent{}, {real_part(in[0]), imaginary_part(in[0]),
                                     real_part(tangents[0]), imaginary_part(tangents[0])})}};
  };
  const auto vjp = [](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    const auto parts = map(AngleSlopes{}, {real_part(in[0]), imaginary_part(in[0]), grads[0]});
    return Tensors{complex(parts[0], parts[1])};
  };
  const Input inputs[] = {Input::stored(z)};
  return Launch("angle", inputs).trace(forward, {jvp, vjp})[0];
}

}  // namespace

Tensor complex(const Tensor& real, const Tensor& imag) {
  require_array(real, "real");
  require_array(imag, "imag");
  require_floating(real, "real");
  require_floating(imag, "imag");
  const Input inputs[] = {Input::stored(real), imag};  // For the result's sake.
  Launch launch("complex", inputs);
  const Dims shape = launch.broadcast_shape();
  if (launch.traced()) {
    return launch.trace_linear(
        [](const Tensors& in) { return complex(in[0], in[1]); },
        [](const Tensors& in, const Tensor& grad, unsigned wanted) {
          Tensors gradients(2);
          for (int i = 0; i < 2; ++i) {
            if (!has(wanted, i)) continue;
            const Tensor part = i == 0 ? real_part(grad) : imaginary_part(grad);
            gradients[i] = converted(sum_to(part, in[i].shape(), part.dtype()), in[i].dtype());
          }
          return gradients;
        });
  }
  const DType wide = compute_type(result_type(real, imag));
  Tensor result = launch.exact_output(0, shape, launch.order(shape), complex_type(wide));
  const Aside aside;
  const auto part = [&](const Tensor& x) {
    if (x.device() != result.device()) return filled(x, shape, wide, result.device());
    return as_dtype(x, wide).expand(shape);
  };
  if (Launch::computes() && result.numel() > 0) interleave(result, part(real), part(imag));
  return result;
}
EAVES_OP(complex);

Tensor angle(const Tensor& x) {
  return x.defined() && is_complex(x.dtype()) ? angle_of_complex(x) : map(AngleOfReal{}, {x});
}
EAVES_OP(angle);

}  // namespace eaves
