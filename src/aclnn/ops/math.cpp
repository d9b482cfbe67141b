#include "aclnn/function.h"

namespace eaves::acl {

/// aclnn_add.h: a + alpha * b.
void Add(In a, In b, Scalar alpha, Out y) {
  put(y, [&] { return add(a, b, {alpha}); });
}

/// aclnn_add.h: a += alpha * b.
void InplaceAdd(InOut a, In b, Scalar alpha) { Add(a, b, alpha, a); }

/// aclnn_add.h: a += alpha * b.
void InplaceAdds(InOut a, Scalar b, Scalar alpha) { Add(a, b, alpha, a); }

/// aclnn_sub.h: a - alpha * b.
void Sub(In a, In b, Scalar alpha, Out y) {
  put(y, [&] { return sub(a, b, {alpha}); });
}

/// aclnn_sub.h: a -= alpha * b.
void InplaceSub(InOut a, In b, Scalar alpha) { Sub(a, b, alpha, a); }

/// aclnn_sub.h: a -= alpha * b.
void InplaceSubs(InOut a, Scalar b, Scalar alpha) { Sub(a, b, alpha, a); }

/// aclnn_mul.h: a * b.
void Mul(In a, In b, Out y) {
  put(y, [&] { return mul(a, b); });
}

/// aclnn_mul.h: a * b.
void Muls(In a, Scalar b, Out y) { Mul(a, b, y); }

/// aclnn_mul.h: a *= b.
void InplaceMul(InOut a, In b) { Mul(a, b, a); }

/// aclnn_mul.h: a *= b.
void InplaceMuls(InOut a, Scalar b) { Mul(a, b, a); }

/// aclnn_div.h: a / b.
void Div(In a, In b, Out y) {
  put(y, [&] { return div(a, b); });
}

/// aclnn_div.h: a /= b.
void InplaceDiv(InOut a, In b) { Div(a, b, a); }

/// aclnn_div.h: a /= b.
void InplaceDivs(InOut a, Scalar b) { Div(a, b, a); }

/// aclnn_pow_tensor_tensor.h: Each base to its power.
void PowTensorTensor(In base, In power, Out y) {
  put(y, [&] { return pow(base, power); });
}

/// aclnn_pow_tensor_tensor.h: aclnnPowTensorTensor in place.
void InplacePowTensorTensor(InOut base, In power) { PowTensorTensor(base, power, base); }

/// aclnn_pow.h: Each base to one power.
void PowTensorScalar(In base, Scalar power, Out y) { PowTensorTensor(base, power, y); }

/// aclnn_pow.h: One base to each power.
void PowScalarTensor(Scalar base, In power, Out y) { PowTensorTensor(base, power, y); }

/// aclnn_square.h: x * x. Unconfirmed.
void Square(In x, Out y) {
  put(y, [&] { return square(x); });
}

/// aclnn_neg.h: -x.
void Neg(In x, Out y) {
  put(y, [&] { return neg(x); });
}

/// aclnn_abs.h: The absolute value.
void Abs(In x, Out y) {
  put(y, [&] { return abs(x); });
}

/// aclnn_sign.h: -1, 0 or 1.
void Sign(In x, Out y) {
  put(y, [&] { return sign(x); });
}

/// aclnn_sqrt.h: The square root.
void Sqrt(In x, Out y) {
  put(y, [&] { return sqrt(x); });
}

/// aclnn_rsqrt.h: 1 / sqrt(x).
void Rsqrt(In x, Out y) {
  put(y, [&] { return rsqrt(x); });
}

/// aclnn_exp.h: e to the power x.
void Exp(In x, Out y) {
  put(y, [&] { return exp(x); });
}

/// aclnn_exp.h: aclnnExp in place.
void InplaceExp(InOut x) { Exp(x, x); }

/// aclnn_log.h: The natural logarithm.
void Log(In x, Out y) {
  put(y, [&] { return log(x); });
}

/// aclnn_sin.h: The sine.
void Sin(In x, Out y) {
  put(y, [&] { return sin(x); });
}

/// aclnn_sin.h: aclnnSin in place.
void InplaceSin(InOut x) { Sin(x, x); }

/// aclnn_cos.h: The cosine.
void Cos(In x, Out y) {
  put(y, [&] { return cos(x); });
}

/// aclnn_cos.h: aclnnCos in place.
void InplaceCos(InOut x) { Cos(x, x); }

/// aclnn_tanh.h: The hyperbolic tangent.
void Tanh(In x, Out y) {
  put(y, [&] { return tanh(x); });
}

/// aclnn_tanh.h: aclnnTanh in place.
void InplaceTanh(InOut x) { Tanh(x, x); }

}  // namespace eaves::acl
