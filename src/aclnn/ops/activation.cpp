#include "aclnn/function.h"

namespace eaves::acl {
namespace {

bool is_one(MaybeScalar beta) { return !beta.defined() || number(beta) == 1; }

GeluOptions gelu_form(int64_t form, int64_t with_tanh) {
  expect(form == 0 || form == 1, "form", "0 or 1", form);
  return {form == with_tanh ? "tanh" : "none"};
}

Tensor half(const Tensor& x, int64_t dim, bool second) {
  const int64_t size = x.size(axis(dim, x.rank(), kCaller, "axis"));
  expect(size % 2 == 0, "x", "an even size along the axis", x.shape());
  return x.narrow(dim, second ? size / 2 : 0, size / 2);
}

}  // namespace

/// aclnn_relu.h: max(x, 0).
void Relu(In x, Out y) {
  put(y, [&] { return relu(x); });
}

/// aclnn_relu.h: aclnnRelu in place.
void InplaceRelu(InOut x) { Relu(x, x); }

/// aclnn_relu6.h: x limited to the range from 0 to 6. Unconfirmed.
void Relu6(In x, Out y) {
  put(y, [&] { return relu6(x); });
}

/// aclnn_leaky_relu.h: x where it is positive, otherwise slope * x.
void LeakyRelu(In x, Scalar slope, Out y) {
  put(y, [&] { return leaky_relu(x, number(slope)); });
}

/// aclnn_elu.h: scale * x where x > 0, otherwise scale * alpha * expm1(in_scale * x).
void Elu(In x, Scalar alpha, Scalar scale, Scalar in_scale, Out y) {
  put(y, [&] { return elu(x, number(alpha), number(scale), number(in_scale)); });
}

/// aclnn_threshold.h: Writes value wherever x <= limit.
void InplaceThreshold(InOut x, Scalar limit, Scalar value) {
  put(x, [&] { return threshold(x, number(limit), number(value)); });
}

/// aclnn_sigmoid.h: 1 / (1 + exp(-x)).
void Sigmoid(In x, Out y) {
  put(y, [&] { return sigmoid(x); });
}

/// aclnn_sigmoid.h: aclnnSigmoid in place.
void InplaceSigmoid(InOut x) { Sigmoid(x, x); }

/// aclnn_hardsigmoid.h: x / 6 + 1 / 2, limited to the range from 0 to 1.
void Hardsigmoid(In x, Out y) {
  put(y, [&] { return hardsigmoid(x); });
}

/// aclnn_hardswish.h: x * hardsigmoid(x).
void Hardswish(In x, Out y) {
  put(y, [&] { return hardswish(x); });
}

/// aclnn_silu.h: x * sigmoid(x).
void Silu(In x, Out y) {
  put(y, [&] { return silu(x); });
}

/// aclnn_swish.h: x * sigmoid(beta * x). A null beta is 1. Unconfirmed.
void Swish(In x, MaybeScalar beta, Out y) {
  put(y, [&] { return is_one(beta) ? silu(x) : mul(x, sigmoid(mul(wide(x), beta))); });
}

/// aclnn_swish_backward.h: The gradient of aclnnSwish. Unconfirmed.
void SwishBackward(In dy, In x, MaybeScalar beta, Out dx) {
  put_gradient(dx, dy, is_one(beta) ? Tensor(x) : mul(wide(x), beta), silu);
}

/// aclnn_gelu.h: GELU in its tanh form.
void Gelu(In x, Out y) {
  put(y, [&] { return gelu(x, {"tanh"}); });
}

/// aclnn_gelu_backward.h: The gradient of aclnnGelu.
void GeluBackward(In dy, In x, Out dx) {
  put_gradient(dx, dy, x, [](const Tensor& at) { return gelu(at, {"tanh"}); });
}

/// aclnn_gelu_v2.h: GELU. Form 0 has erf, and form 1 tanh.
void GeluV2(In x, int64_t form, Out y) {
  put(y, [&] { return gelu(x, gelu_form(form, 1)); });
}

/// aclnn_geglu.h: Halves x along axis. gelu_half is the GELU of the second half, or with gate_first
/// of the first, and y is that times the other. Form 0 has tanh, and form 1 erf.
void GeGluV3(In x, int64_t axis, int64_t form, bool gate_first, Out y, MaybeOut gelu_half) {
  Tensor active = gelu(wide(half(x, axis, !gate_first)), gelu_form(form, 0));
  put(y, [&] { return mul(active, half(x, axis, gate_first)); });
  put(gelu_half, [&] { return active; });
}

/// aclnn_swi_glu.h: Halves x along axis: silu(first half) * second half.
void SwiGlu(In x, int64_t axis, Out y) {
  put(y, [&] { return swiglu(half(x, axis, false), half(x, axis, true)); });
}

/// aclnn_softplus.h: log(1 + exp(beta * x)) / beta, or x where beta * x > limit.
void Softplus(In x, Scalar beta, Scalar limit, Out y) {
  put(y, [&] { return softplus(x, number(beta), number(limit)); });
}

/// aclnn_softplus_backward.h: The gradient of aclnnSoftplus.
void SoftplusBackward(In dy, In x, Scalar beta, Scalar limit, Out dx) {
  put_gradient(dx, dy, x,
               [&](const Tensor& at) { return softplus(at, number(beta), number(limit)); });
}

/// aclnn_softmax.h: exp(x) / sum(exp(x)) along axis.
void Softmax(In x, int64_t axis, Out y) {
  put(y, [&] { return softmax(x, axis); });
}

/// aclnn_softmax_backward.h: The gradient of aclnnSoftmax, from its result p.
void SoftmaxBackward(In dy, In p, int64_t axis, Out dx) {
  put(dx, [&] { return softmax_backward(dy, p, axis); });
}

}  // namespace eaves::acl
