// The attention kernel. Each query of a block has a lane, so the softmax needs no shuffles, and
// keys and values are only widened. Keys come in spans, with a running maximum. The backward goes
// over them twice, unless there is only one span.
#include <vector>

#include "platform/cpu/attention_tiles.h"
#include "platform/optional_jobs.h"
#include "platform/register.h"

namespace eaves::cpu::attention {
namespace {

using Job = AttentionKernel;

enum Input { kQ, kK, kV, kMask, kDq, kDk, kDv, kDmask, kGrad = kDq, kLseGrad = kDk };
enum Output { kY, kLse, kDy, kDlse };

constexpr std::int64_t kQueries = kLanes == 16 ? 64 : 48;
constexpr std::int64_t kSpan = 1024;

std::int64_t rows_of(const Plan& plan) { return plan.shape[kTokens] * plan.shape[kGroup]; }
std::int64_t blocks_of(const Plan& plan) { return ceil_div(rows_of(plan), kQueries); }

// The gradients of one head's keys and values, as they are added up.
template <class T>
struct Sums {
  Sums() = default;
  Sums(const Plan& plan, const Job& job)
      : keys(Tile<T>::spaced(job.keys, plan.shape[kChannels])),
        values(Tile<T>::spaced(job.keys, job.value_channels)) {}

  void add(const Sums& other, const Job& job) const {
    for (const auto member : {&Sums::keys, &Sums::values}) {
      T* to = (this->*member).data;
      std::transform(to, to + job.keys * (this->*member).row_step, (other.*member).data, to,
                     std::plus());
    }
  }

  void write(const Plan& plan, const Job& job, std::int64_t head) const {
    Rows<T>(plan, plan.out[kK], head, job.keys)
        .write(keys, {0, job.keys}, {0, plan.shape[kChannels]});
    Rows<T>(plan, plan.out[kV], head, job.keys)
        .write(values, {0, job.keys}, {0, job.value_channels});
  }

  Tile<T> keys;
  Tile<T> values;
};

template <class V>
class Worker {
 public:
  using T = typename V::Element;

  Worker(const Plan& plan, const Job& job)
      : plan_(plan), job_(job), channels_(plan.shape[kChannels]), values_(job.value_channels) {
    const std::int64_t span = std::min(job.keys, kSpan);
    const std::int64_t queries = std::min(kQueries, round_up(rows_of(plan), 16));
    const std::int64_t widest = std::max({channels_, values_, std::int64_t{1}});
    q_ = Tile<T>::spaced(queries, channels_);
    k_ = Tile<T>::spaced(span, channels_);
    v_ = Tile<T>::spaced(span, values_);
    rows_ = Tile<T>::spaced(queries, has(kMask) ? std::max(widest, span) : widest);
    q_lanes_ = {channels_, queries};
    scores_ = {span, queries};
    sums_ = {widest, queries};
    if (job.direction == Job::forward) return;
    moves_ = {span, queries};
    seed_lanes_ = {widest, queries};
    if (job.direction == Job::backward) {
      grad_ = Tile<T>::spaced(queries, values_);
      return;
    }
    changes_ = {values_, queries};
    if (has(kDk)) dk_ = Tile<T>::spaced(span, channels_);
    if (has(kDv)) dv_ = Tile<T>::spaced(span, values_);
  }

  // The forward, and the JVP.
  void forward(std::int64_t head, std::int64_t block) {
    begin(head, block);
    const bool moves = job_.direction == Job::jvp;
    if (has(kDq)) read_lanes(seed_lanes_, rows_, kDq, channels_, job_.scale);
    for_each_span([&] {
      score();
      if (moves) move_scores();
      absorb(moves);
      add_values(sums_, v_, scores_, true);
      if (!moves) return;
      add_values(changes_, v_, moves_, true);
      if (has(kDv)) add_values(changes_, dv_, scores_, false);
    });
    finish();
    for_each_lane([&](std::int64_t j) {
      const V share = load<V>(share_ + j);
      const V mean = load<V>(mean_ + j);
      for (std::int64_t i = 0; i < values_; ++i) {
        const V y = load<V>(sums_.row(i) + j) * share;
        store(sums_.row(i) + j, y);
        if (moves) store(changes_.row(i) + j, load<V>(changes_.row(i) + j) * share - mean * y);
      }
      store(top_ + j, load<V>(top_ + j) + log(load<V>(total_ + j)));
    });
    write_lanes(kY, sums_, {0, values_});
    write_lanes(kLse, {top_, kQueries}, {0, 1});
    if (!moves) return;
    write_lanes(kDy, changes_, {0, values_});
    write_lanes(kDlse, {mean_, kQueries}, {0, 1});
  }

