// The kernels whose values follow from their positions.
#include "platform/cpu/outlet.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

// Elements `first` to `first + count - 1`, which lie on one line.
template <class T>
void fill_run(T* __restrict to, const SequenceKernel& job, std::int64_t first, int count) {
  if constexpr (std::is_integral_v<T>) {
    if (job.whole) {
      const std::uint64_t step = job.step;
      std::uint64_t value = job.first + first * step;
      for (int i = 0; i < count; ++i, value += step) to[i] = static_cast<T>(value);
      return;
    }
  }
  const SequenceKernel::Line line = job.lines[first < job.turn ? 0 : 1];
  const auto distance = static_cast<double>(first - line.origin);
  for (int i = 0; i < count; ++i)
    to[i] = math::convert<T>(line.at<std::is_integral_v<T>>(distance + i));
}

void fill_sequence(const Plan& plan, const SequenceKernel& job) {
  math::visit_storage(plan.out[0].dtype, [&]<class T>(T) {
    constexpr std::int64_t kSize = sizeof(T);
    constexpr std::int64_t kRun = 1024 / kSize;
    const std::int64_t total = plan.shape[0];
    parallel(plan, ceil_div(total, kRun), total, [&](std::int64_t first, std::int64_t last) {
      Outlet outlet(should_stream(plan));
      const std::int64_t end = std::min(total, last * kRun);
      for (std::int64_t i = first * kRun, count = 0; i < end; i += count) {
        count = std::min(kRun, (i < job.turn ? std::min(end, job.turn) : end) - i);
        char* to = outlet.claim(plan.out[0].data + i * kSize, count * kSize);
        fill_run(reinterpret_cast<T*>(to), job, i, static_cast<int>(count));
      }
    });
  });
}

void find_owners(const Plan& plan, const OwnersKernel& job) {
  // Most runs are short. Writing past them spares a branch that could not be predicted.
  constexpr std::int64_t kShort = 8;
  const auto* ends = reinterpret_cast<const std::int64_t*>(plan.in[0].data);
  auto* owners = reinterpret_cast<std::int64_t*>(plan.out[0].data);
  parallel(plan, plan.shape[0], plan.shape[0], [&](std::int64_t first, std::int64_t last) {
    std::int64_t run = std::upper_bound(ends, ends + job.runs, first) - ends;
    for (std::int64_t at = first; at < last; ++run) {
      const std::int64_t end = run < job.runs ? std::min(ends[run], last) : last;
      if (end - at <= kShort && at + kShort <= last) {
        std::fill_n(owners + at, kShort, run);
      } else {
        std::fill(owners + at, owners + end, run);
      }
      at = end;
    }
  });
}

const Register<SequenceKernel, fill_sequence> registered;
const Register<OwnersKernel, find_owners> registered_owners;

}  // namespace
}  // namespace eaves::cpu
