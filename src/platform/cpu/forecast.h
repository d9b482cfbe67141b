#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "math/number.h"

namespace eaves::cpu {

/// Cache lines that will be wanted soon. Work that is bound by something else asks for them one at
/// a time, which keeps memory busy without waiting for it.
class Forecast {
 public:
  void add(const char* start, std::int64_t bytes) {
    const std::int64_t skew = reinterpret_cast<std::intptr_t>(start) & 63;
    const std::size_t needed = end_ + bytes / 64 + 2;
    if (lines_.size() < needed) lines_.resize(2 * needed);
    const char** line = lines_.data() + end_;
    for (std::int64_t i = -skew; i < bytes; i += 64) *line++ = start + i;
    end_ = line - lines_.data();
  }

  EAVES_FN void step() {
    if (next_ < end_) __builtin_prefetch(lines_[next_++], 0, 2);
  }

  EAVES_FN void step(std::size_t lines) {
    const char* const* line = lines_.data() + next_;
    lines = std::min(lines, end_ - next_);
    next_ += lines;
    for (std::size_t i = 0; i < lines; ++i) __builtin_prefetch(line[i], 0, 2);
  }

  std::int64_t waiting() const { return static_cast<std::int64_t>(end_ - next_); }

  /// Asks for all that are left.
  void finish() {
    step(end_);
    next_ = end_ = 0;
  }

 private:
  std::vector<const char*> lines_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace eaves::cpu