  void backward(std::int64_t head, std::int64_t block, const Sums<T>& sums) {
    begin(head, block);
    read_lanes(seed_lanes_, grad_, kGrad, values_, 1);
    const auto score_both = [&] {
      score();
      add_product<V>(moves_, v_, seed_lanes_, {keys_.count, lanes_, values_, true});
    };
    for_each_span([&] { score_both(), absorb(true); });
    finish();
    if (has(kLseGrad)) {
      queries(plan_.in[kLseGrad]).read(rows_, block_, {0, 1});
      for (std::int64_t j = 0; j < block_.count; ++j) mean_[j] -= rows_.row(j)[0];
    }
    for_each_span([&] {
      const bool again = visible_ > kSpan;
      if (again) score_both();
      pull(again);
      const auto add_rows = [&](Matrix<T> to, Matrix<T> a, Matrix<T> b, std::int64_t columns) {
        add_product<V>({to.row(keys_.first), to.row_step}, a, b,
                       {keys_.count, columns, block_.count});
      };
      if (wants(kV)) add_rows(sums.values, scores_, grad_, values_);
      if (wants(kK)) add_rows(sums.keys, moves_, q_, channels_);
      if (wants(kQ)) {
        add_product<V>(sums_, k_.transposed(), moves_,
                       {channels_, lanes_, keys_.count, keys_.first == 0});
      }
      write_lanes(kMask, moves_, keys_);
    });
    if (!wants(kQ)) return;
    scale(sums_, channels_, lanes_, job_.scale);
    write_lanes(kQ, sums_, {0, channels_});
  }

 private:
  bool has(Input slot) const { return slot < plan_.inputs && plan_.in[slot].data != nullptr; }
  bool wants(int slot) const { return plan_.out[slot].data != nullptr; }
  Rows<T> queries(const Operand& x) const { return {plan_, x, head_, plan_.shape[kTokens]}; }

  template <class F>
  EAVES_FN void for_each_lane(F f) const {
    for (std::int64_t j = 0; j < lanes_; j += V::kWidth) f(j);
  }

  static void scale(Matrix<T> x, std::int64_t rows, std::int64_t columns, double factor) {
    for (std::int64_t i = 0; i < rows && factor != 1; ++i) {
      for (std::int64_t j = 0; j < columns; j += V::kWidth)
        store(x.row(i) + j, load<V>(x.row(i) + j) * V(factor));
    }
  }

  void read_lanes(Matrix<T> to, Matrix<T> rows, Input slot, std::int64_t columns, double factor) {
    queries(plan_.in[slot]).read(rows, block_, {0, columns});
    scale(rows, block_.count, columns, factor);
    transpose(to, rows, block_.count, columns);
  }

  void write_lanes(int slot, Matrix<T> from, Range columns) {
    if (!wants(slot)) return;
    transpose<T>(rows_, from, columns.count, block_.count);
    queries(plan_.out[slot]).write(rows_, block_, columns);
  }

  void begin(std::int64_t head, std::int64_t block) {
    if (head != head_) keys_ = {};
    head_ = head;
    block_ = {block * kQueries, std::min(kQueries, rows_of(plan_) - block * kQueries)};
    lanes_ = round_up(block_.count, V::kWidth);
    for (std::int64_t j = 0; j < lanes_; ++j) {
      tokens_[j] = (block_.first + std::min(j, block_.count - 1)) % plan_.shape[kTokens];
      top_[j] = -math::kInfinity;
      total_[j] = mean_[j] = 0;
    }
    const auto [earliest, latest] = std::minmax_element(tokens_, tokens_ + lanes_);
    earliest_ = *earliest;
    visible_ = job_.causal ? std::min(job_.keys, *latest + 1) : job_.keys;
    read_lanes(q_lanes_, q_, kQ, channels_, job_.scale);
  }

  // What is widened already for the same span is kept.
  template <class F>
  void for_each_span(F f) {
    for (std::int64_t first = 0; first < visible_; first += kSpan) {
      if (first != keys_.first || keys_.count == 0) widened_ = 0;
      keys_ = {first, std::min(kSpan, visible_ - first)};
      const auto widen = [&](const Tile<T>& to, Input slot, std::int64_t columns) {
        if (to.data == nullptr || widened_ >= keys_.count) return;
        Rows<T>(plan_, plan_.in[slot], head_, job_.keys)
            .read({to.row(widened_), to.row_step}, {first + widened_, keys_.count - widened_},
                  {0, columns});
      };
      widen(k_, kK, channels_);
      widen(v_, kV, values_);
      widen(dk_, kDk, channels_);
      widen(dv_, kDv, values_);
      widened_ = std::max(widened_, keys_.count);
      f();
    }
  }

