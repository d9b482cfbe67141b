// Lists of integers that describe ragged data. Each function checks its list, without waiting for a
// GPU, and gives contiguous int64 scratch.
#pragma once

#include "core/check.h"

namespace eaves {

/// `x`, whose values must be from `low` to `high`. It may be left out.
Tensor checked_list(const Tensor& x, std::int64_t low, std::int64_t high, const char* argument,
                    Site site);

/// Checks that `bounds`, 1-D int64, never fall and run from 0 to `total`.
void check_bounds(const Tensor& bounds, std::int64_t total, const char* argument,
                  Site site = EAVES_CALLER);

/// Offsets that rise from 0 to `total`. They may be left out.
Tensor checked_offsets(const Tensor& offsets, std::int64_t total, const char* argument, Site site);

/// 0, the `ends` of groups, and `total`. With `are_counts` the groups' sizes are given.
Tensor group_bounds(const Tensor& ends, bool are_counts, std::int64_t total, const char* argument,
                    Site site);

/// The differences of neighbours.
Tensor gaps_of(const Tensor& bounds);

/// 0 and the running sums of `counts`.
Tensor bounds_of(const Tensor& counts);

/// A block table, with 0 for the entries past each sequence's checked length.
Tensor checked_table(const Tensor& table, const Tensor& lengths, std::int64_t pages,
                     std::int64_t page_size, Site site);

/// `slots`, flattened, with -1 for those that are negative or that come again later.
Tensor last_slots(const Tensor& slots, std::int64_t rows, const char* argument, Site site);

/// Checks that no value of a checked list, but -1, comes twice.
void check_distinct(const Tensor& list, const char* argument, Site site);

/// Runs of positions. Run s has the rows from `bounds[s]` to `bounds[s + 1] - 1`, or without bounds
/// row s. Its first row begins at `starts[s]`, and each later one `stride` further on.
struct RowRuns {
  Tensor bounds;
  Tensor starts;  ///< Rows of one that is negative are all -1.
  std::int64_t stride = 1;
  Tensor table = {};  ///< Takes the positions of run s to slots.
  std::int64_t page_size = 1;
};

/// `[rows, columns]`: consecutive positions in each row.
Tensor positions_of(const RowRuns& runs, std::int64_t rows, std::int64_t columns);

}  // namespace eaves
