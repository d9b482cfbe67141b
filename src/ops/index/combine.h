// Scatters that combine in any way, with their derivatives.
#pragma once

#include <string>

#include "skeleton/index_lists.h"
#include "skeleton/scatter.h"

namespace eaves {

/// The way that the argument `reduce` names, for values like `x`.
Combine combine_named(const std::string& reduce, const Tensor& x, Site site = EAVES_CALLER);

/// scatter_along. A derivative needs `source` to cover all of `base`'s other axes.
Tensor combined(const Tensor& base, const Tensor& index, const Tensor& source, const Indexed& how,
                const Combining& with, Site site = EAVES_CALLER);

}  // namespace eaves
