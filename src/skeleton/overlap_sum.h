// The transpose of unfolding: sliding windows added up where they overlap.
#pragma once

#include "core/check.h"

namespace eaves {

/// Tap k of window i belongs at `i * stride + k * dilation - before`, if that is within `size`.
struct Sliding {
  std::int64_t size;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
};

/// `[N, C, height, width]`, with its axes in `order`, from the floating terms
/// `[N, C, taps down, taps across, windows down, windows across]`. Sums are rounded once. It has no
/// derivatives. Terms that lie a cache line apart on both axes across are first copied.
Tensor overlap_sum(const Tensor& terms, const Sliding& down, const Sliding& across,
                   const Dims& order, Site site = EAVES_CALLER);

}  // namespace eaves
