// The input rows that the outer axes of a window mix.
#pragma once

#include <vector>

#include "platform/cpu/cursor.h"
#include "platform/cpu/mixer.h"
#include "platform/cpu/vector.h"
#include "platform/jobs.h"

namespace eaves::cpu {

/// Goes through the outputs of the axes from `axis` on, from number `first`.
class WindowTerms {
 public:
  WindowTerms(const Plan& plan, const WindowKernel& job, int axis, std::int64_t first)
      : plan_(plan), job_(job), axis_(axis), cursor_(plan.shape + axis, plan.rank - axis) {
    cursor_.seek(first);
    find_outer();
  }

  /// Of the current output. The caller may change them.
  EAVES_FN std::vector<Term>& terms() {
    terms_.clear();
    extend(outer_, axis_, terms_);
    return terms_;
  }

  EAVES_FN char* target() const {
    return plan_.out[0].data + cursor_.offset(plan_.out[0].stride + axis_);
  }

  /// There must be a next.
  EAVES_FN void advance() {
    cursor_.advance(1);
    if (cursor_.index(0) == 0) find_outer();
  }

 private:
  // Adds each of `terms` under each tap of the current output on `axis`.
  EAVES_FN void extend(const std::vector<Term>& terms, int axis, std::vector<Term>& longer) const {
    const TapTable* taps = job_.tables[axis];
    const std::int64_t i = cursor_.index(axis - axis_);
    for (const Term& term : terms) {
      const auto add = [&](std::int64_t position, double weight) EAVES_INLINE {
        const char* row = term.row + position * plan_.in[0].stride[axis];
        longer.push_back({row, row + kPrefetchBytes, term.weight * weight, term.step, term.dtype});
      };
      if (taps == nullptr) {
        add(i, 1);
      } else {
        for (std::int64_t k = taps->begin[i]; k < taps->begin[i + 1]; ++k)
          add(taps->position[k], taps->weight[k]);
      }
    }
  }

  void find_outer() {
    const Operand& x = plan_.in[0];
    outer_.assign(1, {x.data, nullptr, 1, x.stride[0], x.dtype});
    for (int axis = plan_.rank - 1; axis > axis_; --axis) {
      terms_.clear();
      extend(outer_, axis, terms_);
      outer_.swap(terms_);
    }
  }

  const Plan& plan_;
  const WindowKernel& job_;
  int axis_;
  Cursor cursor_;
  std::vector<Term> outer_;
  std::vector<Term> terms_;
};

}  // namespace eaves::cpu
