// Argument checks that the norms share.
#pragma once

#include "ops/operator.h"

namespace eaves {

// Adding -0 changes nothing, not even the sign of a zero.
inline constexpr double kNoBias = -0.0;

/// An optional weight or bias of the given shape, or the number that stands in for it.
inline Tensor weight_or(double absent, const Tensor& w, const Dims& shape,
                        std::string_view argument, std::string_view source,
                        Site site = EAVES_CALLER) {
  if (!w.defined()) return absent;
  require_floating(w, argument, site);
  require_shape(w, shape, argument, source, site);
  return w;
}

inline void require_eps(double eps, Site site = EAVES_CALLER) {
  require(eps >= 0, "eps", "zero or more", eps, site);
}

}  // namespace eaves
