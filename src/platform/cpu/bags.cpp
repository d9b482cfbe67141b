// The bag kernel. A thread makes whole bags, and asks for later members' rows as it reads one.
#include <vector>

#include "platform/cpu/combiner.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

void combine_bags(const Plan& plan, const BagKernel& job, std::int64_t first, std::int64_t last) {
  const Operand& table = plan.in[0];
  const Operand& out = plan.out[0];
  const std::int64_t columns = plan.shape[0];
  const std::int64_t longest = longest_part(columns);
  const std::int64_t ahead =
      std::clamp<std::int64_t>(kPrefetchBytes / (columns * size_of(table.dtype)), 4, 32);
  Combiner combiner(plan.compute, job.combine, longest);
  ValueOutlet outlet(out, 0, plan.compute, longest, should_stream(plan));
  const auto weight = [&](std::int64_t k) {
    if (job.weights == nullptr) return 1.0;
    return plan.compute == DType::float32 ? static_cast<const float*>(job.weights)[k]
                                          : static_cast<const double*>(job.weights)[k];
  };
  std::vector<Term> terms;
  for (std::int64_t bag = first; bag < last; ++bag) {
    const std::int64_t begin = job.bounds[bag];
    const std::int64_t end = job.bounds[bag + 1];
    if (std::ssize(terms) < end - begin)
      terms.resize(end - begin, {nullptr, nullptr, 1, table.stride[0], table.dtype});
    for (std::int64_t column = 0; column < columns; column += longest) {
      const char* origin = table.data + column * table.stride[0];
      std::size_t count = 0;
      for (std::int64_t k = begin; k < end; ++k) {
        terms[count].row = origin + job.rows[k] * job.step;
        terms[count].later = origin + job.rows[std::min(k + ahead, job.members - 1)] * job.step;
        terms[count].weight = weight(k);
        count += job.rows[k] != job.skipped ? 1 : 0;
      }
      const std::int64_t run = std::min(longest, columns - column);
      char* to = out.data + bag * out.stride[1] + column * out.stride[0];
      combiner.combine(outlet.claim_bytes(to, run), {terms.data(), count}, run);
    }
  }
}

// The output is contiguous.
void find_maxima(const Plan& plan, const BagKernel& job, std::int64_t first, std::int64_t last) {
  const Operand& table = plan.in[0];
  const std::int64_t columns = plan.shape[0];
  const Gather gather = gather_for(table.dtype, DType::float64);
  const Scratch largest(columns * 8);
  const Scratch staged(columns * 8);
  double* __restrict best = largest.get<double>();
  const double* values = staged.get<double>();
  for (std::int64_t bag = first; bag < last; ++bag) {
    auto* __restrict rows = reinterpret_cast<std::int64_t*>(plan.out[0].data) + bag * columns;
    std::fill_n(rows, columns, -1);
    for (std::int64_t k = job.bounds[bag]; k < job.bounds[bag + 1]; ++k) {
      const std::int64_t row = job.rows[k];
      if (row == job.skipped) continue;
      prefetch_run(table.data + job.rows[std::min(k + 4, job.members - 1)] * job.step, 0,
                   std::min<std::int64_t>(columns * table.stride[0], kPrefetchBytes));
      gather(staged.get(), table.data + row * job.step, {1, columns, 0, table.stride[0], false});
      for (std::int64_t i = 0; i < columns; ++i) {
        const bool wins = rows[i] < 0 || !(values[i] <= best[i] || std::isnan(best[i]));
        best[i] = wins ? values[i] : best[i];
        rows[i] = wins ? row : rows[i];
      }
    }
  }
}

void bags(const Plan& plan, const BagKernel& job) {
  const std::int64_t work = (job.members + plan.shape[1]) * plan.shape[0];
  parallel(plan, plan.shape[1], work, [&](std::int64_t first, std::int64_t last) {
    job.gives_rows ? find_maxima(plan, job, first, last) : combine_bags(plan, job, first, last);
  });
}

const Register<BagKernel, bags> registered;

}  // namespace
}  // namespace eaves::cpu
