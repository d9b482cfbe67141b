// The kernels whose values follow from their positions.
#include "platform/cpu/outlet.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

// `x` cut to 14 bits, of which the last is set if anything was dropped. It rounds to 16 bits as `x`
// does, like math::round_to_odd, and takes no comparisons.
EAVES_FN float shortened(double x) {
  constexpr std::uint64_t kDropped = (std::uint64_t{1} << 39) - 1;
  const auto bits = math::bits_as<std::uint64_t>(x);
  return static_cast<float>(
      math::bits_as<double>((bits | ((bits & kDropped) + kDropped)) & ~kDropped));
}

// A run that starts at element `first`, and lies on one line.
template <class T>
void fill_run(T* __restrict to, const SequenceKernel& job, std::int64_t first, int count) {
  const SequenceKernel::Line line = job.lines[first < job.turn ? 0 : 1];
  const auto distance = static_cast<double>(first - line.origin);
  const auto value = [&](int i)
                         EAVES_INLINE { return line.at<std::is_integral_v<T>>(distance + i); };
  if constexpr (sizeof(T) == 2 && std::is_class_v<T>) {
    const auto bits = [&](int i)
                          EAVES_INLINE { return math::convert<T>(shortened(value(i))).bits; };
    auto* const words = reinterpret_cast<std::uint16_t*>(to);
    // There are so few such values that most runs of a long sequence hold only one.
    if (bits(0) == bits(count - 1)) return std::fill(words, words + count, bits(0));
    for (int i = 0; i < count; ++i) words[i] = bits(i);
  } else if (job.whole) {
    const std::uint64_t step = job.step;
    std::uint64_t next = job.first + first * step;
    for (int i = 0; i < count; ++i, next += step) to[i] = math::convert<T>(next);
  } else {
    for (int i = 0; i < count; ++i) to[i] = math::convert<T>(value(i));
  }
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
