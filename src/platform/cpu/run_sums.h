// Sums of long contiguous runs. Several are read abreast, because a core gets more from memory
// with several streams than with one.
#pragma once

#include <algorithm>

#include "platform/algebra_jobs.h"
#include "platform/cpu/parallel.h"

namespace eaves::cpu {

enum class Summand { value, magnitude, square };

using Run = NormListKernel::Run;

inline constexpr int kAbreast = 4;

/// In float32, for runs of at most kGrain values. A run's sum does not depend on the others.
void sum_abreast(std::span<const Run> runs, Summand summand, double* sums);

/// Calls `put(i, sum)` with the sum of `run_at(i)`, for each i from `first` to `last - 1`.
template <class RunAt, class Put>
void sum_runs(std::int64_t first, std::int64_t last, Summand summand, RunAt run_at, Put put) {
  const std::int64_t share = (last - first) / kAbreast;
  const auto sum = [&](std::int64_t start, std::int64_t step, std::size_t count) {
    Run runs[kAbreast];
    double sums[kAbreast];
    for (std::size_t k = 0; k < count; ++k) runs[k] = run_at(start + k * step);
    sum_abreast({runs, count}, summand, sums);
    for (std::size_t k = 0; k < count; ++k) put(start + k * step, sums[k]);
  };
  for (std::int64_t i = first; i < first + share; ++i) sum(i, share, kAbreast);
  const std::int64_t rest = first + kAbreast * share;
  if (rest < last) sum(rest, 1, last - rest);
}

/// Does a fold's plan if it sums long contiguous rows of float32 or bfloat16.
bool try_sum_rows(const Plan& plan, Summand summand);

}  // namespace eaves::cpu
