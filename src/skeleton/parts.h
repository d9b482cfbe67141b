// Copies of evenly spaced parts of a tensor, out of it and into it. All are differentiable.
#pragma once

#include <vector>

#include "core/check.h"

namespace eaves {

/// A slice or a diagonal. The last three lists have an item for each axis of the whole.
struct Part {
  Dims shape;
  Dims start;  ///< The index of its first element.
  Dims along;  ///< The axis of the part that moves along this one,
  Dims steps;  ///< and by how much.
};

/// A copy of the part, with its axes in `order`.
Tensor picked(const Tensor& x, const Part& part, const Dims& order, Site site = EAVES_CALLER);

/// `base`, with `values` of its dtype and the part's shape in place of the part. Where into() gives
/// `base` itself for the result, nothing else is written.
Tensor patched(const Tensor& base, const Part& part, const Tensor& values, const Dims& order,
               Site site = EAVES_CALLER);

/// Copies of consecutive slabs along `axis`, in `x`'s memory order. Their `sizes` add up to its
/// own. Without `keepdim` these are all 1, and the results lack the axis.
Tensors separated(const Tensor& x, int axis, const std::vector<std::int64_t>& sizes, bool keepdim,
                  Site site = EAVES_CALLER);

/// A view with axis `from` at place `to`.
Tensor moved(const Tensor& x, int from, int to);

/// Any view of `x`'s memory, `offset` elements on. Derivatives do not follow it.
Tensor strided_view(const Tensor& x, const Dims& shape, const Dims& strides,
                    std::int64_t offset = 0);

}  // namespace eaves
