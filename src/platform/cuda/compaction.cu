// The compaction kernels. A warp takes a block of marks, with a lane for each bit of a word.
#include "platform/compaction.h"
#include "platform/cuda/space.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

static_assert(kMarkBlock == kWarp * kWarp);

Grid warps_for(std::int64_t length) { return grid_for(ceil_div(length, kMarkBlock) * kWarp); }

template <class T>
EAVES_KERNEL(kBlock)
mark_kernel(const __grid_constant__ MarkKernel job) {
  const std::int64_t block = thread_number() / kWarp;
  if (block * kMarkBlock >= job.length) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const T* x = static_cast<const T*>(job.x);
  const auto magnitude = static_cast<T>(job.magnitude);
  unsigned passed = 0;  // All loads come before any vote, so that they overlap.
  EAVES_UNROLL
  for (int round = 0; round < kWarp; ++round) {
    const std::int64_t i = block * kMarkBlock + round * kWarp + lane;
    if (i >= job.length) continue;
    const bool passes =
        job.starts ? i == 0 || differ(x[i], x[i - 1], magnitude, static_cast<T>(job.highest))
                   : (x[i] & magnitude) != 0;
    passed |= (passes ? 1U : 0U) << round;
  }
  unsigned own = 0;
  int count = 0;
  for (int round = 0; round < kWarp; ++round) {
    const unsigned word = __ballot_sync(kWholeWarp, ((passed >> round) & 1U) != 0);
    count += __popc(word);
    if (round == lane) own = word;
  }
  job.bits[thread_number()] = own;
  if (lane == 0) job.counts[block] = count;
}

// Calls f(position, marks before it, whether it is marked) for each of this lane's elements.
template <class F>
EAVES_DEVICE void for_elements(const MarkedSet& marks, F f) {
  const std::int64_t block = thread_number() / kWarp;
  if (block >= marks.blocks()) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  std::int64_t passed = marks.before(block);
  for (int round = 0; round < kWarp; ++round) {
    const unsigned word = marks.bits[block * kWarp + round];
    const std::int64_t i = block * kMarkBlock + round * kWarp + lane;
    const std::int64_t before = passed + __popc(word & ((1U << lane) - 1));
    // A count that the caller gave may be wrong, and its check has not been waited for.
    if (i < marks.length) f(i, before, ((word >> lane) & 1U) != 0 && before < marks.count);
    passed += __popc(word);
  }
}

template <class T>
EAVES_KERNEL(kBlock)
compact_kernel(const __grid_constant__ CompactKernel job) {
  const T* from = static_cast<const T*>(job.from);
  T* to = static_cast<T*>(job.to);
  for_elements(job.marks, [&](std::int64_t i, std::int64_t before, bool marked) {
    if (job.spreads) {
      to[i] = marked ? from[before] : T{0};
    } else if (marked) {
      to[before] = from[i];
    }
  });
}

struct Sizes {
  Divider of[kMaxRank];
};

EAVES_KERNEL(kBlock)
locate_kernel(const __grid_constant__ LocateKernel job, const __grid_constant__ Sizes sizes) {
  for_elements(job.marks, [&](std::int64_t i, std::int64_t before, bool marked) {
    if (!marked) return;
    EAVES_ROLLED
    for (int axis = job.rank - 1; axis > 0; --axis)
      job.indices[axis * job.marks.count + before] = sizes.of[axis].take(i);
    job.indices[before] = i;
  });
}

EAVES_KERNEL(kBlock)
number_kernel(const __grid_constant__ NumberKernel job) {
  for_elements(job.marks, [&](std::int64_t i, std::int64_t before, bool marked) {
    job.numbers[i] = marked ? before : before - 1;
  });
}

void mark(const Plan& plan, const MarkKernel& job) {
  math::visit_size(job.size,
                   [&]<class T>(T) { launch(plan, mark_kernel<T>, warps_for(job.length), job); });
}

void compact(const Plan& plan, const CompactKernel& job) {
  math::visit_size(job.size, [&]<class T>(T) {
    launch(plan, compact_kernel<T>, warps_for(job.marks.length), job);
  });
}

void locate(const Plan& plan, const LocateKernel& job) {
  Sizes sizes = {};
  for (int axis = 0; axis < job.rank; ++axis) sizes.of[axis] = Divider(job.shape[axis]);
  launch(plan, locate_kernel, warps_for(job.marks.length), job, sizes);
}

void number(const Plan& plan, const NumberKernel& job) {
  launch(plan, number_kernel, warps_for(job.marks.length), job);
}

const Register<MarkKernel, mark> registered_mark;
const Register<CompactKernel, compact> registered_compact;
const Register<LocateKernel, locate> registered_locate;
const Register<NumberKernel, number> registered_number;

}  // namespace
}  // namespace eaves::cuda
