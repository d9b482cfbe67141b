// Small tensor functions that skeletons and operators both need. All but `assign` are
// differentiable.
#pragma once

#include <optional>

#include "core/check.h"

namespace eaves {

struct MapOptions;

std::int64_t count_of(const Dims& shape);

/// New memory in `x`'s order.
Tensor converted(const Tensor& x, DType dtype, Site site = EAVES_CALLER);

/// `x` itself if it has that dtype.
Tensor as_dtype(const Tensor& x, DType dtype);

/// A view if possible, and otherwise a copy.
Tensor reshape(const Tensor& x, const Dims& shape);

/// A matrix with a row for each index of all axes but the last.
Tensor flat_rows(const Tensor& x);

/// Writes `value`, broadcast and converted, to `out`. They must not overlap.
void assign(const Tensor& out, const Tensor& value);

/// Uninitialised, on the device of `like`, and of its dtype unless another is given.
inline Tensor fresh(const Dims& shape, const Tensor& like, std::optional<DType> dtype = {}) {
  return Tensor::empty(shape, dtype.value_or(like.dtype()), like.device());
}

Tensor empty_like(const Tensor& x, DType dtype, Device device);
Tensor zeros_like(const Tensor& x);

/// One value, expanded to `shape`.
Tensor filled(const Tensor& value, const Dims& shape, DType dtype, Device device);
Tensor filled_like(const Tensor& value, const Tensor& x);

/// An argument that must be a number, as a tensor like `x` without axes.
Tensor fill_value(const Tensor& value, const Tensor& x, std::string_view argument,
                  Site site = EAVES_CALLER);

/// `x` with size 1 on the axes along which it repeats.
Tensor compact(const Tensor& x);

/// `x` with an axis of size 1 put in before `axis`.
Tensor unsqueezed(const Tensor& x, int axis);

/// `x` with two axes swapped; by default the last two.
Tensor transposed(const Tensor& x, int a = -2, int b = -1);

/// The one element of an integer tensor, for a shape that depends on data. It waits for a GPU.
std::int64_t read_integer(const Tensor& x, Site site = EAVES_CALLER);

/// How many values an operator may hold at once between launches: what a CPU's cache holds, or what
/// it takes to fill a GPU.
inline std::int64_t working_set(Device device) {
  return device.kind == Device::cpu ? 1 << 20 : 1 << 25;
}

Tensor plus(const Tensor& a, const Tensor& b);

/// `a * b`, with a map's options.
Tensor multiplied(const Tensor& a, const Tensor& b, const MapOptions& options,
                  Site site = EAVES_CALLER);

/// `x`, or `fallback` if it is left out.
inline const Tensor& value_or(const Tensor& x, const Tensor& fallback) {
  return x.defined() ? x : fallback;
}

}  // namespace eaves
