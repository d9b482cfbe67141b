// The bag kernel. A thread has a run of one bag's columns, and takes the members in order.
#include "platform/cuda/combining.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

// `kBag` counts the bags.
enum Slot { kTable, kBag, kOut, kSlots };

template <class V>
EAVES_KERNEL(kBlock)
bag_kernel(const __grid_constant__ Operands<kSlots> operands,
           const __grid_constant__ BagKernel job) {
  if (thread_number() >= operands.space.positions) return;
  const Place<kSlots> place = operands.locate(thread_number());
  const auto* weights = static_cast<const typename V::Element*>(job.weights);
  Totals<V> totals(job.combine);
  const std::int64_t members =
      totals.take_rows(operands.format(kTable), place.count, job.bounds[place.at[kBag]],
                       job.bounds[place.at[kBag] + 1], [&](std::int64_t k) {
                         const std::int64_t row = job.rows[k];
                         return Member<V>{place.at[kTable] + row * job.step,
                                          weights == nullptr ? 1 : weights[k], row != job.skipped};
                       });
  totals.store(operands.format(kOut), place.at[kOut], place.count, members);
}

EAVES_KERNEL(kBlock)
winner_kernel(const __grid_constant__ Operands<kSlots> operands,
              const __grid_constant__ BagKernel job) {
  if (thread_number() >= operands.space.positions) return;
  const Place<kSlots> place = operands.locate(thread_number());
  std::int64_t winner = -1;
  Real best = 0;
  EAVES_ROLLED
  for (std::int64_t k = job.bounds[place.at[kBag]]; k < job.bounds[place.at[kBag] + 1]; ++k) {
    const std::int64_t row = job.rows[k];
    if (row == job.skipped) continue;
    // With load_one here, nvcc does not end.
    const Real x = math::visit_storage(operands.format(kTable).dtype, [&]<class S>(S) {
      return math::convert<double>(memory_at<const S>(place.at[kTable] + row * job.step));
    });
    if (winner < 0 || !(x <= best || isnan(best))) winner = row, best = x;
  }
  memory_at<std::int64_t>(place.at[kOut]) = winner;
}

void bags(const Plan& plan, const BagKernel& job) {
  Plan work = plan;
  work.inputs = kOut;
  work.in[kBag] = counter();
  work.in[kBag].stride[1] = 1;
  if (job.gives_rows) {
    const Operands<kSlots> operands = lay_out(work, {});
    return launch(work, winner_kernel, grid_for(operands.space.positions), operands, job);
  }
  const bool coarse =
      plan.in[kTable].dtype == DType::bfloat16 && plan.out[0].dtype == DType::bfloat16;
  visit_compute<false>(work, coarse, [&]<class V>(V) {
    Layout layout = lay_out_as<V>(work);
    keep_aligned<V>(layout.ports[kTable].format, job.step);
    launch(work, bag_kernel<V>, grid_for(layout.space.positions), Operands<kSlots>(layout), job);
  });
}

const Register<BagKernel, bags> registered;

}  // namespace
}  // namespace eaves::cuda
