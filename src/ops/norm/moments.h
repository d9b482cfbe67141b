#pragma once

#include "ops/operator.h"

namespace eaves {

/// Gives the centred row, its mean and its variance. The second pass also measures what rounding
/// left of the mean, so that a constant row gives zeros however large it is.
EAVES_FN auto moments(Row auto x) {
  const auto rough = mean(x);
  const auto centered = x - rough;
  const auto [rest, power] = means(centered, square(centered));
  const auto variance = power - square(rest);
  return pack(centered - rest, rough + rest, select(variance < 0, 0, variance));
}

/// Gives the normalised row, its mean and its inverse deviation. Its Jacobian is symmetric.
EAVES_FN auto standardize(Row auto x, double eps) {
  const auto [centered, center, variance] = moments(x);
  const auto rstd = rsqrt(variance + eps);
  return pack(centered * rstd, center, rstd);
}

/// The core of `layer_norm` or of `rms_norm`, chosen at run time so that fused kernels serve both.
struct Normalizer {
  double eps;
  bool centered;

  /// Gives the normalised row and its inverse deviation. Its Jacobian is symmetric.
  EAVES_FN auto operator()(Row auto x) const {
    using N = decltype(mean(x));
    const N rough = centered ? mean(x) : N(0);
    const auto shifted = x - rough;
    const auto [drift, power] = means(shifted, square(shifted));
    const N rest = centered ? drift : N(0);
    const auto variance = power - square(rest);
    const auto rstd = rsqrt(select(variance < 0, 0, variance) + eps);
    return pack((shifted - rest) * rstd, rstd);
  }
};

}  // namespace eaves
