// The product kernel. A task is one segment of a bundle of neighbouring lines.
#include <numeric>
#include <utility>

#include "platform/algebra_jobs.h"
#include "platform/batch.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTile = 2048;

// `count` is a multiple of four vectors.
template <bool SkipsZeros>
double of_vectors(const float* x, std::int64_t count) {
  using Wide = FineLanes::Wide;
  Wide chains[] = {1, 1, 1, 1};
  for (const float* end = x + count; x != end;) {
    prefetch<4 * kLanes * sizeof(float)>(x);
    for (Wide& chain : chains) {
      const FineLanes factors = FineLanes::load(std::exchange(x, x + kLanes));
      chain = chain * Wide(SkipsZeros ? select(factors == 0, 1, factors) : factors);
    }
  }
  const Wide all = (chains[0] * chains[1]) * (chains[2] * chains[3]);
  double lanes[kLanes];
  std::memcpy(lanes, &all, sizeof lanes);
  return std::accumulate(lanes, lanes + kLanes, 1.0, std::multiplies());
}

// Reads values of S, and multiplies them as T.
template <class S, class T>
struct Multiplier {
  S skipped;  // It counts as 1. To skip nothing, it is 1.

  EAVES_FN T factor(S x) const { return static_cast<T>(x == skipped ? S{1} : x); }

  EAVES_FN T along(const S* x, std::int64_t count) const {
    T product = 1;
    std::int64_t i = 0;
    if constexpr (std::is_same_v<S, float>) {
      i = count & -(4 * kLanes);
      if (i > 0) product = skipped == 0 ? of_vectors<true>(x, i) : of_vectors<false>(x, i);
    } else if (count >= 32) {
      T chains[16];
      std::fill_n(chains, 16, 1);
      for (; i + 16 <= count; i += 16) prefetch<16 * sizeof(S)>(x + i), across(chains, x + i, 16);
      for (const T chain : chains) product *= chain;
    }
    for (; i < count; ++i) product *= factor(x[i]);
    return product;
  }

  EAVES_FN void across(T* __restrict products, const S* __restrict x, std::int64_t count) const {
#pragma omp simd
    for (std::int64_t j = 0; j < count; ++j) products[j] *= factor(x[j]);
  }
};

template <class S, class T>
void multiply_lines(const Plan& plan, const ProductKernel& job, DType staged) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const bool across = plan.shape[1] > 1 && std::abs(x.stride[1]) < std::abs(x.stride[0]);
  const std::int64_t bundle =
      std::min(plan.shape[1], across ? kTile : std::max<std::int64_t>(kTile / length, 1));
  const std::int64_t bundles = ceil_div(plan.shape[1], bundle);
  const std::int64_t segments = ceil_div(length, job.segment);
  const Gather gather = gather_for(x.dtype, staged);
  const Scatter scatter = scatter_for(y.dtype, plan.compute);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Multiplier<S, T> multiplier = {job.skips_zeros ? S{0} : S{1}};
    S tile[kTile + kTileSlack / sizeof(S)];
    T products[kTile];
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t segment = task % segments;
      const std::int64_t line = task / segments % bundles * bundle;
      const std::int64_t item = task / segments / bundles;
      const std::int64_t lines = std::min(bundle, plan.shape[1] - line);
      const std::int64_t end = std::min(length, (segment + 1) * job.segment);
      const char* start = batch_item(plan, x, 2, item) + line * x.stride[1];
      std::fill_n(products, lines, 1);
      for (std::int64_t at = segment * job.segment; at < end; at += kTile / bundle) {
        const std::int64_t count = std::min(kTile / bundle, end - at);
        const Block block = across ? Block{count, lines, x.stride[0], x.stride[1]}
                                   : Block{lines, count, x.stride[1], x.stride[0]};
        const char* run = start + at * x.stride[0];
        std::int64_t step = block.row_step;
        if (x.dtype != staged || block.column_step != sizeof(S)) {
          gather(reinterpret_cast<char*>(tile), run, block);
          run = reinterpret_cast<const char*>(tile);
          step = block.columns * static_cast<std::int64_t>(sizeof(S));
        }
        for (std::int64_t r = 0; r < block.rows; ++r, run += step) {
          if (across) {
            if (step == block.row_step) prefetch_run(run, 2 * step, lines * size_of(staged));
            multiplier.across(products, reinterpret_cast<const S*>(run), lines);
          } else {
            products[r] *= multiplier.along(reinterpret_cast<const S*>(run), count);
          }
        }
      }
      scatter(batch_item(plan, y, 2, item) + segment * y.stride[0] + line * y.stride[1],
              reinterpret_cast<const char*>(products), {1, lines, 0, y.stride[1], false});
    }
  };
  parallel(plan, segments * bundles * plan.count(2, plan.rank), plan.count(0, plan.rank), body);
}

void multiply(const Plan& plan, const ProductKernel& job) {
  const DType dtype = plan.in[0].dtype;
  if (plan.compute == DType::int64) {  // Unsigned, so that it may wrap.
    multiply_lines<std::int64_t, std::uint64_t>(plan, job, DType::int64);
  } else if (dtype == DType::float32 || size_of(dtype) <= 2) {
    multiply_lines<float, double>(plan, job, DType::float32);
  } else {
    multiply_lines<double, double>(plan, job, DType::float64);
  }
}

const Register<ProductKernel, multiply> registered;

}  // namespace
}  // namespace eaves::cpu
