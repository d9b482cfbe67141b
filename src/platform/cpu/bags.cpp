// The bag kernel. A thread makes whole bags, and asks for later members' rows as it reads one.
#include <vector>

#include "math/pack.h"
#include "platform/cpu/combiner.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kShortBag = 64;

// Adds up N vectors of a bag's dense rows, from `column` on, in registers. The first columns ask
// for later rows whole, as memory delivers those fastest. A `Plain` bag has no weights or padding.
template <class S, bool Plain, int N>
EAVES_FN void add_piece(float* out, const Plan& plan, const BagKernel& job, std::int64_t bag,
                        std::int64_t column) {
  constexpr std::int64_t kLead = 16;
  const auto* weights = static_cast<const float*>(job.weights);
  const char* table = plan.in[0].data;
  const std::int64_t* rows = job.rows;
  const std::int64_t step = job.step;
  const std::int64_t end = job.bounds[bag + 1];
  const std::int64_t lead = std::min(kLead, job.members - end);
  const auto last_byte = static_cast<std::int64_t>(plan.shape[0] * sizeof(S)) - 1;
  std::int64_t count = end - job.bounds[bag];
  FineLanes sums[N];
  math::unrolled<N>([&](auto i) EAVES_INLINE { sums[i] = 0; });
  for (std::int64_t k = job.bounds[bag]; k < end; ++k) {
    if (column == 0) {
      constexpr int kBytes = (N * kLanes * sizeof(S) + 63) / 64 * 64;
      const char* later = table + rows[k + lead] * step;
      for (std::int64_t i = 0; i < last_byte; i += kBytes) prefetch<kBytes>(later, i);
      prefetch<1>(later, last_byte);
    }
    if (!Plain && rows[k] == job.skipped) {
      --count;
      continue;
    }
    const S* row = reinterpret_cast<const S*>(table + rows[k] * step) + column;
    const FineLanes weight = Plain || weights == nullptr ? 1 : weights[k];
    math::unrolled<N>([&](auto i) EAVES_INLINE {
      sums[i] = mul_add(FineLanes::load(row + i * kLanes), weight, sums[i]);
    });
  }
  const bool divides = job.combine == Combine::mean && count > 1;
  math::unrolled<N>([&](auto i) EAVES_INLINE {
    (divides ? sums[i] / count : sums[i]).store(out + column + i * kLanes);
  });
}

// For rows of at least two vectors. The last piece steps back to end with them.
template <class S, bool Plain>
void add_short_bag(float* out, const Plan& plan, const BagKernel& job, std::int64_t bag) {
  const std::int64_t columns = plan.shape[0];
  std::int64_t at = 0;
  for (; at + 8 * kLanes <= columns; at += 8 * kLanes)
    add_piece<S, Plain, 8>(out, plan, job, bag, at);
  if (at + 4 * kLanes <= columns) add_piece<S, Plain, 4>(out, plan, job, bag, at), at += 4 * kLanes;
  for (; at < columns; at += 2 * kLanes)
    add_piece<S, Plain, 2>(out, plan, job, bag, std::min(at, columns - 2 * kLanes));
}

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
  const bool plain = job.weights == nullptr && job.skipped < 0;
  auto* add = plain ? add_short_bag<float, true> : add_short_bag<float, false>;
  if (table.dtype == DType::bfloat16)
    add = plain ? add_short_bag<BFloat16, true> : add_short_bag<BFloat16, false>;
  const bool has_lanes = (table.dtype == DType::float32 || table.dtype == DType::bfloat16) &&
                         table.stride[0] == size_of(table.dtype) && adds(job.combine) &&
                         columns >= 2 * kLanes && columns <= 512;
  std::vector<Term> terms;
  for (std::int64_t bag = first; bag < last; ++bag) {
    const std::int64_t begin = job.bounds[bag];
    const std::int64_t end = job.bounds[bag + 1];
    if (has_lanes && end - begin <= kShortBag) {
      add(outlet.claim<float>(out.data + bag * out.stride[1], columns), plan, job, bag);
      continue;
    }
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
