// The rotate kernel. A thread takes two runs that hold each other's partners, or that are copied.
#include "platform/cuda/run.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

enum Slot { kX, kCos, kSin, kOut, kSlots };

struct RotateArguments {
  Operands<kSlots> operands;
  RotateKernel job;
  std::int64_t length;
  Divider per_row;       // Threads.
  std::int64_t turning;  // Those of them that take pairs.
};

template <class V>
EAVES_KERNEL(kBlock)
rotate_kernel(const __grid_constant__ RotateArguments a) {
  constexpr int kWidth = kRun<V>;
  const Operands<kSlots>& operands = a.operands;
  std::int64_t row = thread_number();
  const std::int64_t number = a.per_row.take(row);
  if (row >= operands.space.positions) return;
  const Place<kSlots> place = operands.template locate<1>(row);
  const bool turns = number < a.turning;
  const bool halves = turns && !a.job.interleaved;
  const std::int64_t first = turns ? number * (halves ? kWidth : 2 * kWidth)
                                   : a.job.width + (number - a.turning) * 2 * kWidth;
  const std::int64_t starts[] = {first, first + (halves ? a.job.width / 2 : kWidth)};
  const std::int64_t end = turns ? a.job.width : a.length;
  const auto count = [&](int side) {
    const std::int64_t left = halves ? end / 2 - first : end - starts[side];
    return left < 0 ? 0 : (left < kWidth ? static_cast<int>(left) : kWidth);
  };
  const auto address = [&](int slot, int side) {
    return place.at[slot] + starts[side] * operands.format(slot).step;
  };

  Run<V> runs[kOut][2];
  EAVES_UNROLL
  for (int slot = 0; slot < kOut; ++slot) {
    EAVES_UNROLL
    for (int side = 0; side < 2; ++side) {
      runs[slot][side] = Run<V>::template load<true>(operands.format(slot), address(slot, side),
                                                     turns || slot == kX ? count(side) : 0);
    }
  }
  const auto at = [&](int slot, int i) { return runs[slot][i / kWidth].at(i % kWidth); };
  V y[2 * kWidth];
  const auto turn = [&](int i, int j) {
    y[i] = at(kX, i) * at(kCos, i) + at(kX, j) * (a.job.transposed ? at(kSin, j) : -at(kSin, i));
    y[j] = at(kX, j) * at(kCos, j) + at(kX, i) * (a.job.transposed ? -at(kSin, i) : at(kSin, j));
  };
  if (halves) {
    EAVES_UNROLL
    for (int i = 0; i < kWidth; ++i) turn(i, i + kWidth);
  } else if (turns) {
    EAVES_UNROLL
    for (int i = 0; i < 2 * kWidth; i += 2) turn(i, i + 1);
  } else {
    EAVES_UNROLL
    for (int i = 0; i < 2 * kWidth; ++i) y[i] = at(kX, i);
  }
  EAVES_UNROLL
  for (int side = 0; side < 2; ++side) {
    Run<V>::store(operands.format(kOut), address(kOut, side), count(side),
                  Values<V>::of([&](int i) { return y[side * kWidth + i]; }));
  }
}

void rotate(const Plan& plan, const RotateKernel& job) {
  // Runs start at the multiples of this.
  const std::int64_t grain = job.interleaved ? job.width : job.width / 2;
  const auto is_narrow = [](const Operand& x) { return x.dtype == DType::bfloat16; };
  const bool coarse = grain % kRun<Coarse> == 0 &&
                      std::all_of(plan.in, plan.in + kOut, is_narrow) && is_narrow(plan.out[0]);
  visit_compute<false>(plan, coarse, [&]<class V>(V) {
    const int width = grain % kRun<V> == 0 ? kRun<V> : 1;
    const std::int64_t turning = ceil_div(job.width, 2 * kRun<V>);
    const std::int64_t per_row = turning + ceil_div(plan.shape[0] - job.width, 2 * kRun<V>);
    const RotateArguments a = {lay_out_as<V>(plan, {.width = width, .first = 1}), job,
                               plan.shape[0], Divider(per_row), turning};
    launch(plan, rotate_kernel<V>, grid_for(per_row * a.operands.space.positions), a);
  });
}

const Register<RotateKernel, rotate> registered;

}  // namespace
}  // namespace eaves::cuda
