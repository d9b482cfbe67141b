#pragma once

#include "skeleton/parts.h"

namespace eaves {

/// The elements whose index on `columns` is that on `rows` plus `offset`, along a last axis.
Part diagonal_of(const Dims& shape, std::int64_t offset, int rows, int columns);

}  // namespace eaves
