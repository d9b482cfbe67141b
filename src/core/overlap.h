// Whether writing one tensor can change another.
#pragma once

#include "eaves/tensor.h"

namespace eaves {

/// True if both are the same elements in the same order.
bool same_view(const Tensor& a, const Tensor& b);

/// True if they share a byte. Interleaved views such as x[::2] and x[1::2] do not. The search is
/// bounded, and answers true for strides too intricate to settle.
bool overlaps(const Tensor& a, const Tensor& b);

/// True unless each axis steps over everything that the axes inside it cover.
bool may_overlap_itself(const Tensor& x);

}  // namespace eaves
