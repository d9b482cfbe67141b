// The mix skeleton: weighted sums of rows that an index picks, added in order and rounded once.
#pragma once

#include "skeleton/tiled.h"

namespace eaves {

/// All but the table and the index may be left out.
struct Mixture {
  Named table;       ///< `[rows, heads, channels]`, or with an axis of pages before those.
  Named index;       ///< `[results, choices]`: contiguous int64, in range, or -1 for none.
  Named weights;     ///< Broadcasts to `[results, choices, heads]`.
  Named bias;        ///< Another table, whose picks are added to those of the first.
  Named bias_index;  ///< -1 wherever the index is.
  Named addends[2];  ///< Of the result's shape.
  Named row_scales;  ///< Of the first table. With them or with pages, there is no derivative.
  DType dtype;
};

/// `[results, heads, channels]`.
Tensor mix_rows(const Mixture& mixture, Site site);

/// Rows of `x`, bit for bit, for a 1-D index that is in range. -1 gives zeros. It takes float8.
Tensor picked_rows(const Tensor& x, const Tensor& index, Site site);

/// For lists that are contiguous int64 and in range: the dot product of row `left[n]` of `a` and
/// row `right[n]` of `b`. It has no derivative.
Tensor paired_dots(const Tensor& a, const Tensor& left, const Tensor& b, const Tensor& right,
                   DType dtype, Site site);

}  // namespace eaves
