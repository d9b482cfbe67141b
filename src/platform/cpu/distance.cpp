// The kernels of distances. Some of the points are packed side by side, one to a lane.
#include "math/pack.h"
#include "platform/algebra_jobs.h"
#include "platform/batch.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/metrics.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kRows = 4;
constexpr std::int64_t kColumns = kStep<FineLanes>;
constexpr std::int64_t kWidestStrip = 512;
constexpr std::int64_t kFloat = sizeof(float);

// Calls f(row, vector) for a tile of registers.
template <class F>
EAVES_FN void each(F f) {
  math::unrolled<2 * kRows>([&](auto i) EAVES_INLINE { f(i / 2, i % 2); });
}

// `rows` is [kRows, depth] and `panel` is [depth, width]. Results lie kWidestStrip apart.
template <class M>
void measure(const M metric, float* results, const float* rows, const float* panel,
             std::int64_t depth, std::int64_t width) {
  FineLanes totals[kRows][2];
  each([&](int r, int c) EAVES_INLINE { totals[r][c] = 0; });
  for (std::int64_t k = 0; k < depth;) {
    FineLanes sums[kRows][2];
    each([&](int r, int c) EAVES_INLINE { sums[r][c] = 0; });
    for (const std::int64_t end = std::min(depth, k + M::kBlock); k < end; ++k, panel += width) {
      const FineLanes points[] = {FineLanes::load(panel), FineLanes::load(panel + kLanes)};
      each([&](int r, int c) EAVES_INLINE {
        sums[r][c] = metric.add(sums[r][c], rows[r * depth + k] - points[c]);
      });
    }
    each([&](int r, int c) EAVES_INLINE { totals[r][c] = M::merge(totals[r][c], sums[r][c]); });
  }
  for (std::int64_t r = 0; r < kRows; ++r) {
    for (std::int64_t c = 0; c < 2; ++c)
      metric.finish(totals[r][c]).store(results + r * kWidestStrip + c * kLanes);
  }
}

// A task is a band of the result's rows by a strip of its columns.
void distances(const Plan& plan, const DistanceKernel& job) {
  const Operand& a = plan.in[0];
  const Operand& b = plan.in[1];
  const Operand& y = plan.out[0];
  const std::int64_t depth = plan.shape[2];
  const std::int64_t fitting = ceil_div(32768, depth);  // Points that stay in the L2 cache.
  const std::int64_t strip = round_up(std::min({fitting, plan.shape[0], kWidestStrip}), kColumns);
  const std::int64_t band = round_up(std::min({fitting, plan.shape[1], 16 * kRows}), kRows);
  const std::int64_t strips = ceil_div(plan.shape[0], strip);
  const std::int64_t bands = ceil_div(plan.shape[1], band);
  const Scatter scatter = scatter_for(y.dtype, DType::float32);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch rows(band * depth * kFloat);
    const Scratch panels(strip * depth * kFloat);
    alignas(64) float results[kRows * kWidestStrip];
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t top = task % bands * band;
      const std::int64_t left = task / bands % strips * strip;
      const std::int64_t item = task / bands / strips;
      const std::int64_t height = std::min(band, plan.shape[1] - top);
      const std::int64_t width = std::min(strip, plan.shape[0] - left);
      for (std::int64_t j = 0; (task == first || top == 0) && j < width; j += kColumns) {
        gather_for(b.dtype, DType::float32)(
            panels.get() + j * depth * kFloat,
            batch_item(plan, b, 3, item) + (left + j) * b.stride[1],
            {depth, std::min(kColumns, width - j), b.stride[0], b.stride[1], false});
      }
      gather_for(a.dtype, DType::float32)(rows.get(),
                                          batch_item(plan, a, 3, item) + top * a.stride[1],
                                          {height, depth, a.stride[1], a.stride[0]});
      char* corner = batch_item(plan, y, 3, item) + top * y.stride[1] + left * y.stride[0];
      for (std::int64_t i = 0; i < height; i += kRows) {
        visit_metric(job.p, [&](auto metric) {
          for (std::int64_t j = 0; j < width; j += kColumns) {
            measure(metric, results + j, rows.get<float>() + i * depth,
                    panels.get<float>() + j * depth, depth, std::min(kColumns, width - j));
          }
        });
        for (std::int64_t r = 0; r < std::min(kRows, height - i); ++r) {
          scatter(corner + (i + r) * y.stride[1],
                  reinterpret_cast<const char*>(results + r * kWidestStrip),
                  {1, width, 0, y.stride[0], false});
        }
      }
    }
  };
  parallel(plan, bands * strips * plan.count(3, plan.rank), plan.count(0, plan.rank) / 2, body);
}

