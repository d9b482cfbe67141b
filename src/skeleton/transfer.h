#pragma once

#include "core/check.h"

namespace eaves {

/// Writes `source`, broadcast and converted, to `target`, and waits for it. One of them is on the
/// host and the other on a GPU.
void transfer(const Tensor& target, const Tensor& source, Site site);

}  // namespace eaves
