// The rotate kernel. A thread takes two runs that hold each other's partners, or that are copied,
// from each of a few lines that share their angles. The tables are often larger than a line, and
// reading them for each would be more than the L2 cache can give.
#include "platform/cuda/run.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

// `kLine` counts the lines on the axis that shares angles.
enum Slot { kX, kCos, kSin, kLine, kOut, kSlots };

constexpr int kLines = 4;

struct RotateArguments {
  Operands<kSlots> operands;
  RotateKernel job;
  std::int64_t length;
  Divider per_row;       // Threads.
  std::int64_t turning;  // Those of them that take pairs.
  std::int64_t lines;
  std::int64_t x_step;  // From line to line.
  std::int64_t out_step;
};

// Two runs, as one.
template <class V>
struct Both {
  EAVES_DEVICE Both(const Run<V> (&runs)[2], const Format& format)
      : sides{runs[0].values(format), runs[1].values(format)} {}

  EAVES_DEVICE V& operator[](int i) { return sides[i / kRun<V>][i % kRun<V>]; }
  EAVES_DEVICE V operator[](int i) const { return sides[i / kRun<V>][i % kRun<V>]; }

  Values<V> sides[2];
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

  const int counts[] = {count(0), count(1)};
  const std::int64_t lines = a.lines - place.at[kLine];

  Run<V> runs[kLines][2];
  Run<V> angles[2][2];
  EAVES_UNROLL
  for (int side = 0; side < 2; ++side) {
    EAVES_UNROLL
    for (int line = 0; line < kLines; ++line) {
      runs[line][side] = Run<V>::load(operands.format(kX), address(kX, side) + line * a.x_step,
                                      line < lines ? counts[side] : 0);
    }
  }
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k) {
    const int slot = kCos + k / 2;
    angles[k / 2][k % 2] =
        Run<V>::load(operands.format(slot), address(slot, k % 2), turns ? counts[k % 2] : 0);
  }
  const Both<V> cos(angles[0], operands.format(kCos));
  const Both<V> sin(angles[1], operands.format(kSin));
  EAVES_UNROLL
  for (int line = 0; line < kLines; ++line) {
    if (line >= lines) break;
    Both<V> y(runs[line], operands.format(kX));
    const auto turn = [&](int i, int j) {
      const V lead = y[i];
      y[i] = lead * cos[i] + y[j] * (a.job.transposed ? sin[j] : -sin[i]);
      y[j] = y[j] * cos[j] + lead * (a.job.transposed ? -sin[i] : sin[j]);
    };
    if (halves) {
      EAVES_UNROLL
      for (int i = 0; i < kWidth; ++i) turn(i, i + kWidth);
    } else if (turns) {
      EAVES_UNROLL
      for (int i = 0; i < 2 * kWidth; i += 2) turn(i, i + 1);
    }
    EAVES_UNROLL
    for (int side = 0; side < 2; ++side) {
      Run<V>::store(operands.format(kOut), address(kOut, side) + line * a.out_step, counts[side],
                    y.sides[side]);
    }
  }
}

// Makes each step on the longest axis that shares angles cover kLines lines.
void group_lines(Plan& plan, RotateArguments& a) {
  plan.in[plan.inputs++] = counter();
  a.lines = 1;
  int shared = 0;
  for (int axis = 1; axis < plan.rank; ++axis) {
    const bool shares = plan.in[kCos].stride[axis] == 0 && plan.in[kSin].stride[axis] == 0;
    if (shares && plan.shape[axis] > a.lines) shared = axis, a.lines = plan.shape[axis];
  }
  if (shared == 0) return;
  a.x_step = plan.in[kX].stride[shared];
  a.out_step = plan.out[0].stride[shared];
  plan.shape[shared] = ceil_div(a.lines, kLines);
  plan.in[kX].stride[shared] *= kLines;
  plan.out[0].stride[shared] *= kLines;
  plan.in[kLine].stride[shared] = kLines;
}

void rotate(const Plan& given, const RotateKernel& job) {
  RotateArguments a = {.job = job, .length = given.shape[0]};
  Plan plan = given;
  group_lines(plan, a);
  // Runs start at the multiples of this.
  const std::int64_t grain = job.interleaved ? job.width : job.width / 2;
  const auto is_narrow = [](const Operand& x) { return x.dtype == DType::bfloat16; };
  const bool coarse = grain % kRun<Coarse> == 0 &&
                      std::all_of(plan.in, plan.in + kLine, is_narrow) && is_narrow(plan.out[0]);
  visit_compute<false>(plan, coarse, [&]<class V>(V) {
    Layout layout = lay_out_as<V>(plan, {.width = grain % kRun<V> == 0 ? kRun<V> : 1, .first = 1});
    keep_aligned<V>(layout.ports[kX].format, a.x_step);
    keep_aligned<V>(layout.ports[kOut].format, a.out_step);
    a.operands = layout;
    a.turning = ceil_div(job.width, 2 * kRun<V>);
    a.per_row = Divider(a.turning + ceil_div(a.length - job.width, 2 * kRun<V>));
    launch(plan, rotate_kernel<V>, grid_for(a.per_row.value() * layout.space.positions), a);
  });
}

const Register<RotateKernel, rotate> registered;

}  // namespace
}  // namespace eaves::cuda
