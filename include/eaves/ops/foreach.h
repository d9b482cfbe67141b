// Operators on lists of tensors, which may differ in shape and dtype. Dense floating ones share one
// launch. To work in place, give a list as the output too.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// A list of tensors or numbers; or one that serves every item, which in Python needs no list.
using Operands = Tensors;

/// The `ord`-norm of each tensor, in one vector. `ord` is as for `vector_norm`.
/// The result has `dtype`, or else the tensors' promoted dtype.
Tensor foreach_norm(const Tensors& tensors, double ord = 2.0, std::optional<DType> dtype = {});

/// `abs` of each tensor.
Tensors foreach_abs(const Tensors& tensors);

/// `neg` of each tensor.
Tensors foreach_neg(const Tensors& tensors);

/// `sign` of each tensor.
Tensors foreach_sign(const Tensors& tensors);

/// `reciprocal` of each tensor.
Tensors foreach_reciprocal(const Tensors& tensors);

/// `sqrt` of each tensor.
Tensors foreach_sqrt(const Tensors& tensors);

/// `exp` of each tensor.
Tensors foreach_exp(const Tensors& tensors);

/// `expm1` of each tensor.
Tensors foreach_expm1(const Tensors& tensors);

/// `log` of each tensor.
Tensors foreach_log(const Tensors& tensors);

/// `log1p` of each tensor.
Tensors foreach_log1p(const Tensors& tensors);

/// `log2` of each tensor.
Tensors foreach_log2(const Tensors& tensors);

/// `log10` of each tensor.
Tensors foreach_log10(const Tensors& tensors);

/// `sin` of each tensor.
Tensors foreach_sin(const Tensors& tensors);

/// `cos` of each tensor.
Tensors foreach_cos(const Tensors& tensors);

/// `tan` of each tensor.
Tensors foreach_tan(const Tensors& tensors);

/// `asin` of each tensor.
Tensors foreach_asin(const Tensors& tensors);

/// `acos` of each tensor.
Tensors foreach_acos(const Tensors& tensors);

/// `atan` of each tensor.
Tensors foreach_atan(const Tensors& tensors);

/// `sinh` of each tensor.
Tensors foreach_sinh(const Tensors& tensors);

/// `cosh` of each tensor.
Tensors foreach_cosh(const Tensors& tensors);

/// `tanh` of each tensor.
Tensors foreach_tanh(const Tensors& tensors);

/// `erf` of each tensor.
Tensors foreach_erf(const Tensors& tensors);

/// `erfc` of each tensor.
Tensors foreach_erfc(const Tensors& tensors);

/// `sigmoid` of each tensor.
Tensors foreach_sigmoid(const Tensors& tensors);

/// `round` of each tensor.
Tensors foreach_round(const Tensors& tensors);

/// `floor` of each tensor.
Tensors foreach_floor(const Tensors& tensors);

/// `ceil` of each tensor.
Tensors foreach_ceil(const Tensors& tensors);

/// `trunc` of each tensor.
Tensors foreach_trunc(const Tensors& tensors);

/// `frac` of each tensor.
Tensors foreach_frac(const Tensors& tensors);

struct ForeachAddOptions {
  Tensor alpha = 1;
};

/// `add` of each tensor and its item of `others`.
Tensors foreach_add(const Tensors& tensors, const Operands& others,
                    const ForeachAddOptions& options = {});

/// `sub` of each tensor and its item of `others`.
Tensors foreach_sub(const Tensors& tensors, const Operands& others,
                    const ForeachAddOptions& options = {});

/// `mul` of each tensor and its item of `others`.
Tensors foreach_mul(const Tensors& tensors, const Operands& others);

/// `div` of each tensor and its item of `others`.
Tensors foreach_div(const Tensors& tensors, const Operands& others);

/// `maximum` of each tensor and its item of `others`.
Tensors foreach_maximum(const Tensors& tensors, const Operands& others);

/// `minimum` of each tensor and its item of `others`.
Tensors foreach_minimum(const Tensors& tensors, const Operands& others);

/// `pow` of each base and its exponent.
Tensors foreach_pow(const Operands& tensors, const Operands& exponents);

/// `lerp` of each tensor, its end and its weight.
Tensors foreach_lerp(const Tensors& tensors, const Tensors& ends, const Operands& weights);

/// `addcmul` for each item. `values` may also be one vector with a factor for each; by default 1.
Tensors foreach_addcmul(const Tensors& tensors, const Tensors& tensors1, const Tensors& tensors2,
                        const Operands& values = {});

/// `addcdiv` for each item. `values` may also be one vector with a factor for each; by default 1.
Tensors foreach_addcdiv(const Tensors& tensors, const Tensors& tensors1, const Tensors& tensors2,
                        const Operands& values = {});

/// Writes each source, converted, to the target of the same shape.
void foreach_copy(const Targets& targets, const Tensors& sources);

/// Fills each tensor with zeros.
void foreach_zero(const Targets& tensors);

/// Sets the one element of `found_inf` to 1 if any tensor holds an infinity or NaN, and otherwise
/// leaves it. With `inv_scale`, which is one value, the same pass multiplies the tensors by it.
void foreach_non_finite_check_and_unscale(const Targets& tensors, const Target& found_inf,
                                          const Tensor& inv_scale = {});

}  // namespace eaves
#pragma GCC visibility pop
