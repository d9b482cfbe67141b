// Windows on the innermost one or two axes, as in channels-first images. A thread takes one pixel
// of several planes: neighbouring threads coalesce, and a tap's loads are in flight together.
#include "platform/cuda/window_planes.h"

#include <vector>

#include "math/composite.h"
#include "platform/cuda/run.h"

namespace eaves::cuda {
namespace {

// They are added in one float32 chain.
constexpr std::int64_t kMostTaps = 64;

template <class S>
constexpr int kPlanes = 32 / sizeof(S);

// The first items of a table say, as `offset`, where each output's taps begin.
struct alignas(8) Tap {
  int offset;
  float weight;
};

struct Side {
  Divider size;
  int table;
  int step;  // In the output.
};

struct Arguments {
  Address x;
  Address out;
  const Tap* taps;
  Side columns;
  Side rows;
  std::int64_t x_plane;  // Bytes from one to the next.
  std::int64_t out_plane;
  int planes;
  int threads;
};

template <class S>
EAVES_DEVICE float widened(S x) {
  if constexpr (std::is_same_v<S, math::Float16>) {
    return from_float16(x.bits);
  } else {
    return math::convert<float>(x);
  }
}

template <class S>
EAVES_DEVICE S narrowed(float x) {
  if constexpr (std::is_same_v<S, float>) {
    return x;
  } else {
    return {static_cast<std::uint16_t>(to_pair<S>(x, 0))};
  }
}

template <class S, Fold Kind>
EAVES_KERNEL(kBlock)
planes_kernel(const __grid_constant__ Arguments a) {
  if (thread_number() >= a.threads) return;
  auto group = static_cast<int>(thread_number());
  const int column = a.columns.size.take(group);
  const int row = a.rows.size.take(group);
  // The last group overlaps the one before, so that it is whole too.
  const int plane = min(group * kPlanes<S>, a.planes - kPlanes<S>);
  const Tap* const across = a.taps + a.columns.table + column;
  const Tap* const down = a.taps + a.rows.table + row;
  const int left = across[0].offset;
  const int right = across[1].offset;
  const int top = down[0].offset;
  const int bottom = down[1].offset;

  const bool has_taps = left < right && top < bottom;
  Fine totals[kPlanes<S>];
  EAVES_UNROLL
  for (Fine& total : totals) total = has_taps ? (Kind == Fold::sum ? -0.0F : -math::kInfinity) : 0;
  EAVES_ROLLED
  for (int i = top; i < bottom; ++i) {
    const Tap line = a.taps[i];
    EAVES_ROLLED
    for (int j = left; j < right; ++j) {
      const Tap tap = a.taps[j];
      Address from = moved(a.x, plane, a.x_plane) + line.offset + tap.offset;
      S x[kPlanes<S>];
      EAVES_UNROLL
      for (int k = 0; k < kPlanes<S>; ++k, from += a.x_plane) x[k] = memory_at<const S>(from);
      EAVES_UNROLL
      for (int k = 0; k < kPlanes<S>; ++k) {
        const Fine term = widened(x[k]);
        totals[k] = Kind == Fold::sum ? mul_add(term, line.weight * tap.weight, totals[k])
                                      : maximum(totals[k], term);
      }
    }
  }
  Address to = moved(moved(a.out, column, a.columns.step), row, a.rows.step);
  to = moved(to, plane, a.out_plane);
  EAVES_UNROLL
  for (int k = 0; k < kPlanes<S>; ++k, to += a.out_plane)
    memory_at<S>(to) = narrowed<S>(totals[k].raw);
}

Side add_table(std::vector<Tap>& taps, const TapTable& table, std::int64_t outputs,
               std::int64_t from, std::int64_t to) {
  const auto first = static_cast<int>(taps.size());
  for (std::int64_t i = 0; i <= outputs; ++i)
    taps.push_back({static_cast<int>(first + outputs + 1 + table.begin[i])});
  for (std::int64_t i = 0; i < table.begin[outputs]; ++i)
    taps.push_back(
        {static_cast<int>(table.position[i] * from), static_cast<float>(table.weight[i])});
  return {Divider(outputs), first, static_cast<int>(to)};
}

template <class S>
bool run_planes(const Plan& plan, const WindowKernel& job) {
  const std::int64_t* from = plan.in[0].stride;
  const std::int64_t* to = plan.out[0].stride;
  const int sides = job.tables[1] != nullptr ? 2 : 1;
  const std::int64_t planes = plan.count(sides, plan.rank);
  const std::int64_t threads = plan.count(0, sides) * ceil_div(planes, kPlanes<S>);
  bool suits = job.tables[0] != nullptr && planes >= kPlanes<S> && fits_int(planes + kPlanes<S>) &&
               fits_int(threads) && fits_int(from[sides]) && fits_int(to[sides]);
  for (int axis = sides; suits && axis < plan.rank; ++axis) {
    const std::int64_t before = plan.count(sides, axis);
    const bool is_even = from[axis] == from[sides] * before && to[axis] == to[sides] * before;
    suits = job.tables[axis] == nullptr && (is_even || plan.shape[axis] == 1);
  }
  std::int64_t most = 1;
  for (int axis = 0; suits && axis < sides; ++axis) {
    const TapTable& table = *job.tables[axis];
    most *= table.most_taps(plan.shape[axis]);
    suits = most <= kMostTaps && fits_int(table.input_size * from[axis]) && fits_int(to[axis]) &&
            fits_int(4 * kMostTaps * plan.shape[axis]);
  }
  if (!suits) return false;

  std::vector<Tap> taps;
  const Side columns = add_table(taps, *job.tables[0], plan.shape[0], from[0], to[0]);
  const Side rows = sides == 2 ? add_table(taps, *job.tables[1], plan.shape[1], from[1], to[1])
                               : add_table(taps, TapTable::single(), 1, 0, 0);
  const Scratch memory =
      upload(plan, taps.data(), std::ssize(taps) * static_cast<int>(sizeof(Tap)));
  launch(plan, job.fold == Fold::sum ? planes_kernel<S, Fold::sum> : planes_kernel<S, Fold::max>,
         grid_for(threads),
         Arguments{address_of(plan.in[0].data), address_of(plan.out[0].data), memory.get<Tap>(),
                   columns, rows, from[sides], to[sides], static_cast<int>(planes),
                   static_cast<int>(threads)});
  return true;
}

}  // namespace

bool try_planes(const Plan& plan, const WindowKernel& job) {
  const DType dtype = plan.in[0].dtype;
  if (dtype == DType::bfloat16) return run_planes<BFloat16>(plan, job);
  if (dtype == DType::float16) return run_planes<math::Float16>(plan, job);
  return dtype == DType::float32 && run_planes<float>(plan, job);
}

}  // namespace eaves::cuda
