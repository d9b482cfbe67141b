// Checks of the arguments that several distributed operators take.
#pragma once

#include <optional>

#include "core/check.h"
#include "eaves/group.h"

namespace eaves {

/// Checks the options of these names.
void require_chunks(std::optional<std::int64_t> chunks, Site site);
void require_transfer(std::optional<DType> transfer, DType of, Site site);

/// Checks the arguments of a residual's norm, which must not fail after the ranks have met.
void require_norm(const Tensor& residual, const Tensor& w, double eps, Site site);

/// The rows of `x` that each rank gets, if its first axis is cut evenly.
std::int64_t rows_of_each(const Tensor& x, const Group& group, const char* argument, Site site);

}  // namespace eaves
