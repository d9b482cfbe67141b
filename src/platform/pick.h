// One pass over targets that are class numbers: what the losses over classes do for each row.
#pragma once

#include "platform/teamwork.h"

namespace eaves {

/// A task is kRows rows. Operands are [outer, inner], and x and its gradient have the classes as a
/// third axis. Those without data are left out. A row's term is `-weight * x[target]`, or zero if
/// its target is ignored; without x, it is the weight.
struct PickKernel {
  static constexpr std::int64_t kRows = 1024;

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
    if (gradient.data != nullptr) {
      for_rows(task, team, [&](auto i, auto j, auto c, double weight) EAVES_INLINE {
        if (c < 0) return;
        const double g = read_real(address_in(grad, i, j), grad.dtype);
        write_real(address_in(gradient, i, j, c), gradient.dtype, -weight * g);
      });
      return;
    }
    double total = 0;
    for_rows(task, team, [&](auto i, auto j, auto c, double term) EAVES_INLINE {
      if (x.data != nullptr && c >= 0) term *= -read_real(address_in(x, i, j, c), x.dtype);
      if (terms.data != nullptr) write_real(address_in(terms, i, j), terms.dtype, term);
      total += term;
    });
    total = team.sum(total);
    if (sums != nullptr && team.member() == 0) sums[task] = total;
  }

 private:
  /// Calls f(i, j, the class, its weight); for a row that does not count, with -1 and 0.
  template <class Team, class F>
  EAVES_FN void for_rows(std::int64_t task, Team& team, F f) const {
    const std::int64_t first = task * kRows + team.member();
    const std::int64_t end = rows < (task + 1) * kRows ? rows : (task + 1) * kRows;
    std::int64_t i = 0;
    std::int64_t j = first;
    for (std::int64_t row = first; row < end; row += team.size(), j += team.size()) {
      if (j >= inner) i += j / inner, j %= inner;
      std::int64_t c = 0;
      memcpy(&c, address_in(target, i, j), sizeof c);
      if (ignores && c == ignored) {
        f(i, j, std::int64_t{-1}, 0.0);
      } else if (c < 0 || c >= classes) {
        if (suspects != nullptr) suspects[task] = c;
      } else {
        f(i, j, c, weights.data == nullptr ? 1 : read_real(address_in(weights, c), weights.dtype));
      }
    }
  }
};

}  // namespace eaves
