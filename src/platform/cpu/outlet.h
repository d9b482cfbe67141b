// How a thread writes a result that it makes a short run at a time. Runs that follow each other in
// memory are joined in a buffer, so that they leave in whole cache lines, whatever their lengths.
#pragma once

#include <algorithm>
#include <utility>

#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu {

/// For bytes.
class Outlet {
 public:
  static constexpr std::int64_t kLongestRun = 2048;

  explicit Outlet(bool streams) : streams_(streams) {}
  ~Outlet();
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;

  /// When streaming, no byte may be written twice.
  EAVES_FN void write(char* target, const char* from, std::int64_t bytes) {
    if (streams_ && ((reinterpret_cast<std::intptr_t>(target) | bytes) & 63) == 0) {
      for (std::int64_t i = 0; i < bytes; i += 64) stream_line(target + i, from + i);
    } else {
      copy_bytes(claim(target, bytes), from, bytes);
    }
  }

  /// Where to put the `bytes` that belong at `target`, before the next call.
  EAVES_FN char* claim(char* target, std::int64_t bytes) {
    if (!streams_) return prefetch_run(target, kPrefetchBytes, bytes), target;
    if (target != line_ + used_) {
      restart(target);
    } else if (used_ >= kBurst) {
      drain();
    }
    used_ += bytes;
    return buffer_ + used_ - bytes;
  }

 private:
  static constexpr std::int64_t kBurst = 512;

  void drain();
  void restart(char* target);

  alignas(64) char buffer_[kBurst + kLongestRun + 128];
  char* line_ = nullptr;      // Where the buffer belongs.
  std::int64_t skipped_ = 0;  // Bytes of its first line that are not ours.
  std::int64_t used_ = 0;
  bool streams_;
};

/// For copies of scattered runs. Each is asked for when it is sent, and moved some runs later.
class Courier {
 public:
  explicit Courier(bool streams) : outlet_(streams) {}
  ~Courier() {
    for (unsigned i = 0; i < kWaiting; ++i) exchange({});
  }
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  EAVES_FN void send(char* to, const char* from, std::int64_t bytes) {
    for (std::int64_t i = 0; i < bytes; i += kParcel) {
      const std::int64_t size = std::min(kParcel, bytes - i);
      prefetch_run(from + i, 0, size);
      prefetch<1>(from + i, size - 1);
      exchange({to + i, from + i, size});
    }
  }

  void send_zeros(char* to, std::int64_t bytes) {
    alignas(64) static constexpr char kZeros[kParcel] = {};
    for (std::int64_t i = 0; i < bytes; i += kParcel)
      exchange({to + i, kZeros, std::min(kParcel, bytes - i)});
  }

 private:
  static constexpr std::int64_t kParcel = 512;
  static constexpr unsigned kWaiting = 16;

  struct Parcel {
    char* to;
    const char* from;
    std::int64_t bytes;
  };

  EAVES_FN void exchange(Parcel next) {
    const Parcel due = std::exchange(waiting_[turn_++ % kWaiting], next);
    if (due.bytes > 0) outlet_.write(due.to, due.from, due.bytes);
  }

  Outlet outlet_;
  Parcel waiting_[kWaiting] = {};
  unsigned turn_ = 0;
};

/// For values of the compute type, which it rounds to the output's dtype. Runs lie along `axis`.
class ValueOutlet {
 public:
  ValueOutlet(const Operand& out, int axis, DType compute, std::int64_t longest_run, bool streams);
  ~ValueOutlet();
  ValueOutlet(const ValueOutlet&) = delete;
  ValueOutlet& operator=(const ValueOutlet&) = delete;

  /// For a uint8 output: float32 values round half up and saturate, and are not cut off.
  void round_to_bytes() { rounds_ = true; }

  /// Room for the `count` values that belong at `target`. A vector may be written past them.
  EAVES_FN char* claim_bytes(char* target, std::int64_t count) {
    if (target != target_ + count_ * step_) {
      flush(true);
      target_ = target;
    } else if (count_ >= kBatch) {
      flush(false);
    }
    count_ += count;
    return values_.get() + (count_ - count) * value_size_;
  }

  template <class T>
  EAVES_FN T* claim(char* target, std::int64_t count) {
    return reinterpret_cast<T*>(claim_bytes(target, count));
  }

 private:
  static constexpr std::int64_t kBatch = 256;

  /// Unless it is `final`, it may keep back the start of a cache line.
  void flush(bool final);

  template <class S>
  std::int64_t write_lines();

  Scratch values_;
  Scatter scatter_;
  std::int64_t step_;
  std::int64_t value_size_;
  DType dtype_;
  bool by_lines_;
  bool streams_;
  bool rounds_ = false;
  char* target_ = nullptr;
  std::int64_t count_ = 0;
};

}  // namespace eaves::cpu
