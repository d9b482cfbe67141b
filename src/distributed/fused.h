// A product with a collective before or after it, as one step with derivatives. The gradient of
// either kind's `a` is a step of the other kind, along the same routes backward.
#pragma once

#include "distributed/journey.h"
#include "distributed/product.h"

namespace eaves {

struct Fusion {
  Routes routes;
  bool exchanges_first;
  Product product = {};
  DType dtype = DType::float32;
  std::optional<std::int64_t> chunks = {};
  std::string terms = {};
  bool returns_exchanged = false;
  bool adds_once = false;      ///< The bias and addend are the same on the ranks that are summed.
  bool is_replicated = false;  ///< All ranks get the same result, and bring the same gradient.

  /// `x` with the width, but none of the rows, that the product meets.
  Factors at_product(const Factors& x) const;
};

/// Other work, for while messages travel.
struct Meanwhile {
  std::function<void()> work = {};
  Arguments reads = {};  ///< No result may take their place until it is done.
};

/// The result and perhaps the exchanged `a`, as matrices. The caller has checked the product.
Tensors fuse(const Fusion& how, const Factors& x, Site site, const Meanwhile& meanwhile = {});

}  // namespace eaves
