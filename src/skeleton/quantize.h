// The quantise skeleton: see platform/tiles/quantize.h. It has no derivative.
#pragma once

#include "platform/tiles/quantize.h"
#include "skeleton/coding.h"

namespace eaves {

/// What values are stored as. Pairs are uint8.
struct Code {
  DType dtype;
  Packing packing = Packing::none;
};

struct Quantizing {
  struct Result {
    Code code;
    /// Its levels, rule and rounding. Blocks are `{rows, columns}` here, and 0 is a whole row.
    tiles::Stage stage = {};
    std::int64_t block[2] = {1, 0};
    bool is_whole_tensor = false;
    bool keeps_codes = true;  ///< Otherwise they go on to the next result.
  };

  Coding source;  ///< With at least two axes.
  tiles::Gate gate = {};
  Terms terms = {};
  std::vector<Result> results = {};
  Tensor offsets = {};  ///< Of groups of rows, for a source with two axes.
  bool counts = false;
  DType compute = DType::float32;
};

/// Gives each result's codes, scales and zero points, as far as it has them. Those of a result that
/// keeps no codes come last.
Tensors quantize_tiles(const Quantizing& how, Site site);

}  // namespace eaves
