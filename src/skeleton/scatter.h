// Scatters that combine in any way, bags, and flat positions. None has derivatives of its own: see
// ops/index/combine.h. The terms are those of index.h.
#pragma once

#include "platform/index_jobs.h"
#include "skeleton/index.h"

namespace eaves {

/// Raises an error that names the first value of `index` that is out of range.
void check_index(const Tensor& index, Indexing indexing, const char* argument, Site site);

struct Combining {
  Combine combine;
  bool with_base = true;     ///< Otherwise the base counts only where nothing arrives.
  bool skips = false;        ///< Indices out of range are no error.
  bool keeps_order = false;  ///< The result lies as the base does, not contiguous.
  double weight = 1;         ///< Of the sources of a floating sum.
};

/// `base`, combined in order with `source` at `index` along the axis, and rounded once. `index`
/// broadcasts to `source`, which may cover only a corner of the other axes. With `last`, it has the
/// base's dtype. In place, the CPU's time and scratch grow with the indices, not with the base.
Tensor scatter_along(const Tensor& base, const Tensor& index, const Tensor& source,
                     const Indexed& how, const Combining& with, Site site = EAVES_CALLER);

/// `length` rows of sums: row `index[k]` gets `weights[k] * source[rows[k]]`. The three lists are
/// in range. `rows` is contiguous int64, and `weights` contiguous in the compute type, or left out.
Tensor scatter_picked(std::int64_t length, const Tensor& index, const Tensor& source,
                      const Tensor& rows, const Tensor& weights, Site site = EAVES_CALLER);

/// Groups of a table's rows. Both lists are contiguous int64, and in range.
struct Bags {
  Tensor rows;
  Tensor bounds;              ///< Bag b has the rows from bounds[b] to bounds[b + 1] - 1.
  std::int64_t skipped = -1;  ///< A row that does not count.

  std::int64_t size() const { return bounds.numel() - 1; }
};

/// Each bag's sum, mean or maximum; zeros for an empty one. `weights` are as for scatter_picked.
Tensor combine_bags(const Tensor& table, const Bags& bags, Combine combine, const Tensor& weights,
                    DType dtype, Site site = EAVES_CALLER);

/// The first row that holds each maximum; -1 for an empty bag.
Tensor bag_winners(const Tensor& table, const Bags& bags, Site site = EAVES_CALLER);

/// The flat positions, as contiguous int64, of coordinates in `shape` that broadcast together.
Tensor ravel(const Tensors& coordinates, const Dims& shape, Outside outside, const char* argument,
             Site site = EAVES_CALLER);

}  // namespace eaves
