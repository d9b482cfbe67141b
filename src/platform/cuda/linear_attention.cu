// The linear attention kernel. With a row of ones under v, each head is
//
//   state = v @ transposed(k);   u = state @ q;   y = u's other rows / (its last row + eps)
//
// One kernel sums products over the tokens into a state, and one applies a state to each token.
// Heads go in batches whose states stay in the L2 cache.
#include <vector>

#include "platform/cuda/tour.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

using Job = LinearAttentionKernel;

enum Input { kQ, kK, kV, kDq, kDk, kDv, kGrad = kDq };

constexpr int kTile = 32;          // Tokens, or a state's rows or columns, in shared memory.
constexpr int kPitch = kTile + 4;  // Keeps rows aligned, and in different banks.
constexpr std::int64_t kSplitTokens = 512;  // For one block's part of a state.
constexpr std::int64_t kBatchBytes = 32 << 20;

// How to read an operand as a matrix of `rows` rows, and maybe one more, by tokens.
template <class V>
struct Reading {
  std::int64_t rows;
  V last;            // The extra row,
  const V* weights;  // or if set, for each token a factor for the rows and then the extra row.
};

template <class V>
class Source {
 public:
  EAVES_DEVICE Source(const Port& port, Address head, const Reading<V>& reading,
                      std::int64_t number, std::int64_t token, bool exists)
      : port_(port),
        start_(head + token * port.stride[0]),
        rows_(exists ? reading.rows : -1),
        last_(reading.last) {
    if (exists && reading.weights != nullptr) {
      factor_ = reading.weights[2 * (number + token)];
      last_ = reading.weights[2 * (number + token) + 1];
    }
  }

  EAVES_DEVICE V at(std::int64_t row) const {
    if (row < rows_)
      return load_one<V>(start_ + row * port_.stride[1], port_.format.dtype) * factor_;
    return row == rows_ ? last_ : V(0);
  }

 private:
  const Port& port_;
  Address start_;
  std::int64_t rows_;
  V factor_ = 1;
  V last_;
};

template <class V>
struct alignas(16) Four {
  V item[4];
};

// The heads of one launch.
struct Batch {
  std::int64_t first;
  std::int64_t heads;
};

template <class V>
struct StateArguments {
  Operands<2> operands;
  Reading<V> left;
  std::int64_t columns;
  std::int64_t tokens;
  std::int64_t first_head;
  Divider splits;
  Divider column_tiles;
  Divider row_tiles;
  V* parts;  // [heads, all_splits, rows + 1, columns], from this launch's first split on.
  std::int64_t all_splits;
};

// 8 by 8 threads, each with 5 by 4 sums: a tile has room for 32 rows and the extra one.
constexpr int kSide = 8;
constexpr int kStateRows = 5 * kSide;

