// The tiles of the attention kernel, and how they get to and from its operands.
#pragma once

#include "platform/batch.h"
#include "platform/cpu/box.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/products.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu::attention {

enum PlanAxis { kChannels, kTokens, kGroup, kBatch };

struct Range {
  std::int64_t first;
  std::int64_t count;
};

/// Scratch rows, which are padded to whole vectors.
template <class T>
class Tile : public Matrix<T> {
 public:
  Tile() : Matrix<T>{nullptr, 0} {}
  Tile(std::int64_t rows, std::int64_t step)
      : Matrix<T>{nullptr, step}, memory_(rows * step * std::int64_t{sizeof(T)}) {
    this->data = memory_.get<T>();
  }

  /// With one more line, which keeps the rows out of each other's cache sets.
  static Tile spaced(std::int64_t rows, std::int64_t columns) {
    return {rows, round_up(columns, 16) | 16};
  }

 private:
  Scratch memory_;
};

template <class T>
void transpose(Matrix<T> to, Matrix<T> from, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kSize = sizeof(T);
  if (columns == 0 || rows == 0) return;
  Box box = {reinterpret_cast<char*>(to.data), reinterpret_cast<char*>(from.data)};
  box.add({rows, kSize, kSize * from.row_step});
  box.add({columns, kSize * to.row_step, kSize});
  move_box(box, kSize);
}

/// c += a @ b, in blocks of depth: `b`'s stays in L1, and rounding errors grow slowly.
template <class V, class T>
void add_product(Matrix<T> c, Matrix<T> a, Matrix<T> b, ProductSize size) {
  constexpr std::int64_t kDepth = 128;
  for (std::int64_t k = 0; k == 0 || k < size.depth; k += kDepth) {
    multiply<V>(c, Matrix<T>{a.data + k * a.column_step, a.row_step, a.column_step},
                Matrix<T>{b.row(k), b.row_step},
                {size.rows, size.columns, std::min(kDepth, size.depth - k), size.fresh && k == 0});
  }
}

/// The rows of one key head of an operand. Those of its query heads follow each other.
template <class T>
class Rows {
 public:
  Rows(const Plan& plan, const Operand& x, std::int64_t head, std::int64_t tokens)
      : x_(x), start_(batch_item(plan, x, kBatch, head)), tokens_(tokens) {}

  void read(Matrix<T> to, Range rows, Range columns) const {
    const Gather gather = gather_for(x_.dtype, dtype_of<T>());
    for_each(rows, columns, [&](std::int64_t i, const char* row, const Block& block) {
      gather(reinterpret_cast<char*>(to.row(i)), row, block);
    });
  }

  void write(Matrix<T> from, Range rows, Range columns) const {
    const Scatter scatter = scatter_for(x_.dtype, dtype_of<T>());
    for_each(rows, columns, [&](std::int64_t i, char* row, const Block& block) {
      scatter(row, reinterpret_cast<char*>(from.row(i)), block);
    });
  }

 private:
  template <class F>
  void for_each(Range rows, Range columns, F f) const {
    if (start_ == nullptr || columns.count == 0) return;
    const std::int64_t* stride = x_.stride;
    const Block block = {1, columns.count, 0, stride[kChannels], false};
    const std::int64_t bytes =
        stride[kChannels] == size_of(x_.dtype) ? columns.count * stride[kChannels] : 0;
    std::int64_t member = rows.first / tokens_;
    std::int64_t token = rows.first % tokens_;
    for (std::int64_t i = 0; i < rows.count; ++i) {
      char* row = start_ + member * stride[kGroup] + token * stride[kTokens] +
                  columns.first * stride[kChannels];
      prefetch_run(row, 8 * stride[kTokens], bytes);
      f(i, row, block);
      if (++token == tokens_) token = 0, ++member;
    }
  }

  const Operand& x_;
  char* start_;
  std::int64_t tokens_;
};

}  // namespace eaves::cpu::attention
