// What the two halves of the scatter kernel share. Every output element belongs to one task, which
// takes its sources in order, so the bits do not depend on the threads.
#pragma once

#include <atomic>
#include <bit>
#include <vector>

#include "platform/batch.h"
#include "platform/cpu/cursor.h"
#include "platform/index_jobs.h"

namespace eaves::cpu {

/// Plan axes: the line, columns, and slabs of those.
struct Scattering {
  const Plan& plan;
  const CombineKernel& job;
  const Operand& source = plan.in[0];
  const Operand& index = plan.in[1];
  const Operand& base = plan.in[2];
  const Operand& out = plan.out[0];
  std::int64_t count = plan.shape[0];
  std::int64_t columns = plan.shape[1];
  std::int64_t slabs = plan.count(2, plan.rank);
  bool in_place = base.data == out.data;
  /// So few positions change that it pays to look them up, rather than to visit all.
  bool sparse = in_place && count < job.length / 16;
  bool lines_are_inner =
      columns == 1 || (job.length > 1 && std::abs(out.stride[0]) < std::abs(out.stride[1]));

  std::int64_t work() const { return (count + (in_place ? 0 : job.length)) * columns * slabs; }

  char* start(const Operand& x, std::int64_t slab, std::int64_t column = 0) const {
    return batch_item(plan, x, 2, slab) + column * x.stride[1];
  }

  void note_bad_index() const {
    if (job.failed != nullptr) std::atomic_ref(*job.failed).store(true, std::memory_order_relaxed);
  }
};

/// For an index that repeats along the columns.
void scatter_rows(const Scattering& s);

/// For any index.
void scatter_elements(const Scattering& s);

/// Tells, without a branch, which indices name the positions from `low` to `high - 1`.
class Share {
 public:
  Share(const Indexing& indexing, std::int64_t low, std::int64_t high)
      : turn_(indexing.wraps ? indexing.bound : 0),
        last_(indexing.bound - 1),
        low_(low),
        size_(std::max<std::int64_t>(std::min(high, indexing.bound) - low, 0)) {}

  /// How far past `low` an index lies.
  EAVES_FN std::int64_t offset_of(std::int64_t index) {
    const std::uint64_t position = index + (index < 0 ? turn_ : 0);
    signs_ |= position | (last_ - position);
    return static_cast<std::int64_t>(position - low_);
  }

  EAVES_FN bool has(std::int64_t offset) const {
    return static_cast<std::uint64_t>(offset) < size_;
  }

  bool saw_bad_index() const { return signs_ >> 63 != 0; }

 private:
  std::int64_t turn_;
  std::uint64_t last_;
  std::uint64_t low_;
  std::uint64_t size_;
  std::uint64_t signs_ = 0;
};

/// Numbers distinct keys as they first appear.
class Slots {
 public:
  void clear(std::int64_t most_keys) {
    const int bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(most_keys))) + 1;
    shift_ = 64 - bits;
    table_.assign(std::size_t{1} << bits, -1);
    keys_.clear();
  }

  std::int64_t slot_of(std::int64_t key) {
    for (std::uint64_t at = hash(key);; at = (at + 1) & (table_.size() - 1)) {
      std::int64_t& slot = table_[at];
      if (slot < 0) slot = std::ssize(keys_), keys_.push_back(key);
      if (keys_[slot] == key) return slot;
    }
  }

  const std::vector<std::int64_t>& keys() const { return keys_; }

 private:
  std::uint64_t hash(std::uint64_t key) const { return key * 0x9E3779B97F4A7C15 >> shift_; }

  std::vector<std::int64_t> table_;
  std::vector<std::int64_t> keys_;
  int shift_ = 0;
};

}  // namespace eaves::cpu
