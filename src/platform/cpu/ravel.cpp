// The kernel that turns coordinates into flat positions.
#include <atomic>

#include "platform/cpu/indices.h"
#include "platform/cpu/parallel.h"
#include "platform/index_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

// Appends one coordinate to each position. False if any is outside.
template <Outside Kind>
bool append(std::uint64_t* __restrict flat, const std::int64_t* __restrict coordinates,
            std::int64_t count, std::int64_t size, bool first) {
  std::uint64_t signs = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::uint64_t at = brought_in(Kind, coordinates[i], size);
    signs |= at | (size - 1 - at);
    flat[i] = first ? at : flat[i] * size + at;
  }
  return signs >> 63 == 0;
}

// Brings coordinates to within one turn of their axis, in `near`. A float64 division is exact for
// those that int32 holds, and unlike an integer one it has vectors.
void shorten(std::int64_t* __restrict near, const std::int64_t* __restrict coordinates,
             std::int64_t count, std::int64_t size) {
  const auto divisor = static_cast<double>(size);
  std::uint64_t beyond = size;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<double>(static_cast<std::int32_t>(coordinates[i]));
    near[i] = static_cast<std::int32_t>(x - std::trunc(x / divisor) * divisor);
    beyond |= coordinates[i] + (std::uint64_t{1} << 31);
  }
  for (std::int64_t i = 0; beyond >> 32 != 0 && i < count; ++i) near[i] = coordinates[i] % size;
}

void ravel(const Plan& plan, const RavelKernel& job) {
  const std::int64_t total = plan.count(0, plan.rank);
  const Operand& out = plan.out[0];
  parallel(plan, total, total * plan.inputs, [&](std::int64_t first, std::int64_t last) {
    for_runs(plan.shape, plan.rank, first, last, [&](const Cursor& at, std::int64_t count) {
      auto* flat = reinterpret_cast<std::uint64_t*>(out.data + at.offset(out.stride));
      for (int k = 0; k < plan.inputs; ++k) {
        const Operand& x = plan.in[k];
        IndexReader reader(x);
        const std::int64_t* values = reader.read(x.data + at.offset(x.stride), count, x.stride[0]);
        const std::int64_t size = job.shape[k];
        std::int64_t near[IndexReader::kBatch];
        if (job.outside == Outside::wrap) shorten(near, values, count, size), values = near;
        auto* take =
            job.outside == Outside::error ? append<Outside::error> : append<Outside::from_end>;
        if (job.outside == Outside::clip) take = append<Outside::clip>;
        if (!take(flat, values, count, size, k == 0))
          std::atomic_ref(*job.failed).store(true, std::memory_order_relaxed);
      }
    });
  });
}

const Register<RavelKernel, ravel> registered;

}  // namespace
}  // namespace eaves::cpu
