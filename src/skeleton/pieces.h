// The copy kernels, for skeletons that have their own launch and their own outputs.
#pragma once

#include "skeleton/copy.h"
#include "skeleton/launch.h"

namespace eaves {

/// The pieces have `target`'s dtype and cover it once.
void write_pieces(const Launch& launch, const std::vector<Piece>& pieces, const Tensor& target);

/// `source` has `target`'s dtype and shape.
void write_whole(const Launch& launch, const Tensor& source, const Tensor& target);

/// The same for lists of one dtype, in one launch.
void write_each(const Launch& launch, const Tensors& sources, const Tensors& targets);

/// `part` at `start`, and the slabs of `base` around it. `order` is the target's.
std::vector<Piece> pieces_around(const Tensor& base, const Tensor& part, const Dims& start,
                                 const Dims& order);

}  // namespace eaves