template <class V>
__global__ void __launch_bounds__(kSide* kSide)
    state_kernel(const __grid_constant__ StateArguments<V> a) {
  std::int64_t head = blockIdx.x;
  const std::int64_t column0 = a.column_tiles.take(head) * kTile;
  const std::int64_t row0 = a.row_tiles.take(head) * kStateRows;
  const std::int64_t split = a.splits.take(head);
  const Place<2> place = a.operands.template locate<2>(a.first_head + head);
  V* const left = shared<V>();
  V* const right = left + kStateRows * kPitch;
  const int x = static_cast<int>(threadIdx.x) % kSide;
  const int y = static_cast<int>(threadIdx.x) / kSide;
  V totals[5][4] = {};
  EAVES_ROLLED
  for (std::int64_t first = split * kSplitTokens;
       first < a.tokens && first < (split + 1) * kSplitTokens; first += kTile) {
    const int lane = static_cast<int>(threadIdx.x) % kTile;
    const bool exists = first + lane < a.tokens;
    const Source<V> upper(a.operands.ports[0], place.at[0], a.left, head * a.tokens, first + lane,
                          exists);
    const Source<V> lower(a.operands.ports[1], place.at[1], {a.columns, 0, nullptr}, 0,
                          first + lane, exists);
    __syncthreads();
    for (int i = static_cast<int>(threadIdx.x) / kTile; i < kStateRows; i += 2) {
      left[i * kPitch + lane] = upper.at(row0 + i);
      if (i < kTile) right[i * kPitch + lane] = lower.at(column0 + i);
    }
    __syncthreads();
    V sums[5][4] = {};
    EAVES_ROLLED
    for (int t = 0; t < kTile; t += 4) {
      Four<V> columns[4];
      EAVES_UNROLL
      for (int j = 0; j < 4; ++j)
        columns[j] = *reinterpret_cast<const Four<V>*>(right + (x + j * kSide) * kPitch + t);
      EAVES_UNROLL
      for (int i = 0; i < 5; ++i) {
        const Four<V> row = *reinterpret_cast<const Four<V>*>(left + (y + i * kSide) * kPitch + t);
        EAVES_UNROLL
        for (int k = 0; k < 16; ++k)
          sums[i][k % 4] = sums[i][k % 4] + row.item[k / 4] * columns[k % 4].item[k / 4];
      }
    }
    EAVES_UNROLL
    for (int k = 0; k < 20; ++k) totals[k / 4][k % 4] = totals[k / 4][k % 4] + sums[k / 4][k % 4];
  }
  V* const part = a.parts + (head * a.all_splits + split) * (a.left.rows + 1) * a.columns;
  EAVES_UNROLL
  for (int k = 0; k < 20; ++k) {
    const std::int64_t row = row0 + y + k / 4 * kSide;
    const std::int64_t column = column0 + x + k % 4 * kSide;
    if (row <= a.left.rows && column < a.columns)
      part[row * a.columns + column] = totals[k / 4][k % 4];
  }
}

enum Mode {
  kPlain,      // out = state @ x
  kNormalise,  // out = y
  kChange,     // out = y, and second = its tangent, given `other` and the state's tangent
  kWeigh,      // The weights with which `other`, y's gradient, is u's.
};

enum Slot { kX, kOther, kOut, kSecond, kSlots };

template <class V>
struct ApplyArguments {
  Operands<kSlots> operands;
  Reading<V> x;
  const V* states[2];
  std::int64_t state_size;
  std::int64_t row_step;
  std::int64_t depth_step;
  std::int64_t rows;  // Of the result. Unless the mode is plain, the state has one more.
  std::int64_t depth;
  std::int64_t tokens;
  std::int64_t first_head;
  Divider blocks;  // Of a head.
  V eps;
  V* weights;
};

// Adds rows `row0` and on of state @ x to `sums`, and the state's extra row to their last.
template <class V, bool Extra>
EAVES_DEVICE void add_product(V (&sums)[kPitch], const ApplyArguments<V>& a, const V* state,
                              std::int64_t row0, const Source<V>& x) {
  V* const tile = shared<V>();
  EAVES_ROLLED
  for (std::int64_t first = 0; first < a.depth; first += kTile) {
    const int count = a.depth - first < kTile ? static_cast<int>(a.depth - first) : kTile;
    __syncthreads();
    for (int k = static_cast<int>(threadIdx.x); k < count * kPitch;
         k += static_cast<int>(blockDim.x)) {
      const int i = k % kPitch;
      const bool exists = i < kTile ? row0 + i < a.rows : Extra && i == kTile;
      tile[k] = exists ? state[(i < kTile ? row0 + i : a.rows) * a.row_step +
                               (first + k / kPitch) * a.depth_step]
                       : V(0);
    }
    __syncthreads();
    V next = x.at(first);
    EAVES_ROLLED
    for (int d = 0; d < count; ++d) {
      const V factor = next;
      next = x.at(first + d + 1);
      EAVES_UNROLL
      for (int i = 0; i < kTile; i += 4) {
        const Four<V> column = *reinterpret_cast<const Four<V>*>(tile + d * kPitch + i);
        EAVES_UNROLL
        for (int j = 0; j < 4; ++j) sums[i + j] = sums[i + j] + column.item[j] * factor;
      }
      if (Extra) sums[kTile] = sums[kTile] + tile[d * kPitch + kTile] * factor;
    }
  }
}

