#pragma once

#include <cstdint>
#include <functional>

#include "platform/plan.h"

namespace eaves::cpu {

/// A thread is worth waking for this many elements.
inline constexpr std::int64_t kGrain = 32768;

/// How many threads the plan may use.
int team_size(const Plan& plan);

/// `once` gives each thread one range, for a body that takes long to start.
enum class Sharing { balanced, once };

void run_on_threads(const Plan& plan, std::int64_t tasks, std::int64_t elements, Sharing sharing,
                    const std::function<void(std::int64_t, std::int64_t)>& body);

/// Calls `body(first, last)` on the threads for ranges of `tasks`, which cover `elements`.
/// Results must not depend on how the tasks are shared out.
template <class F>
void parallel(const Plan& plan, std::int64_t tasks, std::int64_t elements, const F& body,
              Sharing sharing = Sharing::balanced) {
  if (tasks < 2 || elements < 2 * kGrain) return body(0, tasks);
  run_on_threads(plan, tasks, elements, sharing, std::cref(body));
}

/// Whether stores should bypass the caches: when the outputs would not fit in them anyway, and
/// their lines have not just been read.
bool should_stream(const Plan& plan);

/// Makes this thread's streaming stores visible to others.
void finish_streaming();

}  // namespace eaves::cpu
