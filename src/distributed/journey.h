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

/// Checks the options of these names.
void require_chunks(std::optional<std::int64_t> chunks, Site site);
void require_transfer(std::optional<DType> transfer, DType of, Site site);

/// The rows of `x` that each rank gets, if its first axis is cut evenly.
std::int64_t rows_of_each(const Tensor& x, const Group& group, const char* argument, Site site);

/// A journey without a product, as one step with derivatives.
struct Move {
  std::function<Routes()> routes;  ///< Not called in shape-only mode, so it may read data.
  std::int64_t rows;               ///< Of the results.
  std::string terms = {};
  std::optional<DType> dtype = {};  ///< If given, the fields become one result, of this dtype.
  DequantizeOptions decoding = {};
  bool is_replicated = false;  ///< All ranks get the same result, and bring the same gradient.
};

Tensors moved_rows(const Tensors& fields, const Move& move, Site site);

}  // namespace eaves