// Adds the pulls of `count` other points, [count, depth], to the `totals` of kRows coordinates of
// `width` points. Those are [kRows, width], and the `weights` [count, width].
template <bool Signs>
void pull(float* totals, const float* points, const float* others, const float* weights,
          std::int64_t count, std::int64_t depth, std::int64_t width) {
  FineLanes sums[kRows][2];
  each([&](int r, int c) EAVES_INLINE { sums[r][c] = 0; });
  for (std::int64_t j = 0; j < count; ++j, others += depth, weights += width) {
    const FineLanes weight[] = {FineLanes::load(weights), FineLanes::load(weights + kLanes)};
    each([&](int r, int c) EAVES_INLINE {
      FineLanes gap = FineLanes::load(points + r * width + c * kLanes) - others[r];
      if constexpr (Signs) gap = select(gap == 0, 0, copysign(FineLanes(1), gap));
      sums[r][c] = mul_add(gap, weight[c], sums[r][c]);
    });
  }
  each([&](int r, int c) EAVES_INLINE {
    float* total = totals + r * kColumns + c * kLanes;
    (FineLanes::load(total) + sums[r][c]).store(total);
  });
}

// A task is a slab of the coordinates of kColumns points.
void gradients(const Plan& plan, const DistanceGradientKernel& job) {
  constexpr std::int64_t kSlab = 64;
  constexpr std::int64_t kOthers = 128;
  const Operand& a = plan.in[0];
  const Operand& b = plan.in[1];
  const Operand& w = plan.in[2];
  const Operand& y = plan.out[0];
  const std::int64_t slabs = ceil_div(plan.shape[2], kSlab);
  const std::int64_t panels = ceil_div(plan.shape[1], kColumns);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch points(kSlab * kColumns * kFloat);
    const Scratch others(kOthers * kSlab * kFloat);
    const Scratch weights(kOthers * kColumns * kFloat);
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t start = task % slabs * kSlab;
      const std::int64_t top = task / slabs % panels * kColumns;
      const std::int64_t depth = std::min(kSlab, plan.shape[2] - start);
      const std::int64_t width = std::min(kColumns, plan.shape[1] - top);
      const auto at = [&](const Operand& x, std::int64_t row, std::int64_t column) {
        return batch_item(plan, x, 3, task / slabs / panels) + row * x.stride[1] +
               column * x.stride[0];
      };
      alignas(64) float totals[kSlab * kColumns] = {};
      gather_for(a.dtype, DType::float32)(points.get(), at(a, top, start),
                                          {depth, width, a.stride[0], a.stride[1], false});
      for (std::int64_t j = 0; j < plan.shape[0]; j += kOthers) {
        const std::int64_t count = std::min(kOthers, plan.shape[0] - j);
        gather_for(b.dtype, DType::float32)(others.get(), at(b, j, start),
                                            {count, depth, b.stride[1], b.stride[0], false});
        gather_for(w.dtype, DType::float32)(weights.get(), at(w, top, j),
                                            {count, width, w.stride[0], w.stride[1], false});
        for (std::int64_t k = 0; k < depth; k += kRows) {
          (job.signs ? pull<true> : pull<false>)(totals + k * kColumns,
                                                 points.get<float>() + k * width,
                                                 others.get<float>() + k, weights.get<float>(),
                                                 count, depth, width);
        }
      }
      for (std::int64_t k = 0; k < depth; ++k) {
        scatter_for(y.dtype, DType::float32)(at(y, top, start + k),
                                             reinterpret_cast<const char*>(totals + k * kColumns),
                                             {1, width, 0, y.stride[1], false});
      }
    }
  };
  parallel(plan, slabs * panels * plan.count(3, plan.rank), plan.count(0, plan.rank) / 2, body);
}

const Register<DistanceKernel, distances> registered;
const Register<DistanceGradientKernel, gradients> registered_gradients;

}  // namespace
}  // namespace eaves::cpu
