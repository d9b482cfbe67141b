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

inline void require_rows(const Tensor& x, std::string_view argument = "x",
                         Site site = EAVES_CALLER) {
  require_floating(x, argument, site);
  require(x.rank() > 0, argument, "at least one axis", x.shape(), site);
}

inline void require_addend(const Tensor& addend, const Tensor& x, std::string_view argument,
                           Site site = EAVES_CALLER) {
  require_floating(addend, argument, site);
  require_shape(addend, x.shape(), argument, "x's", site);
}

/// The weight and the bias of a norm over `x`'s last axis.
struct RowWeights {
  const char* name;  ///< Of the weight.
  Tensor weight;
  Tensor bias;
};

inline RowWeights row_weights(const Tensor& x, const char* name, const Tensor& weight,
                              const Tensor& bias, Site site = EAVES_CALLER) {
  require_rows(x, "x", site);
  return {name, weight_or(1, weight, x.size(-1), name, "x's last axis", site),
          weight_or(kNoBias, bias, x.size(-1), "bias", "x's last axis", site)};
}

}  // namespace eaves
