#include "platform/cpu/tile_team.h"

#include "platform/cpu/box.h"

namespace eaves::cpu {

template <class V>
void TileTeam<V>::read_lines(Tile<V> to, const char* const* lines, int64_t rows, int64_t columns,
                             tiles::Format format) {
  const bool is_run = format.step == size_of(format.dtype);
  const int64_t bytes = is_run ? std::min<int64_t>(format.offset(columns), kPrefetchBytes / 2) : 0;
  const int64_t lead = std::clamp<int64_t>(kPrefetchBytes / 2 / (bytes + 1), 1, 8);
  const auto foresee = [&](int64_t i) {
    if (i < rows && lines[i] != nullptr) prefetch_run(lines[i], 0, bytes);
  };
  const Gather gather = gather_for(format.dtype, dtype_of<T>());
  const Block block = {1, columns, 0, format.step, false};
  for (int64_t i = 1; i < lead; ++i) foresee(i);
  for (int64_t i = 0; i < rows; ++i) {
    foresee(i + lead);
    T* row = &to.at(i, 0);
    if (lines[i] == nullptr) {
      std::fill_n(row, columns, 0);
    } else if (is_run && format.packing == tiles::Packing::none) {
      gather(reinterpret_cast<char*>(row), lines[i], block);
    } else {
      read_line(row, lines[i], format, columns);
    }
  }
}

template <class V>
void TileTeam<V>::transpose(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  if (columns == 0 || rows == 0) return;
  Box box = {reinterpret_cast<char*>(to.data), reinterpret_cast<char*>(from.data)};
  box.add({rows, kSize, kSize * from.step});
  box.add({columns, kSize * to.step, kSize});
  move_box(box, kSize);
}

// A run's last vector spills into the next run, or row, which is written later.
template <class V>
void TileTeam<V>::spread(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns, int64_t phase,
                         int64_t width) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t run = 0, first = -phase; first < columns; ++run, first += width) {
      const V x = from.at(i, run);
      for (int64_t j = std::max<int64_t>(first, 0); j < std::min(first + width, columns);
           j += kWidth)
        to.set(i, j, x);
    }
  }
}

// In blocks of depth: `b`'s stays in L1, and rounding errors grow slowly.
template <class V>
void TileTeam<V>::product(Tile<V> c, tiles::Factor<T> a, tiles::Factor<T> b, int64_t rows,
                          int64_t columns, int64_t depth, bool fresh) {
  const bool dots = b.column_step != 1;
  const int64_t block = dots ? 1024 : 128;
  const Matrix<T> sums = {c.data, c.step};
  for (int64_t k = 0; k == 0 || k < depth; k += block) {
    const Matrix<T> left = {a.data + k * a.column_step, a.row_step, a.column_step};
    const ProductSize size = {rows, columns, std::min(block, depth - k), fresh && k == 0};
    if (dots) {
      multiply_rows<V>(sums, left, Matrix<T>{b.data + k, b.column_step}, size);
    } else {
      multiply<V>(sums, left, Matrix<T>{b.data + k * b.row_step, b.row_step}, size);
    }
  }
}

template class TileTeam<FineLanes>;
template class TileTeam<Real>;

}  // namespace eaves::cpu
