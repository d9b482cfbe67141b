#include "platform/cpu/run_sums.h"

#include <numeric>
#include <vector>

#include "math/pack.h"
#include "platform/batch.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using V = FineLanes;

// Each accumulator takes this many values, and is then added to its run's total.
constexpr std::int64_t kBlock = 64 * kStep<V>;

template <Summand What>
EAVES_FN V add(V sum, V x) {
  if constexpr (What == Summand::square) return mul_add(x, x, sum);
  return sum + (What == Summand::magnitude ? abs(x) : x);
}

// `count` is at least one vector.
template <Summand What, int K, class S>
void sum_of(const S* const* runs, std::int64_t count, double* results) {
  const S* p[K];
  V totals[K];
  math::unrolled<K>([&](auto k) EAVES_INLINE { p[k] = runs[k], totals[k] = 0; });
  const std::int64_t whole = count & -kStep<V>;
  for (std::int64_t start = 0; start < whole; start += kBlock) {
    V sums[K][2];
    math::unrolled<K>([&](auto k) EAVES_INLINE { sums[k][0] = sums[k][1] = 0; });
    for (std::int64_t i = start; i < std::min(whole, start + kBlock); i += kStep<V>) {
      math::unrolled<K>([&](auto k) EAVES_INLINE {
        if constexpr (K == 1) prefetch<kStep<V> * sizeof(S)>(p[k] + i);
        sums[k][0] = add<What>(sums[k][0], V::load(p[k] + i));
        sums[k][1] = add<What>(sums[k][1], V::load(p[k] + i + kLanes));
      });
    }
    math::unrolled<K>([&](auto k)
                          EAVES_INLINE { totals[k] = totals[k] + (sums[k][0] + sums[k][1]); });
  }
  for (std::int64_t i = whole; i < count; i += kLanes) {
    // The last vector steps back to end with the run. The lanes seen before are left out.
    const std::int64_t at = std::min(i, count - kLanes);
    const LaneMask seen = LaneMask::first(i - at);
    math::unrolled<K>([&](auto k) EAVES_INLINE {
      totals[k] = add<What>(totals[k], select(seen, 0, V::load(p[k] + at)));
    });
  }
  math::unrolled<K>([&](auto k) EAVES_INLINE { results[k] = totals[k].fold(std::plus()).first(); });
}

// By way of a float32 tile.
template <Summand What>
double sum_staged(const Run& run) {
  constexpr std::int64_t kTile = 2048;
  const Gather gather = gather_for(run.dtype, DType::float32);
  const std::int64_t size = size_of(run.dtype);
  alignas(64) float tile[kTile + kTileSlack / sizeof(float)];
  const float* const values = tile;
  double total = 0;
  for (std::int64_t done = 0; done < run.count; done += kTile) {
    const std::int64_t count = std::min(kTile, run.count - done);
    gather(reinterpret_cast<char*>(tile), run.data + done * size, {1, count, 0, size});
    std::fill_n(tile + count, kLanes, 0);
    double sum = 0;
    sum_of<What, 1>(&values, round_up(count, kLanes), &sum);
    total += sum;
  }
  return total;
}

template <Summand What, int K>
void sum_alike(const Run* runs, double* sums) {
  const auto read_as = [&]<class S>(S) {
    const S* starts[K];
    for (int k = 0; k < K; ++k) starts[k] = reinterpret_cast<const S*>(runs[k].data);
    sum_of<What, K>(starts, runs[0].count, sums);
  };
  if (runs[0].count >= kLanes && runs[0].dtype == DType::float32) return read_as(0.0F);
  if (runs[0].count >= kLanes && runs[0].dtype == DType::bfloat16) return read_as(BFloat16{});
  for (int k = 0; k < K; ++k) sums[k] = sum_staged<What>(runs[k]);
}

template <Summand What>
void sum_some(std::span<const Run> runs, double* sums) {
  const auto is_alike = [&](const Run& run) {
    return run.count == runs[0].count && run.dtype == runs[0].dtype;
  };
  if (runs.size() == kAbreast && std::ranges::all_of(runs, is_alike)) {
    return sum_alike<What, kAbreast>(runs.data(), sums);
  }
  for (const Run& run : runs) sum_alike<What, 1>(&run, sums++);
}

}  // namespace

void sum_abreast(std::span<const Run> runs, Summand summand, double* sums) {
  if (summand == Summand::value) return sum_some<Summand::value>(runs, sums);
  if (summand == Summand::square) return sum_some<Summand::square>(runs, sums);
  sum_some<Summand::magnitude>(runs, sums);
}

bool try_sum_rows(const Plan& plan, Summand summand) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  if (plan.fold != Fold::sum || plan.inner != 0 || plan.folded != 1 ||
      plan.compute != DType::float32 || length < PowerSumKernel::kShortest ||
      x.stride[0] != size_of(x.dtype) ||
      (x.dtype != DType::float32 && x.dtype != DType::bfloat16)) {
    return false;
  }
  const std::int64_t rows = plan.outer_count();
  const std::int64_t segment = round_up(ceil_div(length, ceil_div(length, kGrain)), 64);
  const std::int64_t segments = ceil_div(length, segment);
  const auto row_of = [&](const Operand& a, std::int64_t row) {
    return plan.rank == 2 ? a.data + row * a.stride[1] : batch_item(plan, a, 1, row);
  };
  const Scatter scatter = scatter_for(y.dtype, DType::float32);
  const auto finish = [&](std::int64_t row, double sum) {
    const auto result = static_cast<float>(plan.divisor == 1 ? sum : sum / plan.divisor);
    scatter(row_of(y, row), reinterpret_cast<const char*>(&result), {1, 1, 0, 0, false});
  };
  std::vector<double> partials(segments == 1 ? 0 : rows * segments);
  parallel(plan, rows * segments, rows * length, [&](std::int64_t first, std::int64_t last) {
    if (segments == 1) {
      const auto whole = [&](std::int64_t row) { return Run{row_of(x, row), length, x.dtype}; };
      return sum_runs(first, last, summand, whole, finish);
    }
    const auto part = [&](std::int64_t task) {
      const std::int64_t start = task % segments * segment;
      return Run{row_of(x, task / segments) + start * x.stride[0],
                 std::min(segment, length - start), x.dtype};
    };
    sum_runs(first, last, summand, part, [&](std::int64_t i, double sum) { partials[i] = sum; });
  });
  for (std::int64_t row = 0; segments > 1 && row < rows; ++row) {
    const auto own = partials.begin() + row * segments;
    finish(row, std::accumulate(own, own + segments, 0.0));
  }
  return true;
}

}  // namespace eaves::cpu
