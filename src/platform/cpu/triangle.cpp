// The kernel of tril and triu. A task is a row, of which only the kept part is read.
#include "platform/algebra_jobs.h"
#include "platform/batch.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

void triangle(const Plan& plan, const TriangleKernel& job) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t size = size_of(y.dtype);
  const std::int64_t rows = plan.shape[1];
  const bool streams = should_stream(plan);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    Courier courier(streams);
    // Without a source, it writes zeros.
    const auto write = [&](char* to, const char* from, std::int64_t begin, std::int64_t end) {
      if (from == to) return;
      if (from == nullptr) {
        streams ? courier.send_zeros(to + begin, end - begin)
                : static_cast<void>(std::memset(to + begin, 0, end - begin));
      } else {
        streams ? courier.send(to + begin, from + begin, end - begin)
                : static_cast<void>(std::memcpy(to + begin, from + begin, end - begin));
      }
    };
    for (std::int64_t task = first; task < last;) {
      const char* source = batch_item(plan, x, 2, task / rows);
      char* target = batch_item(plan, y, 2, task / rows);
      for (std::int64_t row = task % rows; row < rows && task < last; ++row, ++task) {
        const std::int64_t edge = std::clamp<std::int64_t>(row + job.edge, 0, plan.shape[0]) * size;
        const char* from = source + row * x.stride[1];
        char* to = target + row * y.stride[1];
        write(to, job.upper ? nullptr : from, 0, edge);
        write(to, job.upper ? from : nullptr, edge, plan.shape[0] * size);
      }
    }
  };
  parallel(plan, plan.count(1, plan.rank), plan.count(0, plan.rank), body);
}

const Register<TriangleKernel, triangle> registered;

}  // namespace
}  // namespace eaves::cpu
