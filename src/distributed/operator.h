// Everything that a file of distributed operators needs.
#pragma once

#include "distributed/checks.h"
#include "distributed/move.h"
#include "distributed/named_groups.h"
#include "eaves/ops/distributed.h"
#include "eaves/ops/math.h"
#include "eaves/ops/norm.h"
#include "eaves/ops/reduction.h"
#include "ops/scaled/operands.h"
#include "skeleton/planning.h"

namespace eaves {

/// in_concert(), for work that has a result.
template <class F>
auto together(const Party& party, Site site, const F& work) {
  decltype(work()) result;
  in_concert(party, site, [&] { result = work(); });
  return result;
}

/// The norm is that of the unrounded sum.
inline NormedSum normed(const Tensor& sum, DType dtype, const Tensor& w, double eps) {
  const Tensor h = as_dtype(sum, compute_type(dtype));
  // The kernel's statistics have no backward.
  const RmsNormStats stats =
      any_variable({h, w})
          ? RmsNormStats{rms_norm(h, w, eps), rsqrt(add(mean(square(h), -1, true), eps))}
          : rms_norm_with_stats(h, w, eps);
  return {as_dtype(stats.y, dtype), as_dtype(sum, dtype), stats.rstd};
}

}  // namespace eaves
