// The linear attention kernel. With a row of ones under v, each head is
//
//   state = v @ transposed(k);   u = state @ q;   y = u's other rows / (its last row + eps)
//
// taken in chunks of tokens that stay in the cache. Few keys make u = v @ (transposed(k) @ q)
// cheaper.
#include <optional>

#include "platform/cpu/box.h"
#include "platform/cpu/cursor.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/products.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using Job = LinearAttentionKernel;

enum Input { kQ, kK, kV, kDq, kDk, kDv, kGrad = kDq };

template <class V>
class Heads {
 public:
  Heads(const Plan& plan, const Job& job)
      : plan_(plan),
        job_(job),
        cursor_(plan.shape + 2, plan.rank - 2),
        queries_(plan.shape[0]),
        channels_(plan.shape[1]),
        values_(job.value_channels),
        chunk_(std::min(kChunk, std::max(queries_, job.keys))),
        step_(round_up(chunk_, 16)),
        tile_((std::max({channels_, values_, std::min(job.keys, kFewKeys)}) + 1) * step_ +
              kTileSlack),
        state_size_((values_ + 1) * round_up(channels_, 16)),
        memory_((kTiles * tile_ + 2 * state_size_) * sizeof(T)) {
    // What the inputs leave of the cache does not hold the result. A head of several chunks leaves
    // in runs that are too short to stream.
    const bool streams =
        chunk_ >= std::max(queries_, job.keys) &&
        4 * plan.count(0, plan.rank) * size_of(plan.in[0].dtype) > plan.cache_bytes;
    for (int k = 0; k < plan.outputs; ++k) {
      if (plan.out[k].data != nullptr)
        outlets_[k].emplace(plan.out[k], 0, plan.compute, tile_, streams);
    }
  }

  void run(std::int64_t head) {
    cursor_.seek(head);
    if (job_.direction == Job::forward && job_.keys <= std::min(kFewKeys, channels_))
      return by_scores();
    gather_state();
    if (job_.direction == Job::backward) return backward();
    for_chunks(queries_, [&] {
      const Tile q = load_tile(kQ, channels_);
      const Tile u = times(kU, state(0), q, values_ + 1, channels_);
      if (job_.direction == Job::jvp) {
        const Tile du = times(kOther, state(1), q, values_ + 1, channels_);
        multiply<V>(du, state(0), load_tile(kDq, channels_), {values_ + 1, count_, channels_});
        const T* share = invert(u);
        emit(1, values_, [&](std::int64_t c, std::int64_t i) EAVES_INLINE {
          const V s = load<V>(share + i);
          return (at(du, c, i) - at(u, c, i) * s * at(du, values_, i)) * s;
        });
      }
      emit_normalised(u);
    });
  }

 private:
  using T = typename V::Element;
  using Tile = Matrix<T>;

  static constexpr std::int64_t kChunk = 256;
  static constexpr std::int64_t kFewKeys = 32;
  enum Slot { kU = kDv + 1, kOther, kResult, kShare, kTurned, kTiles };

  static EAVES_FN V at(Tile tile, std::int64_t row, std::int64_t i) {
    return load<V>(tile.row(row) + i);
  }

  Tile slot(int which) const { return {memory_.get<T>() + which * tile_, step_}; }
  Tile state(int which) const {
    return {slot(kTiles).data + which * state_size_, round_up(channels_, 16)};
  }
  char* start(const Operand& x) const {
    return x.data + cursor_.offset(x.stride + 2) + first_ * x.stride[0];
  }

  template <class F>
  void for_chunks(std::int64_t tokens, F f) {
    for (first_ = 0; first_ < tokens; first_ += chunk_) {
      count_ = std::min(chunk_, tokens - first_);
      last_chunk_ = first_ + count_ == tokens;
      forecast_.finish();
      f();
    }
  }

  // Notes the lines of the operand's next chunk, which may be the next head's first.
  void foresee(const Operand& x, std::int64_t rows) {
    if (x.stride[0] != size_of(x.dtype)) return;
    const std::int64_t bytes = (last_chunk_ && first_ == 0 ? count_ : chunk_) * x.stride[0];
    const char* next = start(x) + (last_chunk_ ? x.stride[2] - first_ * x.stride[0] : bytes);
    if (x.stride[1] == bytes) return forecast_.add(next, rows * bytes);
    for (std::int64_t c = 0; c < rows; ++c) forecast_.add(next + c * x.stride[1], bytes);
  }

  // The current chunk of an input, dense.
  Tile load_tile(int input, std::int64_t rows) {
    const Operand& x = plan_.in[input];
    gather_for(x.dtype, plan_.compute)(reinterpret_cast<char*>(slot(input).data), start(x),
                                       {rows, count_, x.stride[1], x.stride[0], false});
    foresee(x, rows);
    return {slot(input).data, count_};
  }

  // Adds a @ transposed(b) to a state. Turning `b` costs less than folding every sum's lanes.
  void add_to_state(int which, Tile a, Tile b) {
    constexpr std::int64_t kSize = sizeof(T);
    Box box = {reinterpret_cast<char*>(slot(kTurned).data), reinterpret_cast<const char*>(b.data)};
    box.add({channels_, kSize, b.row_step * kSize});
    box.add({count_, channels_ * kSize, kSize});
    move_box(box, kSize, &forecast_);
    multiply<V>(state(which), a, Tile{slot(kTurned).data, channels_},
                {values_ + 1, channels_, count_, false, 0, &forecast_});
  }

