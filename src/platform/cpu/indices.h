#pragma once

#include "platform/cpu/transfer.h"
#include "platform/plan.h"

namespace eaves::cpu {

/// Reads runs of an index operand as int64.
class IndexReader {
 public:
  static constexpr std::int64_t kBatch = 512;

  explicit IndexReader(const Operand& index)
      : dtype_(index.dtype), gather_(gather_for(dtype_, DType::int64)) {}

  /// At most kBatch, valid until the next call.
  const std::int64_t* read(const char* p, std::int64_t count, std::int64_t step) {
    if (dtype_ == DType::int64 && step == 8) return reinterpret_cast<const std::int64_t*>(p);
    gather_(reinterpret_cast<char*>(values_), p, {1, count, 0, step});
    // Those past int64 must not pass for negative ones.
    for (std::int64_t i = 0; dtype_ == DType::uint64 && i < count; ++i) {
      if (values_[i] < 0) values_[i] = INT64_MAX;
    }
    return values_;
  }

 private:
  DType dtype_;
  Gather gather_;
  std::int64_t values_[kBatch + kTileSlack / 8];
};

}  // namespace eaves::cpu
