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

}  // namespace eaves
