// How a distance is put together from differences, for any plain number.
#pragma once

#include <cstdint>

#include "math/composite.h"

namespace eaves {

enum class MetricKind : std::uint8_t { count, absolute, square, largest, power };

template <MetricKind Kind>
struct Metric {
  /// How many terms are added before they join the total, so that rounding errors grow slowly.
  static constexpr std::int64_t kBlock = 256;

  double p;

  template <class V>
  EAVES_FN V add(V total, V gap) const {
    if constexpr (Kind == MetricKind::count) {
      return total + select(isnan(gap), gap, select(gap == 0, V(0), V(1)));
    } else if constexpr (Kind == MetricKind::square) {
      return mul_add(gap, gap, total);
    } else if constexpr (Kind == MetricKind::power) {
      return total + pow(abs(gap), V(p));
    } else {
      return merge(total, abs(gap));
    }
  }

  template <class V>
  static EAVES_FN V merge(V a, V b) {
    return Kind == MetricKind::largest ? maximum(a, b) : a + b;
  }

  template <class V>
  EAVES_FN V finish(V total) const {
    if constexpr (Kind == MetricKind::power) {
      return pow(total, V(1 / p));
    } else {
      return Kind == MetricKind::square ? sqrt(total) : total;
    }
  }
};

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class F>
EAVES_FN auto visit_metric(double p, F f) {
  if (p == 0) return f(Metric<MetricKind::count>{p});
  if (p == 1) return f(Metric<MetricKind::absolute>{p});
  if (p == 2) return f(Metric<MetricKind::square>{p});
  if (p == math::kInfinity) return f(Metric<MetricKind::largest>{p});
  return f(Metric<MetricKind::power>{p});
}

}  // namespace eaves