  Tile load_values(int input, T last_row) {
    const Tile v = load_tile(input, values_);
    std::fill_n(v.row(values_), count_, last_row);
    return v;
  }

  Tile times(int into, Tile a, Tile b, std::int64_t rows, std::int64_t depth) {
    multiply<V>(slot(into), a, b, {rows, count_, depth, true, 0, &forecast_});
    return slot(into);
  }

  // Writes f(row, i) for the current chunk. Rows go in rising order, as each spills into the next.
  template <class F>
  EAVES_FN void emit(int output, std::int64_t rows, F f) {
    if (!outlets_[output]) return;
    const Operand& y = plan_.out[output];
    char* target = start(y);
    if (chunk_ < std::max(queries_, job_.keys)) foresee(y, rows);
    const std::int64_t group = y.stride[1] == count_ * y.stride[0] && count_ > 1 ? rows : 1;
    const std::int64_t count = count_;
    for (std::int64_t first = 0; first < rows; first += group) {
      T* to = outlets_[output]->template claim<T>(target + first * y.stride[1], group * count);
      for (std::int64_t c = first; c < first + group; ++c, to += count) {
        for (std::int64_t i = 0; i < count; i += V::kWidth) store(to + i, f(c, i));
      }
    }
  }

  const T* invert(Tile u) const {
    T* share = slot(kShare).data;
    for (std::int64_t i = 0; i < count_; i += V::kWidth)
      store(share + i, 1 / (at(u, values_, i) + job_.eps));
    return share;
  }

  void emit_normalised(Tile u) {
    const T* share = invert(u);
    emit(0, values_, [&](std::int64_t c, std::int64_t i) EAVES_INLINE {
      return at(u, c, i) * load<V>(share + i);
    });
  }

  void emit_tile(int output, std::int64_t rows, Tile tile) {
    emit(output, rows, [&](std::int64_t c, std::int64_t i) EAVES_INLINE { return at(tile, c, i); });
  }

  void by_scores() {
    Tile k = {};
    Tile v = {};
    for_chunks(job_.keys, [&] { k = load_tile(kK, channels_), v = load_values(kV, 1); });
    for_chunks(queries_, [&] {
      const Tile scores =
          times(kOther, k.transposed(), load_tile(kQ, channels_), job_.keys, channels_);
      emit_normalised(times(kU, v, scores, values_ + 1, job_.keys));
    });
  }

  // State 0, and for a JVP its tangent in state 1.
  void gather_state() {
    std::fill_n(state(0).data, 2 * state_size_, 0);
    for_chunks(job_.keys, [&] {
      const Tile k = load_tile(kK, channels_);
      const Tile v = load_values(kV, 1);
      add_to_state(0, v, k);
      if (job_.direction != Job::jvp) return;
      add_to_state(1, load_values(kDv, 0), k);
      add_to_state(1, v, load_tile(kDk, channels_));
    });
  }

  // State 1 gathers the gradient of state 0.
  void backward() {
    for_chunks(queries_, [&] {
      const Tile q = load_tile(kQ, channels_);
      const Tile u = times(kU, state(0), q, values_ + 1, channels_);
      const Tile grad = load_tile(kGrad, values_);
      const T* share = invert(u);
      const Tile du = slot(kOther);
      for (std::int64_t i = 0; i < count_; i += V::kWidth) {
        const V s = load<V>(share + i);
        V pull = 0;
        for (std::int64_t c = 0; c < values_; ++c) {
          store(du.row(c) + i, at(grad, c, i) * s);
          pull = pull + at(grad, c, i) * at(u, c, i);
        }
        store(du.row(values_) + i, -(pull * s) * s);
      }
      if (outlets_[kQ])
        emit_tile(kQ, channels_, times(kResult, state(0).transposed(), du, channels_, values_ + 1));
      add_to_state(1, du, q);
    });
    for_chunks(job_.keys, [&] {
      if (outlets_[kK]) {
        emit_tile(
            kK, channels_,
            times(kResult, state(1).transposed(), load_values(kV, 1), channels_, values_ + 1));
      }
      if (outlets_[kV])
        emit_tile(kV, values_,
                  times(kResult, state(1), load_tile(kK, channels_), values_, channels_));
    });
  }

  std::optional<ValueOutlet> outlets_[3];
  const Plan& plan_;
  const Job& job_;
  Cursor cursor_;
  std::int64_t queries_;
  std::int64_t channels_;
  std::int64_t values_;
  std::int64_t chunk_;
  std::int64_t step_;
  std::int64_t tile_;
  std::int64_t state_size_;
  Scratch memory_;
  Forecast forecast_;
  std::int64_t first_ = 0;  // The current chunk's tokens.
  std::int64_t count_ = 0;
  bool last_chunk_ = false;
};

template <class V>
void attend(const Plan& plan, const Job& job, std::int64_t first, std::int64_t last) {
  Heads<V> heads(plan, job);
  for (std::int64_t head = first; head < last; ++head) heads.run(head);
}

void linear_attention(const Plan& plan, const Job& job) {
  parallel(
      plan, plan.count(2, plan.rank), 8 * plan.count(0, plan.rank), [&](auto first, auto last) {
        (plan.compute == DType::float32 ? attend<FineLanes> : attend<Real>)(plan, job, first, last);
      });
}

const Register<Job, linear_attention> registered;

}  // namespace
}  // namespace eaves::cpu
