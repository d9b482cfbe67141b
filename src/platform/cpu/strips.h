#pragma once

#include <algorithm>

#include "platform/cpu/parallel.h"

namespace eaves::cpu {

inline constexpr std::int64_t kNarrowestStrip = 256;

/// How wide to cut the rows of `tasks` pieces of work, `width` wide, so that every thread has some.
/// It is `widest` where that is enough, since long runs stream best. A kernel may use it if each
/// column's sum does not depend on it.
inline std::int64_t strip_for_team(const Plan& plan, std::int64_t tasks, std::int64_t width,
                                   std::int64_t widest) {
  const auto workers = std::min<std::int64_t>(team_size(plan), plan.count(0, plan.rank) / kGrain);
  const std::int64_t strips = workers < 2 ? 1 : ceil_div(2 * workers, tasks);
  return std::min(widest, round_up(ceil_div(width, strips), kNarrowestStrip));
}

}  // namespace eaves::cpu
