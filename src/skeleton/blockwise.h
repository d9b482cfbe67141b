// Runs a function of tensors a block at a time, in every direction, so that what it makes on the
// way stays small. A backward computes each block again.
#pragma once

#include "skeleton/tiled.h"

namespace eaves {

struct Blockwise {
  struct Result {
    int axis;
    DType dtype;
  };

  std::int64_t length;
  std::int64_t step;
  /// For each argument, the axis that is cut, counted from the end; 0 if all blocks share it. One
  /// that is broadcast along its axis is shared too.
  std::vector<int> axes;
  std::vector<Result> results;
  unsigned varied = ~0U;
};

/// `f` should compute in float32 or wider, since its results are rounded afterwards. It is kept for
/// a backward, and so must capture by value.
Tensors in_blocks(const Arguments& arguments, const Blockwise& how, const Function& f, Site site);

/// How many rows of `width` values a block should have, and at least `fewest`.
std::int64_t rows_in_block(std::int64_t width, std::int64_t fewest, Device device);

}  // namespace eaves