template <class V, Mode How>
EAVES_KERNEL(kBlock)
apply_kernel(const __grid_constant__ ApplyArguments<V> a) {
  std::int64_t head = blockIdx.x;
  const std::int64_t token = a.blocks.take(head) * blockDim.x + threadIdx.x;
  const bool exists = token < a.tokens;
  const Place<kSlots> place = a.operands.template locate<2>(a.first_head + head);
  const Port* const ports = a.operands.ports;
  const Source<V> x(ports[kX], place.at[kX], a.x, head * a.tokens, token, exists);
  const Source<V> other(ports[kOther], place.at[kOther],
                        {How == kWeigh ? a.rows : a.depth, 0, nullptr}, 0, token, exists);
  const V* const state = a.states[0] + head * a.state_size;
  V share = 1;
  V pull = 0;
  EAVES_ROLLED
  for (std::int64_t row0 = 0; row0 < a.rows; row0 += kTile) {
    V u[kPitch] = {};
    V du[kPitch] = {};
    add_product<V, How != kPlain>(u, a, state, row0, x);
    if constexpr (How == kChange) {
      add_product<V, true>(du, a, a.states[1] + head * a.state_size, row0, x);
      add_product<V, true>(du, a, state, row0, other);
    }
    if constexpr (How != kPlain) share = 1 / (u[kTile] + a.eps);
    EAVES_UNROLL
    for (int i = 0; i < kTile; ++i) {
      const auto store = [&](int slot, V y) {
        const Port& port = ports[slot];
        if (port.format.access == Access::none) return;
        store_one(place.at[slot] + token * port.stride[0] + (row0 + i) * port.stride[1],
                  port.format.dtype, y);
      };
      if (!exists || row0 + i >= a.rows) continue;
      if constexpr (How == kWeigh) {
        pull = pull + other.at(row0 + i) * u[i];
      } else {
        store(kOut, u[i] * share);
      }
      if constexpr (How == kChange) store(kSecond, (du[i] - u[i] * share * du[kTile]) * share);
    }
  }
  if (How != kWeigh || !exists) return;
  a.weights[2 * (head * a.tokens + token)] = share;
  a.weights[2 * (head * a.tokens + token) + 1] = -(pull * share) * share;
}

template <class V>
class Heads {
 public:
  Heads(const Plan& plan, const Job& job, Batch batch)
      : plan_(plan),
        job_(job),
        batch_(batch),
        queries_(plan.shape[0]),
        channels_(plan.shape[1]),
        values_(job.value_channels) {}

  void run() const {
    const Reading<V> with_ones = {values_, 1, nullptr};
    const Scratch state = state_of({{kV, with_ones, kK}}, job_.keys);
    ApplyArguments<V> a = applying(state, false, {channels_, 0, nullptr}, values_, queries_);
    if (job_.direction == Job::forward) return apply<kNormalise>(a, kQ, kQ, plan_.out[0]);
    if (job_.direction == Job::jvp) {
      const Scratch change =
          state_of({{kDv, {values_, 0, nullptr}, kK}, {kV, with_ones, kDk}}, job_.keys);
      a.states[1] = change.get<V>();
      return apply<kChange>(a, kQ, kDq, plan_.out[0], plan_.out[1]);
    }
    const Scratch weights(plan_, 2 * batch_.heads * queries_ * kSize);
    a.weights = weights.get<V>();
    apply<kWeigh>(a, kQ, kGrad, {});
    const Reading<V> du = {values_, 0, a.weights};
    apply<kPlain>(applying(state, true, du, channels_, queries_), kGrad, kGrad, plan_.out[kQ]);
    if (plan_.out[kK].data == nullptr && plan_.out[kV].data == nullptr) return;
    const Scratch pull = state_of({{kGrad, du, kQ}}, queries_);
    apply<kPlain>(applying(pull, true, with_ones, channels_, job_.keys), kV, kV, plan_.out[kK]);
    apply<kPlain>(applying(pull, false, {channels_, 0, nullptr}, values_, job_.keys), kK, kK,
                  plan_.out[kV]);
  }

 private:
  static constexpr std::int64_t kSize = sizeof(V);

  struct Term {
    Input left;
    Reading<V> reading;
    Input right;
  };

  std::int64_t state_size() const { return (values_ + 1) * channels_; }

