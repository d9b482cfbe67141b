// The scan and sort skeletons, which work on the lines along one axis.
#pragma once

#include "core/check.h"
#include "platform/jobs.h"

namespace eaves {

/// Running sums, added in float64 or int64. `reverse` starts from each line's end.
Tensor scan(const Tensor& x, int axis, DType dtype, bool reverse = false, Site site = EAVES_CALLER);

/// A scan() in which each sum leaves its own element out.
Tensor exclusive_scan(const Tensor& x, int axis, DType dtype, bool reverse = false,
                      Site site = EAVES_CALLER);

struct Sorted {
  Tensor values;
  Tensor indices;
};

/// Some ranks of each line. Scratch: up to 24 bytes for each element of one line, on each thread.
Sorted sort_lines(const Tensor& x, int axis, const SortKernel& ranks, Site site = EAVES_CALLER);

/// The positions alone.
Tensor sort_indices(const Tensor& x, int axis, const SortKernel& ranks, DType dtype = DType::int64,
                    Site site = EAVES_CALLER);

}  // namespace eaves
