#include "platform/cpu/map.h"

#include "platform/cpu/fold.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/walker.h"

namespace eaves::cpu {

void run_map(const Plan& plan, const MapLoops& loops, const void* functor) {
  if (plan.summed != 0) return run_fold(plan, &loops, functor);
  constexpr std::int64_t kTask = 1024;
  const std::int64_t total = plan.count(0, plan.rank);
  // The elements before the output's first cache line go first, so that all tasks start on one.
  const Operand& out = *std::find_if(plan.out, plan.out + plan.outputs - 1,
                                     [](const Operand& y) { return y.data != nullptr; });
  const auto before_line = -reinterpret_cast<std::intptr_t>(out.data) & 63;
  const std::int64_t head = total < kGrain ? 0 : before_line / size_of(out.dtype);
  parallel(plan, ceil_div(total - head, kTask), total, [&](std::int64_t first, std::int64_t last) {
    Walker walker(plan, &loops, functor);
    if (first == 0) {
      walker.walk(head);
    } else {
      walker.seek(head + first * kTask);
    }
    walker.walk(std::min(total - head, last * kTask) - first * kTask);
  });
}

}  // namespace eaves::cpu
