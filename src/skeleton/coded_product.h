// Products of quantised or grouped matrices: see platform/tiles/product.h.
#pragma once

#include "skeleton/coding.h"

namespace eaves {

struct Grouping {
  Tensor offsets = {};  ///< Without them there are no groups, and leading axes are a batch.
  bool counts = false;
  bool splits_depth = false;
};

struct CodedProduct {
  Coding a;
  Coding b;
  DType dtype;
  Grouping groups = {};
  Tensor bias = {};        ///< It broadcasts to each matrix of the result, and may be the result.
  Terms after = {};        ///< Follow the bias.
  Tensors list = {};       ///< A matrix for each group of rows, in place of `b`'s values.
  Tensor whole_bias = {};  ///< Added before the scales, none of which may vary in depth.
  Tensor positions = {};   ///< `[out, in / 8]`, if `b` has only two values in four.
  bool sums_batch = false;

  Dims result_shape() const;
};

/// Without a batch, a list or anything after it, the bias has a derivative, and so have plain
/// operands.
Tensor coded_product(const CodedProduct& product, Site site);

}  // namespace eaves
