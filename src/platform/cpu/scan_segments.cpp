// The kernels of segment sums. Each row of sums is the one above plus an element.
#include <numeric>

#include "platform/algebra_jobs.h"
#include "platform/batch.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kBand = 64;

// Writes whole vectors. `sums` are those of the row above, and become this row's.
EAVES_FN void next_row(float* row, double* sums, double x, std::int64_t diagonal,
                       std::int64_t length, const SegmentSumKernel& job) {
  const FineLanes fill = job.fill;
  std::int64_t j = 0;
  for (; j <= diagonal; j += kLanes) {
#pragma omp simd
    for (std::int64_t k = j; k < j + kLanes; ++k) {
      sums[k] = k < diagonal ? sums[k] + x : 0;
      row[k] = static_cast<float>(sums[k]);
    }
  }
  for (std::int64_t k = 0; k < j; k += kLanes) {
    const FineLanes sum = FineLanes::load(row + k);
    const LaneMask below = LaneMask::first(std::min<std::int64_t>(diagonal + 1 - k, kLanes));
    select(below, job.exp ? exp(sum) : sum, fill).store(row + k);
  }
  for (; j < length; j += kLanes) fill.store(row + j);
}

// A task is a band of rows.
void segment_sums(const Plan& plan, const SegmentSumKernel& job) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const std::int64_t bands = ceil_div(length, kBand);
  const std::int64_t elements = plan.count(0, plan.rank);
  const Gather gather = gather_for(x.dtype, DType::float64);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch line(length * static_cast<std::int64_t>(sizeof(double)));
    const Scratch above(length * static_cast<std::int64_t>(sizeof(double)));
    const auto* values = line.get<double>();
    auto* sums = above.get<double>();
    ValueOutlet outlet(y, 0, DType::float32, length,
                       elements * size_of(y.dtype) > plan.cache_bytes);
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t top = task % bands * kBand;
      const std::int64_t end = std::min(length, top + kBand);
      gather(line.get(), batch_item(plan, x, 2, task / bands), {1, end, 0, x.stride[1], false});
      double sum = 0;
      for (std::int64_t j = top - 1; j >= 0; --j) sums[j] = sum, sum += values[j];
      char* matrix = batch_item(plan, y, 2, task / bands);
      for (std::int64_t i = top; i < end; ++i) {
        next_row(outlet.claim<float>(matrix + i * y.stride[1], length), sums, values[i], i, length,
                 job);
      }
    }
  };
  parallel(plan, bands * plan.count(2, plan.rank), elements, body);
}

// Adds the first `count` products to `columns`, and gives their sum.
EAVES_FN double add_products(double* columns, const float* slopes, const float* grads,
                             std::int64_t count) {
  double lanes[kLanes] = {};
  for (std::int64_t j = 0; j < count; j += kLanes) {
    float terms[kLanes];
    select(LaneMask::first(std::min<std::int64_t>(count - j, kLanes)),
           FineLanes::load(slopes + j) * FineLanes::load(grads + j), 0)
        .store(terms);
#pragma omp simd
    for (int k = 0; k < kLanes; ++k) {
      columns[j + k] += terms[k];
      lanes[k] += terms[k];
    }
  }
  return std::accumulate(lanes, lanes + kLanes, 0.0);
}

// A task is a matrix.
void balance(const Plan& plan, const SegmentBalanceKernel& job) {
  const Operand& x = plan.in[0];
  const Operand& grad = plan.in[1];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const std::int64_t bytes = length * static_cast<std::int64_t>(sizeof(double));
  const Gather gather = gather_for(grad.dtype, DType::float32);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch values(bytes);
    const Scratch sums(bytes);
    const Scratch totals(bytes);
    const Scratch slopes(bytes);
    const Scratch grads(bytes);
    std::fill_n(slopes.get<float>(), length, 1);
    for (std::int64_t item = first; item < last; ++item) {
      gather_for(x.dtype, DType::float64)(values.get(), batch_item(plan, x, 2, item),
                                          {1, length, 0, x.stride[1], false});
      const char* row = batch_item(plan, grad, 2, item);
      for (std::int64_t i = 0; i < length; ++i, row += grad.stride[1]) {
        if (job.exp) {
          next_row(slopes.get<float>(), sums.get<double>(), values.get<double>()[i], i, i,
                   {true, 0});
        }
        prefetch_run(row, 8 * grad.stride[1], i * size_of(grad.dtype));
        gather(grads.get(), row, {1, std::min(round_up(i, 16), length), 0, grad.stride[0], false});
        totals.get<double>()[i] =
            -add_products(totals.get<double>(), slopes.get<float>(), grads.get<float>(), i);
      }
      scatter_for(y.dtype, DType::float64)(batch_item(plan, y, 2, item), totals.get(),
                                           {1, length, 0, y.stride[1], false});
    }
  };
  parallel(plan, plan.count(2, plan.rank), plan.count(0, plan.rank), body);
}

const Register<SegmentSumKernel, segment_sums> registered;
const Register<SegmentBalanceKernel, balance> registered_balance;

}  // namespace
}  // namespace eaves::cpu
