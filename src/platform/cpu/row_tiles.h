// The across form of rows: tiles of kLanes rows, stored element by element, so that a vector holds
// one element of each. Short rows then fill whole vectors, and so do rows along an outer axis.
#pragma once

#include "platform/cpu/transfer.h"

namespace eaves::cpu {

/// Each call moves a Block whose rows are the operand's rows. `spare` has room for all of it as
/// float32, rounded up to whole tiles. Missing rows of the last tile become zeros.
void gather_tiles(float* tiles, const char* source, DType dtype, const Block& block, float* spare);
void scatter_tiles(char* target, DType dtype, const float* tiles, const Block& block, float* spare);

}  // namespace eaves::cpu
