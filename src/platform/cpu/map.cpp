#include "platform/cpu/map.h"

#include "platform/cpu/fold.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/walker.h"

namespace eaves::cpu {
namespace {

// One plan's elements, cut into tasks.
class Tasks {
 public:
  explicit Tasks(const Plan& plan) : total_(plan.count(0, plan.rank)) {
    const Operand& out = *std::find_if(plan.out, plan.out + plan.outputs - 1,
                                       [](const Operand& y) { return y.data != nullptr; });
    const auto before_line = -reinterpret_cast<std::intptr_t>(out.data) & 63;
    head_ = total_ < kGrain ? 0 : before_line / size_of(out.dtype);
  }

  std::int64_t count() const { return ceil_div(total_ - head_, kTask); }

  void run(Walker& walker, std::int64_t first, std::int64_t last) const {
    if (first == 0) {
      walker.walk(head_);
    } else {
      walker.seek(head_ + first * kTask);
    }
    walker.walk(std::min(total_ - head_, last * kTask) - first * kTask);
  }

 private:
  static constexpr std::int64_t kTask = 1024;

  std::int64_t total_;
  std::int64_t
      head_;  // Those before the output's first cache line, so that all tasks start on one.
};

}  // namespace

void run_map(const Plan& plan, const MapLoops& loops, const void* functor) {
  if (plan.summed != 0) return run_fold(plan, &loops, functor);
  std::int64_t tasks = 0;
  std::int64_t elements = 0;
  for (const Plan* part = &plan; part != nullptr; part = part->next) {
    tasks += Tasks(*part).count();
    elements += part->count(0, part->rank);
  }
  parallel(plan, tasks, elements, [&](std::int64_t first, std::int64_t last) {
    for (const Plan* part = &plan; part != nullptr && last > 0; part = part->next) {
      const Tasks own(*part);
      if (first < own.count()) {
        Walker walker(*part, &loops, functor);
        own.run(walker, std::max<std::int64_t>(first, 0), std::min(last, own.count()));
      }
      first -= own.count();
      last -= own.count();
    }
  });
}

}  // namespace eaves::cpu