  // Starts `to` with a mask, or its tangent, as numbers to add. False if there is none.
  bool read_mask(Matrix<T> to, Input slot) {
    if (!has(slot)) return false;
    const Operand& mask = plan_.in[slot];
    const bool is_shared = mask.stride[kTokens] == 0 && mask.stride[kGroup] == 0;
    const std::int64_t rows = is_shared ? 1 : block_.count;
    queries(mask).read(rows_, {block_.first, rows}, keys_);
    for (std::int64_t i = 0; i < rows && mask.dtype == DType::boolean; ++i) {
      for (T* x = rows_.row(i); x < rows_.row(i) + keys_.count; x += V::kWidth) {
        store(x, select(load<V>(x) == 0, V(-math::kInfinity), V(0)));
      }
    }
    if (!is_shared) return transpose<T>(to, rows_, rows, keys_.count), true;
    for (std::int64_t i = 0; i < keys_.count; ++i) std::fill_n(to.row(i), lanes_, rows_.data[i]);
    return true;
  }

  void score() {
    add_product<V>(scores_, k_, q_lanes_,
                   {keys_.count, lanes_, channels_, !read_mask(scores_, kMask)});
    if (!job_.causal) return;
    T last[kQueries];  // The last key of this span that each query sees.
    for (std::int64_t j = 0; j < lanes_; ++j) last[j] = static_cast<T>(tokens_[j] - keys_.first);
    for (std::int64_t i = std::max<std::int64_t>(earliest_ + 1 - keys_.first, 0); i < keys_.count;
         ++i) {
      for_each_lane([&](std::int64_t j) {
        T* x = scores_.row(i) + j;
        store(x, select(load<V>(last + j) < V(i), V(-math::kInfinity), load<V>(x)));
      });
    }
  }

  void move_scores() {
    bool started = read_mask(moves_, kDmask);
    const auto add = [&](Matrix<T> keys, Matrix<T> lanes, std::int64_t depth) {
      add_product<V>(moves_, keys, lanes,
                     {keys_.count, lanes_, depth, !std::exchange(started, true)});
    };
    if (has(kDq)) add(k_, seed_lanes_, channels_);
    if (has(kDk)) add(dk_, q_lanes_, channels_);
    if (!started) add(k_, q_lanes_, 0);
  }

  // Weights too small to matter are dropped, since subnormal operands stall the products.
  static EAVES_FN V weight_of(V score, V top) {
    constexpr double kLeast = V::kWidth > 1 ? -69 : -690;
    const V x = score - top;
    return select(x < kLeast, V(0), exp(at_least(x, V(kLeast))));
  }

  static EAVES_FN V finite_top(V top) { return select(top == -math::kInfinity, V(0), top); }

  // Turns the scores into weights under the new maximum, and adds them, and the weighted moves, to
  // the totals. A JVP's moves are left weighted.
  void absorb(bool moves) {
    constexpr std::int64_t kBand = 32;
    const bool keeps = job_.direction == Job::jvp;
    const std::int64_t count = keys_.count;
    const std::int64_t step = scores_.row_step;
    for_each_lane([&](std::int64_t j) {
      T* const scores = scores_.data + j;
      T* const others = moves ? moves_.data + j : nullptr;
      const V before = load<V>(top_ + j);
      V tops[4] = {before, before, before, before};
      for (std::int64_t i = 0; i < count; i += 4) {
        math::unrolled<4>([&](auto k) EAVES_INLINE {
          tops[k] = at_least(tops[k], load<V>(scores + std::min(i + k, count - 1) * step));
        });
      }
      const V most = at_least(at_least(tops[0], tops[1]), at_least(tops[2], tops[3]));
      const V top = finite_top(most);
      V total = 0;
      V mean = 0;
      for (std::int64_t band = 0; band < count; band += kBand) {
        V part = 0;
        V moved = 0;
        for (std::int64_t i = band * step; i < std::min(band + kBand, count) * step; i += step) {
          const V weight = weight_of(load<V>(scores + i), top);
          store(scores + i, weight);
          part = part + weight;
          if (!moves) continue;
          const V move = weight * load<V>(others + i);
          if (keeps) store(others + i, move);
          moved = moved + move;
        }
        total = total + part;
        mean = mean + moved;
      }
      const V decay = weight_of(before, top);
      store(top_ + j, most);
      store(decay_ + j, decay);
      store(total_ + j, load<V>(total_ + j) * decay + total);
      store(mean_ + j, load<V>(mean_ + j) * decay + mean);
    });
  }

