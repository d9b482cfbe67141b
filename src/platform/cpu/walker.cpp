#include "platform/cpu/walker.h"

#include "platform/cpu/parallel.h"

namespace eaves::cpu {
namespace {

// Shorter rows are staged many at a time, which costs less than a loop call for each.
constexpr std::int64_t kLongRow = 256;

// Decided by dtypes alone, so that an operand's strides do not change the bits of a result.
bool is_all_bfloat16(const Plan& plan) {
  for (int k = 0; k < plan.outputs; ++k) {
    if (plan.out[k].data != nullptr && plan.out[k].dtype != DType::bfloat16) return false;
  }
  return std::all_of(plan.in, plan.in + plan.inputs, [&](const Operand& x) {
    return x.dtype == DType::bfloat16 || x.dtype == DType::boolean ||
           std::all_of(x.stride, x.stride + plan.rank, [](std::int64_t s) { return s == 0; });
  });
}

}  // namespace

Walker::Walker(const Plan& plan, const MapLoops* loops, const void* functor)
    : plan_(plan),
      functor_(functor),
      tile_(kTileBytes / size_of(plan.compute)),
      capacity_(tile_),
      streams_(loops != nullptr && should_stream(plan)),
      cursor_(plan.shape, plan.rank) {
  const bool is_float = plan.compute == DType::float32;
  const bool coarse =
      is_float && (loops != nullptr ? is_all_bfloat16(plan) : plan.in[0].dtype == DType::bfloat16);
  const Access staged = coarse ? Access::bfloat16 : Access::wide;
  for (int i = 0; i < plan.inputs; ++i) {
    in_[i] = make_port(plan.in[i], staged, true, in_tiles_[i]);
    const bool in_place = in_[i].in_place != Access::none && in_[i].dense_axes > 0;
    always_stages_ = always_stages_ || !(in_place || in_[i].constant_axes > 0);
  }
  if (loops == nullptr) {
    // A fold adds each run plainly, so its length is bounded for each lane.
    if (in_[0].in_place != Access::none && in_[0].dense_axes == plan.rank) capacity_ = 256 * kLanes;
    return;
  }
  for (int k = 0; k < plan.outputs; ++k) {
    out_[k] = make_port(plan.out[k], is_summed(k) ? Access::wide : staged, false, out_tiles_[k]);
    const bool in_place = out_[k].in_place != Access::none && out_[k].dense_axes > 0;
    always_stages_ = always_stages_ || !(in_place || plan.out[k].data == nullptr);
  }
  if (coarse && plan.summed == 0) tile_ *= 2;
  if (is_float) {
    loop_ = coarse ? loops->coarse : loops->fine;
    step_ = kStep<FineLanes>;
  } else {
    loop_ = plan.compute == DType::float64 ? loops->real : loops->integer;
  }
  // Short rows too, if they would have to be gathered.
  const auto is_scattered = [](const Port& port) {
    return port.constant_axes == 1 || (port.dense_axes == 1 && port.operand->stride[1] != 0);
  };
  by_rows_ = is_float && !always_stages_ &&
             (plan.shape[0] % step_ == 0 || wants_whole_rows(plan)) &&
             plan.shape[0] >= (std::any_of(in_, in_ + plan.inputs, is_scattered) ? 64 : kLongRow);
}

// Past 2048 elements, staging a step across each boundary costs little beside the row.
bool Walker::wants_whole_rows(const Plan& plan) {
  const std::int64_t length = plan.shape[0];
  const auto is_read = [&](const Operand& y) {
    return std::any_of(plan.in, plan.in + plan.inputs,
                       [&](const Operand& x) { return x.data == y.data; });
  };
  return plan.shape[1] > 1 && length % kStep<FineLanes> != 0 && length > 64 && length <= 2048 &&
         plan.summed == 0 && std::none_of(plan.out, plan.out + plan.outputs, is_read) &&
         !should_stream(plan);
}

Walker::~Walker() {
  if (streams_) finish_streaming();
}

Walker::Port Walker::make_port(const Operand& operand, Access in_tile, bool is_input,
                               char* tile) const {
  Port port = {&operand, Access::none, in_tile, 0, 0, nullptr, tile, {}, nullptr};
  if (operand.dtype == plan_.compute && in_tile == Access::wide) port.in_place = Access::wide;
  if (operand.dtype == DType::bfloat16 && plan_.compute == DType::float32) {
    port.in_place = Access::bfloat16;
  }
  std::int64_t span = size_of(operand.dtype);
  for (int& i = port.dense_axes; i < plan_.rank; span *= plan_.shape[i++]) {
    if (operand.stride[i] != span && plan_.shape[i] != 1) break;
  }
  for (int& i = port.constant_axes; is_input && i < plan_.rank && operand.stride[i] == 0;) ++i;
  return port;
}

DType Walker::dtype_of(Access access) const {
  return access == Access::bfloat16 ? DType::bfloat16 : plan_.compute;
}

// How many elements follow before an index beyond the inner `axes` changes.
std::int64_t Walker::left_in(int axes) const {
  std::int64_t left = 1;
  std::int64_t span = 1;
  for (int i = 0; i < axes; span *= plan_.shape[i++]) {
    left += (plan_.shape[i] - 1 - cursor_.index(i)) * span;
  }
  return left;
}

const char* Walker::uniform(Port& port, const char* source) const {
  if (source == port.value_source) return port.value;
  port.value_source = source;
  gather_for(port.operand->dtype, plan_.compute)(port.value, source, {1, 1, 0, 1});
  if (plan_.compute == DType::float32) clear_nan_payloads(reinterpret_cast<float*>(port.value), 1);
  return port.value;
}

// An operand such as a bias repeats one short row. Its tile is filled once and then reused.
const char* Walker::repeated(Port& port, std::int64_t count) const {
  const Operand& x = *port.operand;
  const std::int64_t length = plan_.shape[0];
  if (x.stride[1] != 0 || length > tile_ / 2 || count > left_in(2)) return nullptr;
  const DType dtype = dtype_of(port.in_tile);
  const char* row = x.data + cursor_.offset(x.stride) - cursor_.index(0) * x.stride[0];
  if (row != port.pattern) {
    const std::int64_t rows = std::min(plan_.shape[1], tile_ / length + 2);
    gather_for(x.dtype, dtype)(port.tile, row, {rows, length, 0, x.stride[0]});
    port.pattern = row;
  }
  return port.tile + cursor_.index(0) * size_of(dtype);
}

// A piece that ends within a step is padded with zeros.
const char* Walker::gathered(Port& port, std::int64_t count) const {
  const Operand& x = *port.operand;
  const DType dtype = dtype_of(port.in_tile);
  const std::int64_t size = size_of(dtype);
  const Gather gather = gather_for(x.dtype, dtype);
  cursor_.blocks(count, x.stride, [&](std::int64_t offset, std::int64_t done, const Block& block) {
    gather(port.tile + done * size, x.data + offset, block);
  });
  if (count < step_) std::memset(port.tile + count * size, 0, (step_ - count) * size);
  port.pattern = nullptr;
  return port.tile;
}

// `count` is a multiple of the step, or less than one step.
void Walker::run_steps(std::int64_t count, std::int64_t sum_offset) {
  const std::int64_t padded = std::max(count, step_);
  const auto fits = [&](const Port& port) {
    return port.in_place != Access::none && count == padded && count <= left_in(port.dense_axes);
  };
  MapPiece piece;
  piece.count = padded;
  for (int i = 0; i < plan_.inputs; ++i) {
    Port& port = in_[i];
    const char* source = port.operand->data + cursor_.offset(port.operand->stride);
    if (port.constant_axes > 0 && count <= left_in(port.constant_axes)) {
      piece.in[i] = uniform(port, source);
      piece.in_access[i] = Access::uniform;
    } else if (fits(port)) {
      piece.in[i] = source;
      piece.in_access[i] = port.in_place;
    } else {
      const char* pattern = count == padded ? repeated(port, count) : nullptr;
      piece.in[i] = pattern != nullptr ? pattern : gathered(port, count);
      piece.in_access[i] = port.in_tile;
    }
  }
  unsigned staged = 0;
  for (int k = 0; k < plan_.outputs; ++k) {
    const Port& port = out_[k];
    piece.out[k] = port.tile;
    piece.out_access[k] = port.in_tile;
    piece.stream[k] = false;
    if (port.operand->data == nullptr) {
      piece.out_access[k] = Access::none;
    } else if (is_summed(k)) {
      piece.out[k] += sum_offset * size_of(plan_.compute);
    } else if (fits(port)) {
      piece.out[k] = port.operand->data + cursor_.offset(port.operand->stride);
      piece.out_access[k] = port.in_place;
      piece.stream[k] =
          streams_ && reinterpret_cast<std::uintptr_t>(piece.out[k]) % (4 * kLanes) == 0;
    } else {
      staged |= 1U << k;
    }
  }
  loop_(functor_, piece);
  for (; staged != 0; staged &= staged - 1) {
    const Port& port = out_[__builtin_ctz(staged)];
    const Operand& y = *port.operand;
    const DType dtype = dtype_of(port.in_tile);
    const Scatter scatter = scatter_for(y.dtype, dtype);
    cursor_.blocks(count, y.stride,
                   [&](std::int64_t offset, std::int64_t done, const Block& block) {
                     scatter(y.data + offset, port.tile + done * size_of(dtype), block);
                   });
  }
  cursor_.advance(count);
}

void Walker::run(std::int64_t count) {
  const std::int64_t whole = count & -step_;
  if (whole > 0) run_steps(whole, 0);
  if (whole < count) run_steps(count - whole, whole);
}

// From the start of a row. Nothing is staged, so each row only moves the pointers on.
void Walker::run_rows(std::int64_t rows) {
  MapPiece piece;
  const char* sources[kMaxInputs];
  unsigned converted = 0;
  for (int i = 0; i < plan_.inputs; ++i) {
    const Port& port = in_[i];
    piece.in[i] = sources[i] = port.operand->data + cursor_.offset(port.operand->stride);
    piece.in_access[i] = port.constant_axes > 0 ? Access::uniform : port.in_place;
    if (port.constant_axes > 0 && port.in_place != Access::wide) converted |= 1U << i;
  }
  for (int k = 0; k < plan_.outputs; ++k) {
    const Operand& y = *out_[k].operand;
    piece.out[k] = y.data == nullptr ? nullptr : y.data + cursor_.offset(y.stride);
    piece.out_access[k] = y.data == nullptr ? Access::none : out_[k].in_place;
    piece.stream[k] =
        streams_ &&
        (reinterpret_cast<std::intptr_t>(piece.out[k]) | y.stride[1]) % (4 * kLanes) == 0;
  }
  char* targets[kMaxOutputs];
  std::copy_n(piece.out, plan_.outputs, targets);
  const auto run_part = [&](std::int64_t row, std::int64_t column,
                            std::int64_t count) EAVES_INLINE {
    const auto offset = [&](const Operand& x) { return row * x.stride[1] + column * x.stride[0]; };
    for (int i = 0; i < plan_.inputs; ++i) {
      const char* source = sources[i] + offset(plan_.in[i]);
      piece.in[i] = has(converted, i) ? uniform(in_[i], source) : source;
    }
    for (int k = 0; k < plan_.outputs; ++k) {
      if (targets[k] != nullptr) piece.out[k] = targets[k] + offset(plan_.out[k]);
    }
    piece.count = count;
    loop_(functor_, piece);
  };
  const std::int64_t length = plan_.shape[0];
  for (std::int64_t row = 0; row < rows; ++row) {
    run_part(row, 0, length & -step_);
    if ((length & (step_ - 1)) != 0) run_part(row, length - step_, step_);
  }
  cursor_.advance(rows * length);
}

void Walker::walk(std::int64_t count) {
  const bool long_rows = by_rows_ || plan_.shape[0] >= kLongRow;
  while (count > 0) {
    if (by_rows_ && cursor_.index(0) == 0 && count >= plan_.shape[0]) {
      const std::int64_t rows = std::min(count / plan_.shape[0], plan_.shape[1] - cursor_.index(1));
      run_rows(rows);
      count -= rows * plan_.shape[0];
      continue;
    }
    if (by_rows_ && !streams_) {
      const std::int64_t rest = std::min(count, left_in(1));
      run(rest);
      count -= rest;
      continue;
    }
    // Long rows go in whole steps, with one staged step across each boundary. Pieces then stay
    // aligned in a contiguous output, whatever the row length.
    std::int64_t next = long_rows ? std::max(left_in(1) & -step_, step_) : tile_;
    next = std::min({next, count, always_stages_ ? tile_ : count});
    run(next);
    count -= next;
  }
}

void Walker::take(std::int64_t count, Values* values) {
  if (loop_ != nullptr) {
    run(count);
    for (int k = 0; k < plan_.outputs; ++k) {
      if (is_summed(k)) *values++ = {out_[k].tile, false};
    }
    return;
  }
  Port& port = in_[0];
  if (port.in_place != Access::none && count <= left_in(port.dense_axes)) {
    *values = {port.operand->data + cursor_.offset(port.operand->stride),
               port.in_place == Access::bfloat16};
  } else {
    *values = {gathered(port, count), port.in_tile == Access::bfloat16};
  }
  cursor_.advance(count);
}

}  // namespace eaves::cpu
