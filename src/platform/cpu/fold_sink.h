#pragma once

#include "platform/cpu/cursor.h"
#include "platform/folds.h"

namespace eaves::cpu {

/// Collects one output's fold results, of compute type T, in the flat order of the kept axes, and
/// stores them in batches.
template <class T>
class Sink {
 public:
  static constexpr std::int64_t kBatch = 512;

  /// The `nth` summed output. An arg fold's indices are output 1.
  void open(const Plan& plan, int nth, bool indexed) {
    unsigned summed = plan.summed;
    for (int i = 0; i < nth; ++i) summed &= summed - 1;
    targets_[0] = &plan.out[__builtin_ctz(summed)];
    targets_[1] = indexed ? &plan.out[1] : nullptr;
    compute_ = plan.compute;
    for (int i = 0; i < plan.rank; ++i) {
      if (i >= plan.inner && i < plan.inner + plan.folded) continue;
      for (int k = 0; k < (indexed ? 2 : 1); ++k) strides_[k][rank_] = targets_[k]->stride[i];
      shape_[rank_++] = plan.shape[i];
    }
    for (; rank_ < 2; ++rank_) shape_[rank_] = 1;
  }

  void seek(std::int64_t kept) {
    if (kept != position_ + count_) flush(), position_ = kept;
  }

  /// Room for `count` more results, at most a batch. A whole vector may be written past them.
  std::pair<T*, std::int64_t*> claim(std::int64_t count) {
    if (count_ + count > kBatch) flush();
    count_ += count;
    return {values_ + count_ - count, indices_ + count_ - count};
  }

  void flush() {
    if (count_ == 0) return;
    write(0, values_, compute_);
    write(1, indices_, DType::int64);
    position_ += std::exchange(count_, 0);
  }

 private:
  template <class U>
  void write(int k, const U* results, DType dtype) {
    if (targets_[k] == nullptr || targets_[k]->data == nullptr) return;
    const Scatter scatter = scatter_for(targets_[k]->dtype, dtype);
    Cursor cursor(shape_, rank_);
    cursor.seek(position_);
    cursor.blocks(count_, strides_[k], [&](std::int64_t at, std::int64_t done, const Block& block) {
      scatter(targets_[k]->data + at, reinterpret_cast<const char*>(results + done), block);
    });
  }

  const Operand* targets_[2];
  DType compute_;
  int rank_ = 0;
  std::int64_t shape_[kMaxAxes];
  std::int64_t strides_[2][kMaxAxes] = {};
  std::int64_t position_ = 0;
  std::int64_t count_ = 0;
  T values_[kBatch + 16];
  std::int64_t indices_[kBatch + 16];
};

}  // namespace eaves::cpu
