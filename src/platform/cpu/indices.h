// Reading indices.
#pragma once

#include "platform/cpu/cursor.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/plan.h"

namespace eaves::cpu {

/// Reads runs of an index operand as int64.
class IndexReader {
 public:
  static constexpr std::int64_t kBatch = 512;

  explicit IndexReader(const Operand& index)
      : dtype_(index.dtype), gather_(gather_for(dtype_, DType::int64)) {}

  /// At most kBatch, valid until the next call.
  const std::int64_t* read(const char* p, const Block& block) {
    const bool dense =
        block.column_step == 8 && (block.rows == 1 || block.row_step == 8 * block.columns);
    if (dtype_ == DType::int64 && dense) return reinterpret_cast<const std::int64_t*>(p);
    gather_(reinterpret_cast<char*>(values_), p, block);
    // Those past int64 must not pass for negative ones.
    for (std::int64_t i = 0; dtype_ == DType::uint64 && i < block.rows * block.columns; ++i) {
      if (values_[i] < 0) values_[i] = INT64_MAX;
    }
    return values_;
  }

  const std::int64_t* read(const char* p, std::int64_t count, std::int64_t step) {
    return read(p, {1, count, 0, step});
  }

 private:
  DType dtype_;
  Gather gather_;
  std::int64_t values_[kBatch + kTileSlack / 8];
};

/// Memory that a loop over single elements asks for as it goes, at `step` bytes an element.
struct Stream {
  const char* start;
  std::int64_t step;
};

/// Calls f(i) for each i below `count`. Its loads and stores are too scattered, or come in bursts
/// too short, for the hardware to keep the memory busy.
template <std::size_t N, class F>
EAVES_FN void for_elements(std::int64_t count, const Stream (&later)[N], F f) {
  std::int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (const Stream& stream : later) prefetch<1>(stream.start, i * stream.step);
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) f(i + k);
  }
  for (; i < count; ++i) f(i);
}

/// Calls f(cursor, count) for runs along a space's axis 0, of at most a reader's batch, that cover
/// positions `first` to `last - 1`.
template <class F>
void for_runs(const std::int64_t* shape, int rank, std::int64_t first, std::int64_t last, F f) {
  Cursor cursor(shape, rank);
  cursor.seek(first);
  while (first < last) {
    const std::int64_t count =
        std::min({last - first, shape[0] - cursor.index(0), IndexReader::kBatch});
    f(cursor, count);
    cursor.advance(count);
    first += count;
  }
}

}  // namespace eaves::cpu
