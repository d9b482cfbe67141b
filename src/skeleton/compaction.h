// The compaction skeleton, in two steps. The first reads a tensor once, and leaves a bit for each
// element and a count for each block. The second writes what the bits select, each block at the
// place that the counts give it. Elements count in logical order.
#pragma once

#include "skeleton/sizing.h"

namespace eaves {

enum class Mark {
  nonzero,
  run_start,  ///< The first element, and each that is not equal to the one before it.
};

struct Marks {
  Tensor bits;
  Tensor ends;
  std::int64_t length;
  std::int64_t count;
};

/// Each mark stands for `weight` units of the size that `sizing` finds. A strided `x` is copied.
Marks mark_elements(const Sizing& sizing, const Tensor& x, Mark which, std::int64_t weight = 1,
                    Site site = EAVES_CALLER);

/// The marked elements of `x`, which has as many elements as what was marked. It has derivatives.
Tensor marked_values(const Marks& marks, const Tensor& x, Site site = EAVES_CALLER);

/// Their int64 indices in `shape`, as [rank, count].
Tensor marked_indices(const Marks& marks, const Dims& shape, Site site = EAVES_CALLER);

/// For each element of `shape`, the number of the last mark up to it, counted from 0.
Tensor mark_numbers(const Marks& marks, const Dims& shape, Site site = EAVES_CALLER);

}  // namespace eaves
