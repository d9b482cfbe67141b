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
    : values_((kBatch + longest_run) * size_of(compute), Scratch::uninitialised),
      scatter_(scatter_for(out.dtype, compute)),
      step_(out.stride[axis] != 0 ? out.stride[axis] : size_of(out.dtype)),
      value_size_(size_of(compute)),
      dtype_(out.dtype),
      by_lines_(compute == DType::float32 && (dtype_ == compute || dtype_ == DType::bfloat16) &&
                step_ == size_of(dtype_)),
      streams_(streams && by_lines_) {}

ValueOutlet::~ValueOutlet() {
  flush(true);
  if (streams_) finish_streaming();
}

// Gives how many values it wrote.
template <class S>
std::int64_t ValueOutlet::write_lines() {
  constexpr std::int64_t kRound = 32;  // A whole number of lines, and of pairs of vectors.
  const std::int64_t before_line = -reinterpret_cast<std::intptr_t>(target_) & 63;
  const std::int64_t head = streams_ ? before_line / step_ : 0;
  if (count_ < head + kRound || before_line % step_ != 0) return 0;
  if (head > 0) scatter_(target_, values_.get(), {1, head, 0, step_, false});
  const float* from = values_.get<float>();
  S* to = reinterpret_cast<S*>(target_);
  const std::int64_t end = count_ - (count_ - head) % kRound;
  const bool streams = streams_;
  for (std::int64_t i = head; i < end; i += 2 * kLanes) {
    if (!streams) prefetch<2 * kLanes * sizeof(S)>(to + i);
    store_pair(to + i, FineLanes::load(from + i), FineLanes::load(from + i + kLanes), streams);
  }
  return end;
}

void ValueOutlet::flush(bool final) {
  for (std::int64_t i = 0; rounds_ && i < count_; i += kLanes) {
    float* values = values_.get<float>() + i;
    (at_most(at_least(FineLanes::load(values), 0), 255) + 0.5).store(values);
  }
  std::int64_t done = 0;
  if (by_lines_) done = dtype_ == DType::bfloat16 ? write_lines<BFloat16>() : write_lines<float>();
  target_ += done * step_;
  count_ -= done;
  if (count_ == 0) return;
  const char* rest = values_.get() + done * value_size_;
  if (!final && done > 0) return copy_bytes(values_.get(), rest, 128);
  scatter_(target_, rest, {1, count_, 0, step_, false});
  target_ += std::exchange(count_, 0) * step_;
}

}  // namespace eaves::cpu
