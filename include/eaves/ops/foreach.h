// Operators on lists of tensors.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// The `ord`-norm of each tensor, in one vector. `ord` is as for `vector_norm`.
/// The result has `dtype`, or else the tensors' promoted dtype.
Tensor foreach_norm(const Tensors& tensors, double ord = 2.0, std::optional<DType> dtype = {});

}  // namespace eaves
#pragma GCC visibility pop
