// The copy skeleton: moves elements, bit for bit. Every layout operator is some views and one call.
#pragma once

#include <vector>

#include "core/check.h"

namespace eaves {

/// A tensor, and the index in the result at which it starts.
struct Piece {
  Tensor x;
  Dims start;
};

/// A tensor of `shape`, with its axes in `order`, made of pieces of one dtype that cover it once.
Tensor assemble(const std::vector<Piece>& pieces, const Dims& shape, const Dims& order,
                Site site = EAVES_CALLER);

/// A copy of `x` with its axes in `order`, innermost first; by default a contiguous one.
Tensor arranged(const Tensor& x, const Dims& order = {}, Site site = EAVES_CALLER);

/// `base`, with `part` in place of the box that begins at `start`.
Tensor overlaid(const Tensor& base, const Tensor& part, const Dims& start, const Dims& order,
                Site site = EAVES_CALLER);

/// A view of the box of `shape` that begins at `start`.
Tensor box_of(Tensor whole, const Dims& start, const Dims& shape);

/// Writes `source`, broadcast and converted, to `target`, which it must not overlap. Between the
/// host and a GPU, it waits for the copy.
void copy_into(const Tensor& target, const Tensor& source, Site site = EAVES_CALLER);

/// A view of `x` that runs backward along `axis`. Derivatives do not follow it.
Tensor flipped(const Tensor& x, int axis);

}  // namespace eaves
