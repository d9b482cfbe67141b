// One pass over targets that are class numbers: what the losses over classes do for each row.
#pragma once

#include "platform/teamwork.h"

namespace eaves {

/// A task is kRows rows. Operands are [outer, inner], and x and its gradient have the classes as a
/// third axis. Those without data are left out. A row's term is `-weight * x[target]`, or zero if
/// its target is ignored; without x, it is the weight.
struct PickKernel {
  static constexpr std::int64_t kRows = 512;

  Teamwork work;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t classes;
  bool ignores;
  std::int64_t ignored;
  Operand target;  ///< int64
  Operand weights;
  Operand x;
  Operand terms;
  double* sums;            ///< Of each task's terms.
  std::int64_t* suspects;  ///< For each task, a target that is out of range, if it has one.
  Operand grad;            ///< Of the terms.
  Operand gradient;        ///< Written at the targets alone.

  template <class Team>
  EAVES_FN void operator()(std::int64_t task, Team& team) const {
    if (gradient.data != nullptr) return write_gradient(task, team);
    const double total = team.sum(sum_of_terms(task, team));
    if (sums != nullptr && team.member() == 0) sums[task] = total;
  }

 private:
  /// Calls f(i, j, target) for each of a member's rows.
  template <class Team, class F>
  EAVES_FN void for_rows(std::int64_t task, Team& team, F f) const {
    const std::int64_t first = task * kRows;
    const std::int64_t end = rows < first + kRows ? rows : first + kRows;
    const std::int64_t step = target.stride[1];
    std::int64_t row = first + team.member();
    while (row < end) {
      const std::int64_t i = row / inner;
      const std::int64_t start = i * inner;
      const char* line = address_in(target, i);
      for (const std::int64_t stop = end < start + inner ? end : start + inner; row < stop;
           row += team.size()) {
        f(i, row - start, *reinterpret_cast<const std::int64_t*>(line + (row - start) * step));
      }
    }
  }

  EAVES_FN bool is_class(std::int64_t c) const {
    return static_cast<std::uint64_t>(c) < static_cast<std::uint64_t>(classes);
  }
  EAVES_FN bool is_ignored(std::int64_t c) const { return ignores && c == ignored; }

  EAVES_FN double weight_of(std::int64_t c) const {
    return weights.data == nullptr ? 1 : read_real(address_in(weights, c), weights.dtype);
  }

  /// Each row is a cache miss, and the shorter the loop, the more of them overlap.
  template <class S, class Team>
  EAVES_FN double plain_sum(std::int64_t task, Team& team) const {
    double total = 0;
    for_rows(task, team, [&](auto i, auto j, std::int64_t c) EAVES_INLINE {
      if (!is_class(c) || is_ignored(c)) return;
      total -= math::convert<float>(*reinterpret_cast<const S*>(address_in(x, i, j, c)));
    });
    return total;
  }

  template <class Team>
  EAVES_FN double sum_of_terms(std::int64_t task, Team& team) const {
    if (x.data == nullptr && weights.data == nullptr && terms.data == nullptr) {
      std::int64_t counted = 0;
      for_rows(task, team, [&](auto /*i*/, auto /*j*/, std::int64_t c) EAVES_INLINE {
        counted += static_cast<int>(!is_ignored(c));
        if (!is_class(c) && !is_ignored(c) && suspects != nullptr) suspects[task] = c;
      });
      return static_cast<double>(counted);
    }
    if (weights.data == nullptr && terms.data == nullptr && suspects == nullptr) {
      if (x.dtype == DType::float32) return plain_sum<float>(task, team);
      if (x.dtype == DType::bfloat16) return plain_sum<math::BFloat16>(task, team);
    }
    double total = 0;
    for_rows(task, team, [&](auto i, auto j, std::int64_t c) EAVES_INLINE {
      double term = 0;
      if (is_class(c) && !is_ignored(c)) {
        term = weight_of(c);
        if (x.data != nullptr) term *= -read_real(address_in(x, i, j, c), x.dtype);
      } else if (!is_ignored(c) && suspects != nullptr) {
        suspects[task] = c;
      }
      if (terms.data != nullptr) write_real(address_in(terms, i, j), terms.dtype, term);
      total += term;
    });
    return total;
  }

  template <class Team>
  EAVES_FN void write_gradient(std::int64_t task, Team& team) const {
    for_rows(task, team, [&](auto i, auto j, std::int64_t c) EAVES_INLINE {
      if (!is_class(c) || is_ignored(c)) return;
      const double g = read_real(address_in(grad, i, j), grad.dtype);
      write_real(address_in(gradient, i, j, c), gradient.dtype, -weight_of(c) * g);
    });
  }
};

}  // namespace eaves
