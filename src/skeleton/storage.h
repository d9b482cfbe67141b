// The storage dtypes: complex and float8. Kernels have no arithmetic for them, so a Launch refuses
// them, but for an `Input::stored`. The copy skeleton and `assign` take them all. map and row round
// to float8, and map widens it. Anything else works on the parts of a complex tensor, as views.
#pragma once

#include "core/check.h"

namespace eaves {

/// A view of the complex constant `z` as reals, with one more axis, of size 2.
Tensor as_pairs(const Tensor& z);

/// Views of the parts of the complex constant `z`.
Tensor real_part(const Tensor& z);
Tensor imaginary_part(const Tensor& z);

/// `assign`, where either is complex. An imaginary part is never dropped.
void assign_complex(const Tensor& out, const Tensor& value);

/// `converted`, for any two dtypes. A derivative is converted as the value is.
Tensor cast_storage(const Tensor& x, DType dtype, Site site = EAVES_CALLER);

}  // namespace eaves
