// The across form of rows: tiles of kLanes rows, stored element by element, so that a vector holds
// one element of each. Short rows then fill whole vectors, and so do rows along an outer axis.
#pragma once

#include "platform/cpu/transfer.h"

namespace eaves::cpu {

struct Tiles {
  char* data;
  std::int64_t step;  ///< In bytes, with kTileSlack to spare.
  DType dtype;        ///< float32; or bfloat16, if the operand is and its rows lie side by side.
  float* spare;       ///< Room for all the tiles as float32.
};

// Each call moves a Block whose rows are the operand's rows.

/// Missing rows of the last tile become zeros.
void gather_tiles(const Tiles& tiles, const char* source, DType dtype, const Block& block);
void scatter_tiles(char* target, DType dtype, const Tiles& tiles, const Block& block, bool stream);

}  // namespace eaves::cpu
