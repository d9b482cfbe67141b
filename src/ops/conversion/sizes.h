#pragma once

#include "core/check.h"

namespace eaves {

/// For a shape that the caller gives: no size is negative, and a tensor can have it.
inline void require_sizes(const Dims& shape, std::string_view argument, Site site = EAVES_CALLER) {
  std::int64_t volume = 1;
  for (const std::int64_t size : shape) {
    require(size >= 0, argument, "sizes of zero or more", shape, site);
    volume = checked_product(volume, size > 0 ? size : 1, argument, site);
  }
}

}  // namespace eaves
