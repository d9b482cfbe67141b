// The gather kernel, and the check of indices. A bad one fails an assertion, as in PyTorch: nothing
// else is reported by every kind of synchronisation. The process cannot use the device after that.
#undef NDEBUG
#include <cassert>
#include <cstdio>

#include "platform/cuda/indices.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

enum Slot { kX, kIndex, kOther, kOut, kSlots };

constexpr int kInFlight = 2;

struct Range {
  Range(const Plan& plan, const char* argument, std::int64_t first, std::int64_t last)
      : low(first), high(last) {
    std::snprintf(label, sizeof label, "%s: %s", plan.site, argument);
  }

  std::int64_t low;
  std::int64_t high;
  char label[64];
};

__device__ int reported = 0;

// Only the first thread to find a bad value speaks.
EAVES_OUTLINED void report(const Range& range, std::int64_t value) {
  if (atomicExch(&reported, 1) != 0) return;
  char label[sizeof range.label];
  EAVES_ROLLED
  for (std::size_t i = 0; i < sizeof label; ++i) label[i] = range.label[i];
  printf("%s: expected values from %lld to %lld, got %lld\n", label,
         static_cast<long long>(range.low), static_cast<long long>(range.high),
         static_cast<long long>(value));
  assert(value >= range.low && value <= range.high);
}

EAVES_KERNEL(kBlock)
check_kernel(const __grid_constant__ Operands<1> operands, const __grid_constant__ Range range) {
  if (thread_number() >= operands.space.positions) return;
  const std::int64_t value =
      load_index(operands.format(0).dtype, operands.locate(thread_number()).at[0]);
  if (value < range.low || value > range.high) report(range, value);
}

void check_range(const Plan& plan, const CheckRangeKernel& job) {
  const Operands<1> operands = lay_out(plan, {});
  launch(plan, check_kernel, grid_for(operands.space.positions), operands,
         Range(plan, job.argument, job.low, job.high));
}

struct GatherArguments {
  Operands<kSlots> operands;
  Indexing indexing;
  std::int64_t step;
  Range range;
};

template <class T>
EAVES_KERNEL(kBlock)
gather_kernel(const __grid_constant__ GatherArguments a) {
  const Operands<kSlots>& operands = a.operands;
  Place<kSlots> places[kInFlight];
  std::int64_t indices[kInFlight];
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) {
    const std::int64_t position = (std::int64_t{blockIdx.x} * kInFlight + u) * kBlock + threadIdx.x;
    places[u] = operands.locate(position);
    if (position >= operands.space.positions) places[u].count = 0;
    indices[u] =
        places[u].count > 0 ? load_index(operands.format(kIndex).dtype, places[u].at[kIndex]) : 0;
  }
  Items items[kInFlight];
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) {
    const std::int64_t row = a.indexing.resolve(indices[u]);
    if (row < 0 && places[u].count > 0 && operands.ports[kOther].data == 0) {
      report(a.range, indices[u]);
      places[u].count = 0;
    }
    items[u] = load_items<T>(row < 0 ? places[u].at[kOther] : places[u].at[kX] + row * a.step,
                             row < 0 ? operands.format(kOther).step : operands.format(kX).step,
                             places[u].count);
  }
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u)
    store_items<T>(places[u].at[kOut], operands.format(kOut).step, places[u].count, items[u]);
}

void gather(const Plan& given, const GatherKernel& job) {
  ResidentPlan plan(given);
  if (plan.inputs == kOther) plan.in[plan.inputs++] = counter();
  math::visit_size(size_of(plan.out[0].dtype), [&]<class T>(T) {
    const GatherArguments arguments = {
        lay_out(plan, {.width = plan.in[kIndex].stride[0] == 0 ? kItems<T> : 1}), job.indexing,
        job.step, Range(plan, job.argument, job.indexing.lowest(), job.indexing.bound - 1)};
    launch(plan, gather_kernel<T>,
           {ceil_div(arguments.operands.space.positions, kBlock * kInFlight)}, arguments);
  });
}

const Register<CheckRangeKernel, check_range> registered_check;
const Register<GatherKernel, gather> registered;

}  // namespace
}  // namespace eaves::cuda
