#include "platform/cpu/row_tiles.h"

#include <algorithm>

#include "platform/cpu/parallel.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using V = FineLanes;

// How many elements ahead side-by-side rows are asked for.
constexpr int kAhead = 6;

// When neighbouring rows lie side by side, each element's values are already in lane order. They
// move a line at a time: one element of all rows.
template <int Bytes>
void split_line(const Tiles& tiles, std::int64_t j, const char* line, std::int64_t rows) {
  char* to = tiles.data + j * Bytes;
  for (std::int64_t r = 0; r < rows; r += kLanes, to += tiles.step, line += Bytes) {
    std::memcpy(to, line, Bytes);
  }
}

template <int Bytes>
void join_line(char* line, const Tiles& tiles, std::int64_t j, std::int64_t rows, bool stream) {
  const char* from = tiles.data + j * Bytes;
  for (std::int64_t r = 0; r < rows; r += kLanes, from += tiles.step, line += Bytes) {
    math::copy_vector<Bytes>(line, from, stream);
  }
}

// Whether lines can move as they are, with no conversion or padding.
bool is_direct(const Tiles& tiles, DType dtype, const Block& block) {
  return dtype == tiles.dtype && block.rows % kLanes == 0;
}

template <int Size>
void gather_lines(const Tiles& tiles, const char* source, DType dtype, const Block& block) {
  const Gather gather = gather_for(dtype, tiles.dtype);
  auto* spare = reinterpret_cast<char*>(tiles.spare);
  const bool direct = is_direct(tiles, dtype, block);
  std::memset(spare + block.rows * Size, 0, kLanes * Size);
  for (std::int64_t j = 0; j < block.columns; ++j, source += block.column_step) {
    prefetch_run(source, kAhead * block.column_step, block.rows * block.row_step);
    if (!direct) gather(spare, source, {1, block.rows, 0, block.row_step});
    split_line<kLanes * Size>(tiles, j, direct ? source : spare, block.rows);
  }
}

template <int Size>
void scatter_lines(char* target, DType dtype, const Tiles& tiles, const Block& block, bool stream) {
  const Scatter scatter = scatter_for(dtype, tiles.dtype);
  auto* spare = reinterpret_cast<char*>(tiles.spare);
  const bool direct = is_direct(tiles, dtype, block);
  const auto ends = reinterpret_cast<std::intptr_t>(target) | block.column_step | block.rows * Size;
  stream = stream && direct && ends % 64 == 0;
  for (std::int64_t j = 0; j < block.columns; ++j, target += block.column_step) {
    if (!stream) prefetch_run(target, kAhead * block.column_step, block.rows * block.row_step);
    join_line<kLanes * Size>(direct ? target : spare, tiles, j, block.rows, stream);
    if (!direct) scatter(target, spare, {1, block.rows, 0, block.row_step});
  }
}

float* tile_of(const Tiles& tiles, std::int64_t row) {
  return reinterpret_cast<float*>(tiles.data + row / kLanes * tiles.step);
}

}  // namespace

void gather_tiles(const Tiles& tiles, const char* source, DType dtype, const Block& block) {
  if (tiles.dtype == DType::bfloat16) return gather_lines<2>(tiles, source, dtype, block);
  if (block.row_step == size_of(dtype)) return gather_lines<4>(tiles, source, dtype, block);
  const std::int64_t length = block.columns;
  const std::int64_t rows = round_up(block.rows, kLanes);
  gather_for(dtype, DType::float32)(reinterpret_cast<char*>(tiles.spare), source, block);
  std::fill(tiles.spare + block.rows * length, tiles.spare + rows * length, 0.0F);
  for (std::int64_t r = 0; r < rows; r += kLanes) {
    for (std::int64_t j = 0; j < length; j += 4) {
      V four[4];
      V::load_columns(tiles.spare + r * length + j, length, four);
      for (int k = 0; k < 4; ++k) four[k].store(tile_of(tiles, r) + (j + k) * kLanes);
    }
  }
}

void scatter_tiles(char* target, DType dtype, const Tiles& tiles, const Block& block, bool stream) {
  if (tiles.dtype == DType::bfloat16) return scatter_lines<2>(target, dtype, tiles, block, stream);
  if (block.row_step == size_of(dtype))
    return scatter_lines<4>(target, dtype, tiles, block, stream);
  const std::int64_t length = block.columns;
  // Columns past a row's end spill into the next row, so the last columns go first.
  for (std::int64_t r = 0; r < block.rows; r += kLanes) {
    for (std::int64_t j = (length - 1) & -4; j >= 0; j -= 4) {
      V four[4];
      for (int k = 0; k < 4; ++k) four[k] = V::load(tile_of(tiles, r) + (j + k) * kLanes);
      V::store_columns(tiles.spare + r * length + j, length, four);
    }
  }
  scatter_for(dtype, DType::float32)(target, reinterpret_cast<const char*>(tiles.spare), block);
}

}  // namespace eaves::cpu