  // With `first`, what earlier spans left is first brought under the new maximum.
  void add_values(Matrix<T> sums, Matrix<T> values, Matrix<T> weights, bool first) const {
    for (std::int64_t i = 0; i < values_ && first && keys_.first > 0; ++i) {
      for_each_lane([&](std::int64_t j) {
        store(sums.row(i) + j, load<V>(sums.row(i) + j) * load<V>(decay_ + j));
      });
    }
    add_product<V>(sums, values.transposed(), weights,
                   {values_, lanes_, keys_.count, first && keys_.first == 0});
  }

  void finish() {
    for_each_lane([&](std::int64_t j) {
      const V total = load<V>(total_ + j);
      const V share = select(total == 0, V(0), 1 / total);
      store(share_ + j, share);
      store(mean_ + j, load<V>(mean_ + j) * share);
    });
  }

  // Turns the weights, or the scores if they are `raw`, into probabilities, and the moves into the
  // scores' gradients.
  void pull(bool raw) {
    const std::int64_t step = scores_.row_step;
    const std::int64_t end = keys_.count * step;
    for_each_lane([&](std::int64_t j) {
      T* const scores = scores_.data + j;
      T* const moves = moves_.data + j;
      const V top = finite_top(load<V>(top_ + j));
      const V share = load<V>(share_ + j);
      const V mean = load<V>(mean_ + j);
      for (std::int64_t i = 0; i < end; i += step) {
        const V x = load<V>(scores + i);
        const V probability = (raw ? weight_of(x, top) : x) * share;
        store(scores + i, probability);
        store(moves + i, probability * (load<V>(moves + i) - mean));
      }
    });
  }

  const Plan& plan_;
  const Job& job_;
  std::int64_t channels_;
  std::int64_t values_;

  std::int64_t head_ = -1;
  Range block_ = {};
  std::int64_t lanes_ = 0;
  std::int64_t earliest_ = 0;  // Of the block's tokens.
  std::int64_t visible_ = 0;   // The keys that any of them sees.
  Range keys_ = {};
  std::int64_t widened_ = 0;

  // A row for each query, or key.
  Tile<T> q_, grad_, rows_, k_, v_, dk_, dv_;
  // A lane for each query. Moves are the scores' tangents, or the probabilities' gradients.
  Tile<T> q_lanes_, seed_lanes_, scores_, moves_, sums_, changes_;
  std::int64_t tokens_[kQueries] = {};
  T top_[kQueries] = {};
  T total_[kQueries] = {};
  T mean_[kQueries] = {};
  T decay_[kQueries] = {};
  T share_[kQueries] = {};
};

// Blocks from both ends in turn, so that threads get equal shares of a causal triangle.
std::int64_t folded(std::int64_t i, std::int64_t count) {
  return i % 2 == 0 ? i / 2 : count - 1 - i / 2;
}

template <class V>
void attend(const Plan& plan, const Job& job) {
  const std::int64_t heads = plan.count(kBatch, plan.rank);
  const std::int64_t blocks = blocks_of(plan);
  const std::int64_t work = heads * ceil_div(rows_of(plan), 16) * job.keys *
                            (plan.shape[kChannels] + job.value_channels + 16);
  if (job.direction != Job::backward) {
    return parallel(plan, heads * blocks, work, [&](std::int64_t first, std::int64_t last) {
      Worker<V> worker(plan, job);
      for (std::int64_t task = first; task < last; ++task)
        worker.forward(task / blocks, folded(task % blocks, blocks));
    });
  }
  // Few heads are cut into parts, each with sums of its own.
  const std::int64_t parts = std::max<std::int64_t>(std::min(16 / heads, blocks / 4), 1);
  std::vector<Sums<typename V::Element>> kept(parts > 1 ? heads * parts : 0);
  parallel(plan, heads * parts, work, [&](std::int64_t first, std::int64_t last) {
    Worker<V> worker(plan, job);
    for (std::int64_t task = first; task < last; ++task) {
      Sums<typename V::Element> sums(plan, job);
      for (std::int64_t block = task % parts; block < blocks; block += parts)
        worker.backward(task / parts, block, sums);
      if (parts == 1) sums.write(plan, job, task);
      if (parts > 1) kept[task] = std::move(sums);
    }
  });
  parallel(plan, std::ssize(kept) / parts, work / blocks,
           [&](std::int64_t first, std::int64_t last) {
             for (std::int64_t head = first; head < last; ++head) {
               for (std::int64_t i = 1; i < parts; ++i)
                 kept[head * parts].add(kept[head * parts + i], job);
               kept[head * parts].write(plan, job, head);
             }
           });
}

void attention(const Plan& plan, const Job& job) {
  plan.compute == DType::float32 ? attend<FineLanes>(plan, job) : attend<Real>(plan, job);
}

const Register<Job, attention> registered;

}  // namespace
}  // namespace eaves::cpu::attention
