// Argument checks that the quantising operators share.
#pragma once

#include <cmath>
#include <limits>

#include "math/quantize.h"
#include "ops/operator.h"

namespace eaves {

inline math::Levels require_levels(DType dtype, std::string_view argument = "dtype",
                                   Site site = EAVES_CALLER) {
  const std::optional<math::Levels> levels = math::levels_of(dtype);
  if (!levels)
    fail(Error::Kind::type, site, argument, "a quantised dtype such as int8", name(dtype));
  return *levels;
}

inline void require_scale(double scale, std::string_view argument, Site site = EAVES_CALLER) {
  require(scale > 0 && std::isfinite(scale), argument, "a positive, finite number", scale, site);
}

/// One value, or `count` of them; `absent` if it is left out.
inline Tensor one_or_each(double absent, const Tensor& given, std::int64_t count,
                          std::string_view argument, Site site = EAVES_CALLER) {
  if (!given.defined()) return absent;
  require_dtype(given, given.dtype() != DType::boolean, argument, "numbers", site);
  require_broadcasts(given, count, argument, site);
  return given;
}

/// `1 / scale` in the type that `x` computes in. Multiplying by it costs less than dividing.
Tensor inverse_scale(const Tensor& scale, const Tensor& x, std::int64_t count, const char* argument,
                     Site site = EAVES_CALLER);

/// For the rows of `x`.
inline math::RowQuantizer dynamic_quantizer(const Tensor& x, DType dtype,
                                            Site site = EAVES_CALLER) {
  const math::Levels levels = require_levels(dtype, "dtype", site);
  if (levels.low >= 0) fail(Error::Kind::type, site, "dtype", "a signed dtype", name(dtype));
  require(x.size(-1) > 0, "x", "a value in each row", x.shape(), site);
  return {levels, true,
          x.dtype() == DType::float64 ? std::numeric_limits<double>::min()
                                      : std::numeric_limits<float>::min()};
}

}  // namespace eaves
