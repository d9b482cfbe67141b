// The skeleton of all collectives: rows travel along routes in stages, and while one stage is on
// its way, the next is made or the last is used.
#pragma once

#include "distributed/route.h"
#include "eaves/ops/quant.h"

namespace eaves {

struct Journey {
  Routes routes;
  Tensors from;            ///< Matrices, as for a Leg. Rows past the routes' are ignored,
  Tensors to;              ///< and here they become zero.
  std::string terms = {};  ///< What ranks must agree on besides, in words.
  std::optional<std::int64_t> chunks = {};
  DequantizeOptions decoding = {};
  bool is_in_place = false;  ///< An all-reduce: between its routes, rows lie in `to`.
  Routes uncut = {};         ///< The same journey in one part, if there is such a way.

  std::function<void(Span)> make = {};   ///< Computes these rows of `from`.
  std::function<void(Span)> use = {};    ///< Gets the rows of `to` that have arrived.
  std::function<void()> meanwhile = {};  ///< Other work, for when there would be nothing to do.
};

/// It does nothing in shape-only mode.
void travel(const Journey& journey, Site site);

/// How many stages suit a product of `rows`, if each stage's lie in so many `runs`.
std::int64_t stages_for(std::int64_t rows, std::int64_t runs, Device device);

}  // namespace eaves
