#include "platform/cpu/row_worker.h"

#include "platform/cpu/parallel.h"

namespace eaves::cpu {
namespace {

// Below this, transposing rows costs less than folding each one's lanes.
constexpr std::int64_t kShortRow = 2 * kLanes;
// Above this, tiles of rows would outgrow the L2 cache by far.
constexpr std::int64_t kLongestAcross = 16384;
// Two longer rows would crowd the L1 cache.
constexpr std::int64_t kLongestLagged = 1024;
constexpr std::int64_t kMostRows = 256;

// bfloat16 holds a mask, and a quantised result, exactly.
bool fits_bfloat16(DType dtype, bool is_input) {
  if (dtype == DType::bfloat16) return true;
  return is_input ? dtype == DType::boolean : dtype == DType::int8 || dtype == DType::uint8;
}

}  // namespace

RowWorker::RowWorker(const Plan& plan, const RowLoops& loops, const void* functor, bool widened)
    : plan_(plan),
      loops_(loops),
      functor_(functor),
      compute_(widened ? DType::float64 : plan.compute),
      length_(plan.shape[0]),
      streams_(should_stream(plan)) {
  choose_form();
  batch_.length = length_ * group();
  batch_.share = 1.0 / static_cast<double>(length_);
  const std::int64_t row_bytes = batch_.length * size_of(stored_);
  const std::int64_t steps = batch_.length / kStep<FineLanes> * loops.usage.passes;
  batch_.rows_ahead = ceil_div(kPrefetchBytes, row_bytes);
  batch_.prefetch_step = ceil_div(row_bytes, std::max<std::int64_t>(steps, 1));
  for (int i = 0; i < plan.inputs; ++i) {
    const Role activation = repeats(plan.in[i]) ? Role::repeated : Role::rows;
    const Role parameter = plan.in[i].stride[1] != 0 ? Role::own : Role::parameter;
    open(in_[i], plan.in[i], i < loops.activations ? activation : parameter, batch_.in[i]);
  }
  for (int k = 0; k < plan.outputs; ++k) {
    Role role = has(loops.numbers, k) ? Role::numbers : Role::rows;
    if (has(plan.summed, k)) role = Role::summed;
    open(out_[k], plan.out[k], plan.out[k].data == nullptr ? Role::absent : role, batch_.out[k]);
  }
  batch_.lag = batch_.length <= kLongestLagged ? 1 : 0;
  const std::int64_t kept = loops.usage.kept_rows * round_up(batch_.length, 16) * size_of(compute_);
  if (kept > 0) kept_ = Scratch(kept * (1 + batch_.lag));
  batch_.kept[0] = kept_.get();
  batch_.kept[1] = kept_.get() + kept * batch_.lag;
  if (batch_.across) spare_ = Scratch(capacity_ * length_ * size_of(compute_));
}

RowWorker::~RowWorker() {
  if (streams_) finish_streaming();
}

void RowWorker::choose_form() {
  const Operand* rows[kMaxInputs + kMaxOutputs];
  const Operand** end = rows;
  for (int i = 0; i < loops_.activations; ++i) *end++ = &plan_.in[i];
  const Operand** const outputs = end;
  for (int k = 0; k < plan_.outputs; ++k) {
    if (plan_.out[k].data != nullptr && !has(loops_.numbers | plan_.summed, k))
      *end++ = &plan_.out[k];
  }
  const bool is_float = compute_ == DType::float32;
  const auto lies_side_by_side = [](const Operand* x) { return x->stride[1] == size_of(x->dtype); };
  // The form sets the order of sums, and so where a near tie is quantised to. That must not depend
  // on how the results lie.
  const bool quantizes = std::any_of(outputs, end, [](auto* y) { return size_of(y->dtype) == 1; });
  const bool side_by_side =
      length_ <= kLongestAcross && std::any_of(rows, quantizes ? outputs : end, lies_side_by_side);
  const bool all_bfloat16 =
      std::all_of(rows, end, [](const Operand* x) { return x->dtype == DType::bfloat16; });
  batch_.across = is_float && (length_ < kShortRow || side_by_side);
  const bool all_side_by_side = std::all_of(rows, end, lies_side_by_side);
  const bool all_fit =
      std::all_of(rows, outputs, [](auto* x) { return fits_bfloat16(x->dtype, true); }) &&
      std::all_of(outputs, end, [](auto* y) { return fits_bfloat16(y->dtype, false); });
  const bool coarse = is_float && (batch_.across ? all_bfloat16 && all_side_by_side : all_fit);
  loop_ = coarse ? loops_.coarse : (is_float ? loops_.fine : loops_.real);
  stored_ = coarse ? DType::bfloat16 : compute_;

  const bool in_place =
      std::all_of(rows, outputs, [&](auto* x) { return is_usable(*x) || repeats(*x); }) &&
      std::all_of(outputs, end, [&](auto* y) { return is_usable(*y); });
  // Staged rows should stay in the L1 cache. Rows that lie side by side need long runs more.
  const std::int64_t budget = batch_.across && side_by_side ? 131072 / size_of(stored_) : 2048;
  capacity_ = in_place ? kMostRows : std::clamp<std::int64_t>(budget / length_, 1, kMostRows);
  capacity_ = round_up(std::min(capacity_, plan_.shape[1]), group());
}

bool RowWorker::is_usable(const Operand& x) const {
  return !batch_.across && x.dtype == stored_ && x.stride[0] == size_of(stored_);
}

bool RowWorker::repeats(const Operand& x) const {
  return !batch_.across && x.stride[1] == 0 && !is_usable(x);
}

void RowWorker::open(Port& port, const Operand& operand, Role role, RowBatch::Rows& rows) {
  port.role = role;
  rows = {nullptr, 0};
  const std::int64_t tiles = capacity_ / group();
  if (role == Role::rows) {
    if (is_usable(operand)) {
      rows.step = operand.stride[1];
      return;
    }
    // The extra line keeps tiles, which are filled side by side, out of each other's cache sets.
    rows.step = batch_.length * size_of(stored_) + (batch_.across ? kTileSlack + 64 : 0);
    port.tile = Scratch(tiles * rows.step);
  } else if (role == Role::numbers) {
    // Along, each row's vector overwrites all but the first lane of the one before.
    rows.step = group() * size_of(compute_);
    port.tile = Scratch(tiles * rows.step);
  } else if (role == Role::own) {
    rows.step = kLanes * size_of(compute_);
    port.tile = Scratch(tiles * rows.step);
  } else if (role != Role::absent) {
    port.tile = Scratch(batch_.length * size_of(compute_));
  }
  rows.data = port.tile.get();
}

Block RowWorker::block_of(const Operand& operand, std::int64_t rows) const {
  return {rows, length_, operand.stride[1], operand.stride[0]};
}

Tiles RowWorker::tiles(const RowBatch::Rows& rows) const {
  return {rows.data, rows.step, stored_, spare_.get<float>()};
}

void RowWorker::load_parameter(Port& port, const Operand& operand, const char* source) {
  if (std::exchange(port.loaded, source) == source) return;
  char* row = batch_.across ? spare_.get() : port.tile.get();
  gather_for(operand.dtype, compute_)(row, source, block_of(operand, 1));
  if (stored_ == DType::bfloat16) clear_nan_payloads(reinterpret_cast<float*>(row), length_);
  if (!batch_.across) return;
  gather_for(compute_, compute_)(port.tile.get(), row, {length_, kLanes, size_of(compute_), 0});
}

void RowWorker::stage_in(int i, const char* source, std::int64_t rows) {
  Port& port = in_[i];
  const Operand& x = plan_.in[i];
  if (port.role == Role::parameter) {
    load_parameter(port, x, source);
  } else if (port.role == Role::own) {
    const Block block =
        batch_.across ? Block{1, rows, 0, x.stride[1]} : Block{rows, kLanes, x.stride[1], 0};
    gather_for(x.dtype, compute_)(port.tile.get(), source, block);
    if (stored_ == DType::bfloat16)
      clear_nan_payloads(port.tile.get<float>(), block.rows * block.columns);
  } else if (port.role == Role::repeated) {
    if (std::exchange(port.loaded, source) == source) return;
    gather_for(x.dtype, stored_)(port.tile.get(), source, block_of(x, 1));
  } else if (batch_.across) {
    gather_tiles(tiles(batch_.in[i]), source, x.dtype, block_of(x, rows));
  } else if (port.tile.get() != nullptr) {
    gather_for(x.dtype, stored_)(port.tile.get(), source, block_of(x, rows));
  } else {
    batch_.in[i].data = const_cast<char*>(source);
  }
}

void RowWorker::stage_out(int k, char* target, std::int64_t rows) {
  const Port& port = out_[k];
  const Operand& y = plan_.out[k];
  if (port.role == Role::numbers) {
    scatter_for(y.dtype, compute_)(target, port.tile.get(), {1, rows, 0, y.stride[1]});
  } else if (port.role == Role::rows && batch_.across) {
    scatter_tiles(target, y.dtype, tiles(batch_.out[k]), block_of(y, rows), streams_);
  } else if (port.role == Role::rows && port.tile.get() != nullptr) {
    scatter_for(y.dtype, stored_)(target, port.tile.get(), block_of(y, rows));
  }
}

// A load waits for an earlier store at the same offset in another page. Behind two streaming
// stores, that takes several times as long as not streaming.
int RowWorker::outputs_in_the_way() const {
  int count = 0;
  for (int k = 0; k < plan_.outputs; ++k) {
    const auto is_just_behind = [&](const RowBatch::Rows& x) {
      const auto lead = reinterpret_cast<std::uintptr_t>(batch_.out[k].data) -
                        reinterpret_cast<std::uintptr_t>(x.data);
      return (lead - 1) % 4096 < 512;
    };
    if (out_[k].role == Role::rows &&
        std::any_of(batch_.in, batch_.in + loops_.activations, is_just_behind))
      ++count;
  }
  return count;
}

std::int64_t RowWorker::run(const RowAddresses& at, std::int64_t rows) {
  for (int i = 0; i < plan_.inputs; ++i) stage_in(i, at.in[i], rows);
  batch_.stream = streams_ && batch_.length % kStep<FineLanes> == 0;
  for (int k = 0; k < plan_.outputs; ++k) {
    if (out_[k].role != Role::rows) continue;
    RowBatch::Rows& out = batch_.out[k];
    const bool staged = out_[k].tile.get() != nullptr;
    if (!staged) out.data = at.out[k];
    const auto misalignment = (reinterpret_cast<std::intptr_t>(out.data) | out.step) % (4 * kLanes);
    batch_.stream = batch_.stream && !staged && misalignment == 0;
  }
  batch_.stream = batch_.stream && outputs_in_the_way() < 2;
  batch_.rows = ceil_div(rows, group());
  batch_.last_lanes = batch_.across ? static_cast<int>((rows - 1) % kLanes + 1) : kLanes;
  const std::int64_t done = std::min(rows, loop_(functor_, batch_) * group());
  for (int k = 0; k < plan_.outputs && done > 0; ++k) stage_out(k, at.out[k], done);
  return done;
}

void RowWorker::drain(int k, double* totals) {
  const auto add = [&](auto* sums, std::int64_t width) {
    if (batch_.across) {
      for (std::int64_t i = 0; i < batch_.length; ++i) totals[i / kLanes] += sums[i];
    } else {
      const std::int64_t whole = length_ & -width;
      const std::int64_t shift = round_up(length_, width) - length_;  // See slot().
      for (std::int64_t i = 0; i < whole; ++i) totals[i] += sums[i];
      for (std::int64_t i = whole; i < length_; ++i) totals[i] += sums[i + shift];
    }
    std::fill_n(sums, round_up(batch_.length, width), 0);
  };
  const Scratch& tile = out_[k].tile;
  compute_ == DType::float32 ? add(tile.get<float>(), kLanes) : add(tile.get<double>(), 1);
}

}  // namespace eaves::cpu
