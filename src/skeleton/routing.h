// Sorts the entries of a routing by expert: see platform/tasks/routing.h.
#pragma once

#include <optional>

#include "core/check.h"

namespace eaves {

struct RoutingLimits {
  std::int64_t first_expert;
  std::int64_t experts;
  std::optional<std::int64_t> capacity;
  std::int64_t first_row;
  std::int64_t rows;
};

/// As moe_permute gives them.
struct Routed {
  Tensor row_map;
  Tensor order;
  Tensor experts;
  Tensor counts;
  Tensor offsets;
};

/// `ids` is a matrix of integers, or of bool. Those of other experts are dropped.
Routed route(const Tensor& ids, const RoutingLimits& limits, const char* argument, Site site);

/// The row of the matrix `x` that each of the routing's rows has, or zeros. `tokens` has their
/// numbers.
Tensor routed_rows(const Tensor& x, const Routed& routing, const Tensor& tokens, Site site);

}  // namespace eaves
