#include "platform/cpu/outlet.h"

namespace eaves::cpu {

Outlet::~Outlet() {
  if (!streams_) return;
  restart(nullptr);
  finish_streaming();
}

void Outlet::drain() {
  const std::int64_t whole = used_ & -64;
  if (whole == 0) return;
  if (skipped_ > 0) copy_bytes(line_ + skipped_, buffer_ + skipped_, 64 - skipped_);
  for (std::int64_t i = skipped_ > 0 ? 64 : 0; i < whole; i += 64)
    stream_line(line_ + i, buffer_ + i);
  if (used_ > whole) copy_bytes(buffer_, buffer_ + whole, 64);
  line_ += whole;
  used_ -= whole;
  skipped_ = 0;
}

void Outlet::restart(char* target) {
  drain();
  if (used_ > skipped_) copy_bytes(line_ + skipped_, buffer_ + skipped_, used_ - skipped_);
  used_ = skipped_ = reinterpret_cast<std::intptr_t>(target) & 63;
  line_ = target - skipped_;
}

ValueOutlet::ValueOutlet(const Operand& out, int axis, DType compute, std::int64_t longest_run,
                         bool streams)
    : outlet_(streams),
      values_((kBatch + longest_run) * size_of(compute), Scratch::uninitialised),
      scatter_(scatter_for(out.dtype, compute)),
      step_(out.stride[axis] != 0 ? out.stride[axis] : size_of(out.dtype)),
      size_(size_of(out.dtype)),
      value_size_(size_of(compute)) {}

void ValueOutlet::flush() {
  constexpr std::int64_t kMost = Outlet::kLongestRun / 8;
  for (std::int64_t done = 0; done < count_; done += kMost) {
    const std::int64_t count = std::min(kMost, count_ - done);
    char* target = target_ + done * step_;
    scatter_(step_ == size_ ? outlet_.claim(target, count * size_) : target,
             values_.get() + done * value_size_, {1, count, 0, step_, false});
  }
  count_ = 0;
}

}  // namespace eaves::cpu
