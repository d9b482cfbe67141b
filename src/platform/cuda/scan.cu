// The scan kernel. A warp takes a segment of a line; one thread does where lines are short or lie
// side by side. Segments start from a scan of their totals. CUB's single-pass scan would save that
// second reading, but it adds floating values in an order that changes from run to run.
#include <cstdlib>
#include <cub/warp/warp_scan.cuh>

#include "platform/cuda/run.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr int kEach = 4;  // Neighbouring elements that one thread takes at a time.
constexpr std::int64_t kFewestRounds = 16;

struct ScanArguments {
  Operands<2> operands;
  Divider lines;
  std::int64_t length;
  std::int64_t segment;
  std::int64_t tasks;
  void* totals;  // [segments, lines], or null if there is one segment.
};

template <class V, int Team, bool Stores>
EAVES_KERNEL(kBlock)
scan_kernel(const __grid_constant__ ScanArguments a) {
  using T = typename V::Element;
  using Scan = cub::WarpScan<T>;
  const std::int64_t task = thread_number() / Team;
  if (task >= a.tasks) return;
  std::int64_t number = task;
  const Place<2> line = a.operands.template locate<1>(a.lines.take(number));
  const Format& from = a.operands.format(0);
  const Format& to = a.operands.format(1);
  const std::int64_t end =
      a.length - number * a.segment < a.segment ? a.length : (number + 1) * a.segment;
  const int member = static_cast<int>(threadIdx.x) % Team;
  T* const totals = static_cast<T*>(a.totals);
  V carried = Stores && number > 0 ? totals[task - a.lines.value()] : 0;
  for (std::int64_t round = number * a.segment; round < end; round += Team * kEach) {
    const std::int64_t first = round + member * kEach;
    V sums[kEach];
    EAVES_UNROLL
    for (int i = 0; i < kEach; ++i)
      sums[i] =
          first + i < end ? load_one<V>(line.at[0] + (first + i) * from.step, from.dtype) : V(0);
    EAVES_UNROLL
    for (int i = 1; i < kEach; ++i) sums[i] = sums[i - 1] + sums[i];
    V before = 0;
    V all = sums[kEach - 1];
    if constexpr (Team > 1) {
      const auto plus = [](T x, T y) { return (V(x) + V(y)).raw; };
      Scan(shared<typename Scan::TempStorage>()[threadIdx.x / kWarp])
          .ExclusiveScan(sums[kEach - 1].raw, before.raw, T{0}, plus, all.raw);
    }
    EAVES_UNROLL
    for (int i = 0; Stores && i < kEach; ++i) {
      if (first + i < end)
        store_one(line.at[1] + (first + i) * to.step, to.dtype, carried + before + sums[i]);
    }
    carried = carried + all;
  }
  if (!Stores && member == 0) totals[task] = carried.raw;
}

void scan(const Plan& plan, const ScanKernel& job);

template <class V, int Team>
void scan_lines(const Plan& plan) {
  const std::int64_t length = plan.shape[0];
  const std::int64_t lines = plan.count(1, plan.rank);
  const std::int64_t wanted = ceil_div(kResidentThreads, lines * Team);
  const std::int64_t segment =
      Team * kEach * std::max(ceil_div(length, wanted * Team * kEach), kFewestRounds);
  const std::int64_t segments = ceil_div(length, segment);
  const Scratch totals =
      segments > 1 ? Scratch(plan, segments * lines * static_cast<int>(sizeof(V))) : Scratch();
  const ScanArguments a = {
      lay_out(plan, {.first = 1}), Divider(lines), length, segment, segments * lines, totals.get()};
  Grid grid = grid_for(a.tasks * Team);
  grid.shared_bytes =
      kBlock / kWarp * sizeof(typename cub::WarpScan<typename V::Element>::TempStorage);
  if (segments > 1) {
    launch(plan, scan_kernel<V, Team, false>, grid, a);
    Plan of_totals = plan_beside(plan);
    of_totals.rank = 2;
    of_totals.shape[0] = segments;
    of_totals.shape[1] = lines;
    of_totals.compute = plan.compute;
    of_totals.inputs = of_totals.outputs = 1;
    of_totals.in[0] = of_totals.out[0] = {
        totals.get(), plan.compute, false, {lines * static_cast<int>(sizeof(V)), sizeof(V)}};
    scan(of_totals, {});
  }
  launch(plan, scan_kernel<V, Team, true>, grid, a);
}

void scan(const Plan& plan, const ScanKernel& /*job*/) {
  const std::int64_t* stride = plan.in[0].stride;
  const bool alone = plan.shape[0] <= 4 * kEach ||
                     (plan.shape[1] >= kWarp / 2 && std::abs(stride[1]) < std::abs(stride[0]));
  if (plan.compute == DType::float64)
    return alone ? scan_lines<Real, 1>(plan) : scan_lines<Real, kWarp>(plan);
  alone ? scan_lines<Integer, 1>(plan) : scan_lines<Integer, kWarp>(plan);
}

const Register<ScanKernel, scan> registered;

}  // namespace
}  // namespace eaves::cuda
