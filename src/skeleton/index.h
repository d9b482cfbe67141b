// The gather and scatter skeletons. An index has the rank of the tensor that it indexes, and any
// integer dtype. Where it is broadcast along the innermost axes, whole rows move at once.
#pragma once

#include <optional>

#include "core/check.h"
#include "platform/jobs.h"

namespace eaves {

struct Indexed {
  int axis;
  /// Indices from this on are out of range. By default the axis's size.
  std::optional<std::int64_t> bound = {};
  bool wraps = false;  ///< Negative indices count from the end.
  const char* argument = "index";
  std::optional<std::int64_t> frozen = {};  ///< A position of a gather that gets no gradient.
};

/// The first of the integers `x` that is not from `low` to `high`, for the caller's error. A GPU
/// gives none without waiting, and fails its stream if it finds one.
std::optional<std::int64_t> first_outside(const Tensor& x, std::int64_t low, std::int64_t high,
                                          const char* argument, Site site = EAVES_CALLER);

/// Reads `x` at `index` along the axis. On the others, `index` broadcasts to `x`. An index out of
/// range gives `other`, which has `x`'s dtype and broadcasts to the result, or else is an error.
Tensor gather_along(const Tensor& x, const Tensor& index, const Indexed& how,
                    const Tensor& other = {}, Site site = EAVES_CALLER);

/// `base`, plus `source` at `index` along the axis, added in order and rounded once. `index`
/// broadcasts to `source`. One that is out of range is an error, unless it `skips`.
/// On a GPU, scratch is 32 bytes for each index and 8 for each position that a line of them can
/// name. On the CPU: 8 bytes for each index and for each position along the axis; or where the
/// index varies along every axis, up to 128 bytes for each position.
Tensor scatter_sum(const Tensor& base, const Tensor& index, const Tensor& source,
                   const Indexed& how, bool skips = false, Site site = EAVES_CALLER);

/// Writes `source`, of `target`'s dtype, at `index`. Of duplicates, the last wins.
void scatter_into(const Tensor& target, const Tensor& index, const Tensor& source,
                  const Indexed& how, Site site = EAVES_CALLER);

}  // namespace eaves
