#pragma once

#include <algorithm>
#include <vector>

#include "math/composite.h"
#include "math/pack.h"
#include "platform/cpu/shuffles.h"
#include "platform/jobs.h"

namespace eaves::cpu {

/// A table's taps, regrouped for float32: each step is the kth tap of a vector of outputs.
class VectorTaps {
 public:
  VectorTaps(const TapTable& taps, std::int64_t count) : count_(count) {
    // From the end, so that what a row writes past itself is then replaced by the next row's start.
    for (std::int64_t i = (count - 1) / kLanes * kLanes; i >= 0; i -= kLanes) {
      const int lanes = static_cast<int>(std::min<std::int64_t>(kLanes, count - i));
      std::int64_t most = 1;
      for (int j = 0; j < lanes; ++j)
        most = std::max(most, taps.begin[i + j + 1] - taps.begin[i + j]);
      for (std::int64_t k = 0; k < most; ++k) steps_.push_back(step_for(taps, i, lanes, k));
      steps_.back().finishes = i;
    }
  }

  /// For `Rows` rows that lie `spacing` apart, into consecutive ones. A vector may be read past a
  /// row, and written past the last.
  template <bool Max, int Rows = 1>
  EAVES_FN void apply(float* out, const float* rows, std::int64_t spacing = 0) const {
    const FineLanes nothing = Max ? -math::kInfinity : -0.0;
    const std::int64_t count = count_;
    FineLanes totals[Rows];
    math::unrolled<Rows>([&](auto r) EAVES_INLINE { totals[r] = nothing; });
    for (const Step& step : steps_) {
      const FineLanes weights = FineLanes::load(step.weights);
      const auto take = [&](auto read) EAVES_INLINE {
        math::unrolled<Rows>([&](auto r) EAVES_INLINE {
          const FineLanes x = read(rows + r * spacing + step.base);
          FineLanes& total = totals[r];
          total = select(weights == 0, total, Max ? maximum(total, x) : mul_add(x, weights, total));
        });
      };
      if (step.shifts) {
        take([&](const float* p) EAVES_INLINE { return FineLanes::load(p); });
      } else if (step.reach <= kLanes) {
        take([&](const float* p) EAVES_INLINE { return look_up(p, step.lanes, false); });
      } else if (step.reach <= 2 * kLanes) {
        take([&](const float* p) EAVES_INLINE { return look_up(p, step.lanes, true); });
      } else {
        take([&](const float* p) EAVES_INLINE {
          float items[kLanes];
          for (int j = 0; j < kLanes; ++j) items[j] = p[step.lanes[j]];
          return FineLanes::load(items);
        });
      }
      if (step.finishes < 0) continue;
      float* to = out + step.finishes;
      const bool has_gaps = step.has_gaps;
      math::unrolled<Rows>([&](auto r) EAVES_INLINE {
        (has_gaps ? totals[r] + FineLanes::load(step.zeros) : totals[r]).store(to + r * count);
        totals[r] = nothing;
      });
    }
  }

 private:
  struct alignas(kVectorBytes) Step {
    std::int32_t lanes[kLanes];  // Positions, from `base`.
    float weights[kLanes];       // Zero where an output has no such tap.
    float zeros[kLanes];  // +0 where it has none at all; -0, which changes nothing, elsewhere.
    std::int64_t base;
    std::int64_t finishes;  // The first of the outputs that it completes, or -1.
    std::int32_t reach;
    bool shifts;  // Lane i reads position i.
    bool has_gaps;
  };

  static Step step_for(const TapTable& taps, std::int64_t first, int lanes, std::int64_t k) {
    Step step = {};
    const std::int64_t* begin = taps.begin + first;
    const auto has_tap = [&](int j) { return begin[j] + k < begin[j + 1]; };
    step.base = taps.input_size;
    step.finishes = -1;
    step.shifts = true;
    for (int j = 0; j < lanes; ++j) {
      if (has_tap(j)) step.base = std::min(step.base, taps.position[begin[j] + k]);
      step.zeros[j] = begin[j] < begin[j + 1] ? -0.0F : 0.0F;
      step.has_gaps = step.has_gaps || begin[j] == begin[j + 1];
    }
    for (int j = 0; j < lanes; ++j) {
      if (!has_tap(j)) continue;
      step.lanes[j] = static_cast<std::int32_t>(taps.position[begin[j] + k] - step.base);
      step.weights[j] = static_cast<float>(taps.weight[begin[j] + k]);
      step.reach = std::max(step.reach, step.lanes[j] + 1);
      step.shifts = step.shifts && step.lanes[j] == j;
    }
    return step;
  }

  std::int64_t count_;
  std::vector<Step> steps_;
};

}  // namespace eaves::cpu