  Layout layout_of(Input first, Input second, std::initializer_list<Operand> outputs) const {
    Plan some = plan_;
    some.inputs = 2;
    some.in[0] = plan_.in[first];
    some.in[1] = plan_.in[second];
    some.outputs = static_cast<int>(std::ranges::copy(outputs, some.out).out - some.out);
    return lay_out(some, {.first = 2});
  }

  // The sum of the terms' left @ transposed(right).
  Scratch state_of(std::initializer_list<Term> terms, std::int64_t tokens) const {
    const std::int64_t splits = ceil_div(tokens, kSplitTokens);
    const std::int64_t all_splits = splits * std::ssize(terms);
    Scratch parts(plan_, batch_.heads * all_splits * state_size() * kSize);
    V* next = parts.get<V>();
    for (const Term& term : terms) {
      const StateArguments<V> a = {layout_of(term.left, term.right, {}),
                                   term.reading,
                                   channels_,
                                   tokens,
                                   batch_.first,
                                   Divider(splits),
                                   Divider(ceil_div(channels_, kTile)),
                                   Divider(ceil_div(values_ + 1, kStateRows)),
                                   next,
                                   all_splits};
      const std::int64_t blocks =
          batch_.heads * splits * a.column_tiles.value() * a.row_tiles.value();
      launch(plan_, state_kernel<V>, {blocks, kSide * kSide, (kStateRows + kTile) * kPitch * kSize},
             a);
      next += splits * state_size();
    }
    if (all_splits == 1) return parts;
    Scratch state(plan_, batch_.heads * state_size() * kSize);
    const std::int64_t bytes = state_size() * kSize;
    Plan sum = plan_beside(plan_);
    sum.rank = 3;
    sum.inner = sum.folded = sum.inputs = 1;
    sum.outputs = 2;
    std::ranges::copy(std::array{state_size(), all_splits, batch_.heads}, sum.shape);
    sum.in[0] = {parts.get(), plan_.compute, false, {kSize, bytes, all_splits * bytes}};
    sum.out[0] = {state.get(), plan_.compute, false, {kSize, 0, bytes}};
    sum.compute = plan_.compute;
    sum.summed = 1;
    sum.fold = Fold::sum;
    fold(sum);
    return state;
  }

  ApplyArguments<V> applying(const Scratch& state, bool transposed, Reading<V> x, std::int64_t rows,
                             std::int64_t tokens) const {
    return {.x = x,
            .states = {state.get<V>()},
            .state_size = state_size(),
            .row_step = transposed ? 1 : channels_,
            .depth_step = transposed ? channels_ : 1,
            .rows = rows,
            .depth = transposed ? values_ + 1 : channels_,
            .tokens = tokens,
            .first_head = batch_.first,
            .eps = job_.eps};
  }

  template <Mode How>
  void apply(ApplyArguments<V> a, Input x, Input other, const Operand& out,
             const Operand& second = {}) const {
    if (How == kPlain && out.data == nullptr) return;
    const auto threads =
        static_cast<int>(std::min<std::int64_t>(round_up(a.tokens, kWarp), kBlock));
    a.operands = layout_of(x, other, {out, second});
    a.blocks = Divider(ceil_div(a.tokens, threads));
    launch(plan_, apply_kernel<V, How>,
           {batch_.heads * a.blocks.value(), threads, kTile * kPitch * kSize}, a);
  }

  const Plan& plan_;
  const Job& job_;
  Batch batch_;
  std::int64_t queries_;
  std::int64_t channels_;
  std::int64_t values_;
};

void linear_attention(const Plan& plan, const Job& job) {
  const std::int64_t heads = plan.count(2, plan.rank);
  const std::int64_t splits = ceil_div(std::max(plan.shape[0], job.keys), kSplitTokens);
  const std::int64_t bytes =
      splits * (job.value_channels + 1) * plan.shape[1] * size_of(plan.compute);
  const std::int64_t most = ceil_div(heads, ceil_div(heads * bytes, kBatchBytes));
  for (std::int64_t first = 0; first < heads; first += most) {
    const Batch batch = {first, std::min(most, heads - first)};
    plan.compute == DType::float32 ? Heads<Fine>(plan, job, batch).run()
                                   : Heads<Real>(plan, job, batch).run();
  }
}

const Register<Job, linear_attention> registered;

}  // namespace
}  // namespace eaves::cuda
