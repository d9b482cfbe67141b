#pragma once

#include <algorithm>
#include <cstdint>

#include "platform/cpu/transfer.h"
#include "platform/plan.h"

namespace eaves::cpu {

/// A position in a space of axes, innermost first.
class Cursor {
 public:
  Cursor(const std::int64_t* shape, int rank) : shape_(shape), rank_(rank) {}

  std::int64_t index(int axis) const { return index_[axis]; }

  void seek(std::int64_t flat) {
    std::fill_n(index_, rank_, 0);
    advance(flat);
  }

  void advance(std::int64_t count) {
    index_[0] += count;
    for (int i = 0; i + 1 < rank_ && index_[i] >= shape_[i]; ++i) {
      const std::int64_t carry = index_[i] < 2 * shape_[i] ? 1 : index_[i] / shape_[i];
      index_[i] -= carry * shape_[i];
      index_[i + 1] += carry;
    }
  }

  std::int64_t offset(const std::int64_t* stride) const {
    std::int64_t sum = 0;
    for (int i = 0; i < rank_; ++i) sum += index_[i] * stride[i];
    return sum;
  }

  /// Covers the next `count` positions with rectangles: f(offset, positions before, block).
  /// The space must have at least two axes.
  template <class F>
  void blocks(std::int64_t count, const std::int64_t* stride, F f) const {
    Cursor at = *this;
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t left = count - done;
      Block block = {1, std::min(left, shape_[0] - at.index_[0]), stride[1], stride[0]};
      if (block.columns == shape_[0]) {
        block.rows = std::min(left / shape_[0], shape_[1] - at.index_[1]);
      }
      f(at.offset(stride), done, block);
      done += block.rows * block.columns;
      at.advance(block.rows * block.columns);
    }
  }

 private:
  const std::int64_t* shape_;
  int rank_;
  std::int64_t index_[kMaxAxes] = {};
};

}  // namespace eaves::cpu
