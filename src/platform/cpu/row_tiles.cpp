#include "platform/cpu/row_tiles.h"

#include <algorithm>

#include "platform/cpu/parallel.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using V = FineLanes;

// When neighbouring rows lie side by side, each element's values are already in lane order.
bool lies_across(const Block& block, DType dtype) {
  return block.row_step == size_of(dtype) && block.rows > 1;
}

void prefetch_run(const char* p, std::int64_t ahead, std::int64_t bytes) {
  for (std::int64_t i = 0; i < bytes + 63; i += 64) prefetch<1>(p, ahead + i);
}

}  // namespace

void gather_tiles(float* tiles, const char* source, DType dtype, const Block& block, float* spare) {
  const Gather gather = gather_for(dtype, DType::float32);
  const std::int64_t length = block.columns;
  const std::int64_t rows = round_up(block.rows, kLanes);
  if (lies_across(block, dtype)) {
    std::fill(spare + block.rows, spare + rows, 0.0F);
    for (std::int64_t j = 0; j < length; ++j, source += block.column_step) {
      prefetch_run(source, 4 * block.column_step, block.rows * block.row_step);
      gather(reinterpret_cast<char*>(spare), source, {1, block.rows, 0, block.row_step});
      for (std::int64_t r = 0; r < rows; r += kLanes) {
        V::load(spare + r).store(tiles + r * length + j * kLanes);
      }
    }
    return;
  }
  gather(reinterpret_cast<char*>(spare), source, block);
  std::fill(spare + block.rows * length, spare + rows * length, 0.0F);
  // Columns past a row's end spill into the next tile, which is written later.
  for (std::int64_t r = 0; r < rows; r += kLanes) {
    for (std::int64_t j = 0; j < length; j += 4) {
      V four[4];
      V::load_columns(spare + r * length + j, length, four);
      for (int k = 0; k < 4; ++k) four[k].store(tiles + r * length + (j + k) * kLanes);
    }
  }
}

void scatter_tiles(char* target, DType dtype, const float* tiles, const Block& block, float* spare) {
  const Scatter scatter = scatter_for(dtype, DType::float32);
  const std::int64_t length = block.columns;
  if (lies_across(block, dtype)) {
    for (std::int64_t j = 0; j < length; ++j, target += block.column_step) {
      prefetch_run(target, 4 * block.column_step, block.rows * block.row_step);
      for (std::int64_t r = 0; r < block.rows; r += kLanes) {
        V::load(tiles + r * length + j * kLanes).store(spare + r);
      }
      scatter(target, reinterpret_cast<const char*>(spare), {1, block.rows, 0, block.row_step});
    }
    return;
  }
  // Columns past a row's end spill into the next row, so the last columns go first.
  for (std::int64_t r = 0; r < block.rows; r += kLanes) {
    for (std::int64_t j = (length - 1) & -4; j >= 0; j -= 4) {
      V four[4];
      for (int k = 0; k < 4; ++k) four[k] = V::load(tiles + r * length + (j + k) * kLanes);
      V::store_columns(spare + r * length + j, length, four);
    }
  }
  scatter(target, reinterpret_cast<const char*>(spare), block);
}

}  // namespace eaves::cpu
