// Argument checks for tokens, and the experts that they have chosen.
#pragma once

#include "ops/operator.h"

namespace eaves {

inline void require_tokens(const Tensor& x, Site site) {
  require_array(x, "x", site);
  require(x.rank() == 2, "x", "a row for each token", x.shape(), site);
}

/// `active`, with a value for each token or choice, as a matrix. It may be left out.
inline Tensor checked_mask(const Tensor& active, const Tensor& ids, Site site) {
  if (!active.defined()) return active;
  require_dtype(active, active.dtype() == DType::boolean, "active", "bool", site);
  require(active.shape() == ids.shape() || active.shape() == Dims(ids.size(0)), "active",
          "a value for each token or choice of " + text(ids.shape()), active.shape(), site);
  return active.rank() == 1 ? unsqueezed(active, 1) : active;
}

/// Checks for a matrix of integers with a row for each of `tokens`, or for any number.
inline void require_choices(const Tensor& ids, std::optional<std::int64_t> tokens,
                            const char* argument, Site site) {
  require_integers(ids, argument, site);
  require(ids.rank() == 2 && ids.size(0) == tokens.value_or(ids.size(0)), argument,
          tokens ? "a row for each of " + text(*tokens) + " tokens" : "a row for each token",
          ids.shape(), site);
}

}  // namespace eaves
