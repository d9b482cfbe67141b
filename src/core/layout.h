// Arithmetic on shapes and strides.
#pragma once

#include <optional>
#include <span>

#include "core/check.h"

namespace eaves {

/// Widens `shape` so that `other` broadcasts to it. False if they do not fit.
bool broadcast(Dims& shape, const Dims& other);

/// Checks that `x` broadcasts to `shape` without widening it.
void require_broadcasts(const Tensor& x, const Dims& shape, std::string_view argument,
                        Site site = EAVES_CALLER);

/// `x`'s stride on axis `i` of a shape of `rank` axes that it is broadcast to.
inline std::int64_t broadcast_stride(const Tensor& x, int i, int rank) {
  const int own = i - (rank - x.rank());
  return own < 0 || x.shape()[own] == 1 ? 0 : x.strides()[own];
}

/// The axes of `shape`, innermost first, as the operands lie in memory. Earlier operands decide
/// first and broadcast axes do not count, which gives results PyTorch's layout.
Dims memory_order(const Dims& shape, std::span<const Tensor* const> operands);

/// The same for one tensor.
Dims memory_order(const Tensor& x);

/// The channels-last order if `x` is a batch of images or volumes that lies so, and otherwise the
/// contiguous one. PyTorch's image operators keep these two layouts and no other.
Dims image_order(const Tensor& x);

/// `dims` with item `i` replaced.
inline Dims with_item(Dims dims, int i, std::int64_t item) {
  dims[i] = item;
  return dims;
}

/// `dims` with `item` put in before item `i`.
Dims inserted(const Dims& dims, int i, std::int64_t item);

/// The axes of `shape` along which `x` is repeated when it is broadcast to it.
Axes repeated_axes(const Dims& x, const Dims& shape);

/// `shape` with size 1 on the given axes, or without them.
Dims reduced_shape(const Dims& shape, Axes reduced, bool keepdim = true);

/// The last axis first.
Dims contiguous_order(int rank);

/// Strides without gaps, for axes in `order`, innermost first.
Dims dense_strides(const Dims& shape, const Dims& order);
Dims contiguous_strides(const Dims& shape);

/// Whether `x` has no gaps, and its axes in `order`, innermost first.
bool lies_in(const Tensor& x, const Dims& order);

/// The strides with which `shape` views `x` in logical order, if there are any.
std::optional<Dims> view_strides(const Tensor& x, const Dims& shape);

}  // namespace eaves
