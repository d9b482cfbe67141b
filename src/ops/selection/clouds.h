// Point clouds of several sizes, stacked along one axis.
#pragma once

#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "skeleton/sizing.h"

namespace eaves {

/// Whether there are counts. It checks their shapes.
inline bool is_stacked(const BallQueryOptions& options, Site site = EAVES_CALLER) {
  const auto& [point_counts, centre_counts] = options;
  if (!point_counts.defined() && !centre_counts.defined()) return false;
  require_integers(point_counts, "point_counts", site);
  require_integers(centre_counts, "centre_counts", site);
  require(point_counts.rank() == 1, "point_counts", "one axis", point_counts.shape(), site);
  require_shape(centre_counts, point_counts.shape(), "centre_counts", "that of point_counts", site);
  return true;
}

/// Where each cloud ends among `total` points.
inline Tensor cloud_ends(const Tensor& counts, std::int64_t total, const char* argument,
                         Site site = EAVES_CALLER) {
  if (!counts.defined()) return {nullptr, DType::int64, 0};
  const auto count = first_outside(counts, 0, total, argument, site);
  require(!count, argument, "counts from 0 to " + text(total), count.value_or(0), site);
  Tensor ends = scan(counts, 0, DType::int64, false, site);
  const auto sum = first_outside(last_sum(ends), total, total, "the counts' sum", site);
  require(!sum, argument, "a sum of " + text(total), sum.value_or(0), site);
  return ends;
}

}  // namespace eaves
