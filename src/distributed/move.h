// A journey without a product, as one step with derivatives.
#pragma once

#include "distributed/journey.h"

namespace eaves {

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
