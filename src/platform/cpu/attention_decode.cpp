#include "platform/cpu/attention_decode.h"

namespace eaves::cpu {
namespace {

using namespace tiles::attention;
using tiles::Array;
using tiles::Range;
using V = FineLanes;

constexpr int64_t kSpan = DecodeTiles::kSpan;
constexpr int kStripes = DecodeTiles::kStripes;
constexpr int64_t kMostLead = 4;  // In keys of a stripe.
constexpr int64_t kAhead = 512;

enum Column { kTopColumn, kTotalColumn, kDecayColumn, kColumns };

template <class S>
EAVES_FN V widen(const char* line, int64_t j) {
  const S* p = reinterpret_cast<const S*>(line) + j;
  if constexpr (std::is_same_v<S, std::int8_t>) {
    return load_bytes(p);
  } else {
    return products::load<V>(p);
  }
}

// One head of a key from each stripe.
struct Lines {
  const char* start;
  const int64_t* offsets;

  EAVES_FN const char* operator[](int64_t i) const { return start + offsets[i]; }
};

struct Step {
  Lines lines;
  Lines coming;  // Asked for meanwhile.
  int64_t count;
  int64_t width;
};

// Each turn has eight sums, whose lanes are then added up together.
template <class S, int Rows>
void dot(Tile<V> scores, Tile<V> q, const Step& step) {
  constexpr int kKeys = 8 / Rows;
  constexpr int kLine = 64 / sizeof(S);
  const int64_t depth = step.width;
  for (int first = 0; first < kStripes; first += kKeys) {
    const char* keys[kKeys];
    math::unrolled<kKeys>([&](auto n) EAVES_INLINE { keys[n] = step.lines[first + n]; });
    V sums[std::max(8, kLanes)];
    math::unrolled<std::max(8, kLanes)>([&](auto k) EAVES_INLINE { sums[k] = 0; });
    const auto add = [&](int64_t j) EAVES_INLINE {
      V right[kKeys];
      math::unrolled<kKeys>([&](auto n) EAVES_INLINE { right[n] = widen<S>(keys[n], j); });
      math::unrolled<Rows>([&](auto i) EAVES_INLINE {
        const V left = in_register(q(i, j));
        math::unrolled<kKeys>([&](auto n) EAVES_INLINE {
          sums[i * kKeys + n] = mul_add(left, right[n], sums[i * kKeys + n]);
        });
      });
    };
    int64_t j = 0;
    for (; j + kLine <= depth; j += kLine) {
      math::unrolled<kKeys>(
          [&](auto n) EAVES_INLINE { prefetch<1>(step.coming[first + n], j * sizeof(S)); });
      math::unrolled<kLine / kLanes>([&](auto k) EAVES_INLINE { add(j + k * kLanes); });
    }
    for (; j < depth; j += kLanes) add(j);
    float totals[std::max(8, kLanes)];
    products::store_lane_sums(totals, sums);
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      std::memcpy(&scores.at(i, first), totals + i * kKeys, sizeof(float) * kKeys);
    });
  }
}

template <class S, int Rows, int Vectors>
EAVES_FN void mix_strip(Tile<V> sums, Tile<V> weights, const Step& step, int64_t column) {
  V parts[Rows][Vectors];
  const auto each = [&](auto f) EAVES_INLINE {
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      math::unrolled<Vectors>([&](auto j) EAVES_INLINE { f(i, j); });
    });
  };
  each([&](int i, int64_t j) EAVES_INLINE { parts[i][j] = sums(i, column + j * kLanes); });
#pragma GCC unroll 2
  for (int64_t k = 0; k < step.count; ++k) {
    const char* line = step.lines[k] + column * sizeof(S);
    prefetch<Vectors * kLanes * sizeof(S)>(step.coming[k], column * sizeof(S));
    V right[Vectors];
    math::unrolled<Vectors>([&](auto j) EAVES_INLINE { right[j] = widen<S>(line, j * kLanes); });
    each([&](int i, int j)
             EAVES_INLINE { parts[i][j] = mul_add(V(weights.at(i, k)), right[j], parts[i][j]); });
  }
  each([&](int i, int64_t j) EAVES_INLINE { sums.set(i, column + j * kLanes, parts[i][j]); });
}

template <class S, int Rows>
void mix(Tile<V> sums, Tile<V> weights, const Step& given) {
  const Step step = given;
  const int64_t width = step.width;
  constexpr int kVectors = 8 / Rows;
  int64_t j = 0;
  for (; j + kVectors * kLanes <= width; j += kVectors * kLanes)
    mix_strip<S, Rows, kVectors>(sums, weights, step, j);
  for (; j < width; j += kLanes) mix_strip<S, Rows, 1>(sums, weights, step, j);
}

using Loop = void (*)(Tile<V>, Tile<V>, const Step&);

// For 1, 2 and 4 rows.
struct Loops {
  Loop dots[3];
  Loop mixes[3];

  template <class S>
  static const Loops* of() {
    static constexpr Loops kLoops = {{dot<S, 1>, dot<S, 2>, dot<S, 4>},
                                     {mix<S, 1>, mix<S, 2>, mix<S, 4>}};
    return &kLoops;
  }

  // Null unless the lines can be read where they lie.
  static const Loops* of(const Array& x, int64_t width) {
    if (x.stride[0] != size_of(x.dtype) || width % kLanes != 0) return nullptr;
    if constexpr (products::kReadsHalves) {
      using Half = std::conditional_t<products::kReadsHalves, math::Float16, float>;
      if (x.dtype == DType::float16) return of<Half>();
    }
    if (x.dtype == DType::bfloat16) return of<BFloat16>();
    if (x.dtype == DType::int8) return of<std::int8_t>();
    return x.dtype == DType::float32 ? of<float>() : nullptr;
  }
};

// A scale of each token, or one that all tokens share, can be applied to the small side.
bool has_plain_scale(const Softmax& job, Slot slot) {
  const Array& x = job.scales[slot];
  return !x || job.scale_runs[slot] == 1 || (x.stride[1] == 0 && x.stride[3] == 0);
}

bool suits(const Softmax& job) {
  return job.work.compute == DType::float32 && !job.dropout.is_on && job.level == 0 &&
         job.rope == 0 && !job.scales[kQ] && job.group <= DecodeTiles::kRows && job.values > 0 &&
         job.channels > 0 && has_plain_scale(job, kK) && has_plain_scale(job, kV);
}

class Decoder {
 public:
  Decoder(const Softmax& job, const Place& place, Range heads, const DecodeTiles& tiles)
      : job_(job), t_(tiles), place_(place), heads_(heads), rows_(place.rows.count) {}

  void run(int64_t split) {
    for_each_head([&] { begin(split); });
    for (int64_t slot = place_.slots.first; slot < place_.slots.end();) {
      list(slot);
      if (span_.count == 0) continue;
      multiply(kK);
      for_each_head([&] { weigh(); });
      fill(team_, t_.parts, heads_.count * rows_, job_.values, 0);
      multiply(kV);
      team_.each(heads_.count * rows_, job_.values, [&](int64_t i, int64_t j) EAVES_INLINE {
        t_.sums.set(i, j, mul_add(t_.sums(i, j), V(t_.state.at(i, kDecayColumn)), t_.parts(i, j)));
      });
    }
    for_each_head([&] { finish(split); });
  }

 private:
  // Keys that a row may see, in the order in which they are read: one from each stripe in turn.
  // Memory is fastest when several runs that lie far apart each go on in order.
  struct Span {
    int64_t count;
    int64_t positions[kSpan];
    // In k, v and their scales: where the first head starts, and where each key lies from there.
    const char* starts[4];
    int64_t offsets[4][kSpan + (kMostLead + 1) * kStripes];
  };

  template <class F>
  void for_each_head(F f) {
    for (place_.head = heads_.first; place_.head < heads_.end(); ++place_.head) f();
  }

  Tile<V> own(Tile<V> x) const { return x.from((place_.head - heads_.first) * rows_); }

  char* row_of(const Array& x, int64_t i) const {
    return job_.query_line(job_.query_plane(x, place_), place_.rows.first + i);
  }

  void list(int64_t& slot) {
    place_.head = heads_.first;
    int64_t positions[kSpan];
    int64_t count = 0;
    for (const int64_t end = job_.span_from(place_, slot, kSpan).end(); slot < end; ++slot) {
      positions[count] = job_.position(place_, slot);
      count += positions[count] < 0 ? 0 : 1;
    }
    span_.count = 0;
    for (int64_t i = 0, stripe = ceil_div(count, kStripes); i < stripe; ++i) {
      for (int64_t k = i; k < count; k += stripe) span_.positions[span_.count++] = positions[k];
    }
    for (int k = 0; k < 4 && count > 0; ++k) {
      const Array& x = k < 2 ? job_.in[kK + k] : job_.scales[kK + k - 2];
      if (k >= 2 && !x) continue;
      const Plane plane = job_.key_plane(x, place_);
      span_.starts[k] = plane.data;
      for (int64_t i = 0; i < count; ++i) {
        span_.offsets[k][i] = job_.key_line(plane, place_, span_.positions[i]) - plane.data;
        if (k >= 2) prefetch<1>(plane.data, span_.offsets[k][i]);
      }
      std::fill(span_.offsets[k] + count, std::end(span_.offsets[k]), span_.offsets[k][0]);
    }
  }

  // Multiplies rows of channels by the scales that all tokens share.
  void scale_channels(Tile<V> x, Slot slot, int64_t width) const {
    const Array& scales = job_.scales[slot];
    if (!scales || job_.scale_runs[slot] == 1) return;
    read_line(t_.spare.data, job_.key_plane(scales, place_).data, scales.format(),
              job_.scale_runs[slot]);
    const int64_t run = width / job_.scale_runs[slot];
    team_.cells(rows_, width, [&](int64_t i, int64_t j) { x.at(i, j) *= t_.spare.at(0, j / run); });
  }

  void scale_tokens(Slot slot) const {
    const Array& scales = job_.scales[slot];
    if (!scales || job_.scale_runs[slot] != 1) return;
    const Lines lines = {
        span_.starts[2 + slot - kK] + (place_.head - heads_.first) * scales.stride[2],
        span_.offsets[2 + slot - kK]};
    const Tile<V> factors = t_.spare;
    const Tile<V> scores = own(t_.scores);
    if (scales.dtype == DType::float32) {
      for (int64_t j = 0; j < span_.count; ++j)
        factors.at(0, j) = *reinterpret_cast<const float*>(lines[j]);
    } else {
      for (int64_t j = 0; j < span_.count; ++j)
        factors.at(0, j) = tiles::value_at<float>(lines[j], scales.format(), 0);
    }
    team_.each(rows_, span_.count, [=](int64_t i, int64_t j) EAVES_INLINE {
      scores.set(i, j, scores(i, j) * factors(0, j));
    });
  }

  void begin(int64_t split) {
    const Tile<V> q = own(t_.q);
    const Array& sinks = job_.in[kSinks];
    team_.read(q, rows_, job_.channels, job_.in[kQ].format(),
               [&](int64_t i) { return row_of(job_.in[kQ], i); });
    team_.each(rows_, job_.channels, [&](int64_t i, int64_t j) {
      q.set(i, j, select(LaneMask::first(job_.channels - j), q(i, j) * job_.scale, 0));
    });
    scale_channels(q, kK, job_.channels);
    fill(team_, own(t_.sums), rows_, job_.values, 0);
    for (int64_t i = 0; i < rows_; ++i) {
      const float top = sinks && split == 0
                            ? tiles::value_at<float>(row_of(sinks, i), sinks.format(), 0)
                            : -INFINITY;
      own(t_.state).at(i, kTopColumn) = top;
      own(t_.state).at(i, kTotalColumn) = weight_of(V(top), V(top)).first();
    }
  }

  // Widens lines that the loops cannot read.
  void stage(Step& step, const Array& x, int64_t width) {
    for (int64_t i = 0; i < kStripes; ++i) {
      float* row = &t_.spare.at(i, 0);
      prefetch_run(step.coming[i], 0, std::min(x.format().offset(width), kAhead));
      read_line(row, step.lines[i], x.format(), width);
      std::fill(row + width, row + step.width, 0.0F);
      staged_offsets_[i] = i * t_.spare.step * int64_t{sizeof(float)};
    }
    step.lines = step.coming = {reinterpret_cast<const char*>(t_.spare.data), staged_offsets_};
  }

  // Finds the scores of all heads, or their values' weighted sums.
  void multiply(Slot slot) {
    const Array& x = job_.in[slot];
    const int64_t width = slot == kK ? job_.channels : job_.values;
    const Loops* direct = Loops::of(x, width);
    const Loops& loops = direct != nullptr ? *direct : *Loops::of<float>();
    const char* start = span_.starts[slot - kK];
    // Counted in heads, of which each key has this task's.
    const int64_t lead =
        std::min(ceil_div(kAhead, width * size_of(x.dtype)), kMostLead * heads_.count);
    const int64_t* coming = span_.offsets[slot - kK] + lead / heads_.count * kStripes;
    for (int64_t first = 0, later = lead % heads_.count; first < span_.count; first += kStripes) {
      const Tile<V> c = slot == kK ? t_.scores.from(0, first) : t_.parts;
      const Tile<V> a = slot == kK ? t_.q : t_.scores.from(0, first);
      for (int64_t head = 0, row = 0; head < heads_.count; ++head) {
        Step step = {{start + head * x.stride[2], span_.offsets[slot - kK] + first},
                     {start + later * x.stride[2], coming},
                     std::min<int64_t>(kStripes, span_.count - first),
                     round_up(width, kLanes)};
        if (++later == heads_.count) later = 0, coming += kStripes;
        if (direct == nullptr) stage(step, x, width);
        for (const int64_t end = row + rows_; row < end;) {
          const int size = end - row >= 4 ? 2 : (end - row >= 2 ? 1 : 0);
          (slot == kK ? loops.dots : loops.mixes)[size](c.from(row), a.from(row), step);
          row += 1 << size;
        }
      }
    }
  }

  void hide(int64_t i) const {
    const Span& span = span_;
    float* scores = &own(t_.scores).at(i, 0);
    for (const Array* mask : {&job_.in[kBias], &job_.mask}) {
      if (!*mask) continue;
      float* terms = t_.spare.data;
      read_line(terms, row_of(*mask, i) + (place_.keys.first + span.positions[0]) * mask->stride[0],
                mask->format(), span.count);
      for (int64_t j = 0; j < span.count; ++j) {
        const float term = terms[span.positions[j] - span.positions[0]];
        scores[j] += mask->dtype != DType::boolean ? term : (term == 0 ? -INFINITY : 0);
      }
    }
    std::fill(scores + span.count, scores + round_up(span.count, kLanes), -INFINITY);
    if (rows_ <= job_.group && place_.rows.first % job_.group == 0) return;  // A single token.
    const int64_t token = (place_.rows.first + i) / job_.group;
    const int64_t begin = job_.begin_for(place_, token);
    const int64_t end = job_.end_for(place_, token);
    for (int64_t j = 0; j < span.count; ++j) {
      const int64_t key = span.positions[j];
      if (key >= place_.prefix && (key < begin || key >= end)) scores[j] = -INFINITY;
    }
  }

  // Turns a head's scores into weights under its new maximum.
  void weigh() {
    const Tile<V> scores = own(t_.scores);
    const int64_t count = span_.count;
    scale_tokens(kK);
    for (int64_t i = 0; i < rows_; ++i) {
      hide(i);
      float* state = &own(t_.state).at(i, 0);
      V top = state[kTopColumn];
      for (int64_t j = 0; j < count; j += kLanes) top = at_least(top, scores(i, j));
      top = top.fold(tiles::Highest{});
      state[kDecayColumn] = weight_of(V(state[kTopColumn]), top).first();
      state[kTopColumn] = top.first();
      V total = 0;
      for (int64_t j = 0; j < count; j += kLanes) {
        const V weight = weight_of(scores(i, j), top);
        scores.set(i, j, weight);
        total = total + weight;
      }
      state[kTotalColumn] *= state[kDecayColumn];
      state[kTotalColumn] += total.fold(tiles::Sum{}).first();
    }
    scale_tokens(kV);
  }

  void finish(int64_t split) {
    const Tile<V> sums = own(t_.sums);
    const Tile<V> state = own(t_.state);
    team_.each(rows_, job_.values, [&](int64_t i, int64_t j) {
      sums.set(i, j, sums(i, j) * share_of(V(state.at(i, kTotalColumn))));
    });
    scale_channels(sums, kV, job_.values);
    for (int64_t i = 0; i < rows_ && job_.splits == 1; ++i)
      state.at(i, kTopColumn) += log(V(state.at(i, kTotalColumn))).first();
    for (const Result k : {kY, kLse, kSplitTotal}) {
      if (!job_.out[k]) continue;
      team_.write(k == kY ? sums : state.from(0, k == kLse ? kTopColumn : kTotalColumn), rows_,
                  k == kY ? job_.values : 1, job_.out[k].format(),
                  [&](int64_t i) { return row_of(job_.out[k], i) + split * job_.split_step[k]; });
    }
  }

  const Softmax& job_;
  const DecodeTiles& t_;
  TileTeam<V> team_;
  Place place_;
  Range heads_;
  int64_t rows_;
  Span span_ = {};
  int64_t staged_offsets_[kStripes] = {};
};

}  // namespace

DecodeTiles::DecodeTiles(const Softmax& job, tiles::Arena& arena) {
  if (!suits(job)) return;
  const int64_t rows = std::min(kRows, job.queries.size * job.group);
  const int64_t all = rows * std::min(kHeads, job.key_heads);
  q = arena.tile<V>(all, job.channels);
  sums = arena.tile<V>(all, job.values);
  state = arena.tile<V>(all, kColumns);
  parts = arena.tile<V>(all, job.values);
  scores = arena.tile<V>(all, kSpan);
  spare = arena.tile<V>(kStripes, std::max({job.channels, job.values, kSpan}));
}

int64_t decoded_together(const Softmax& job, int threads) {
  const Array& k = job.in[kK];
  const bool is_thin =
      job.queries.size * job.group <=
      DecodeTiles::kRows * (job.queries.offsets == nullptr ? 1 : job.batch.count());
  if (!suits(job) || !is_thin || job.lists.indices || k.stride[2] != job.channels * k.stride[0])
    return 1;
  return std::clamp<int64_t>(job.work.tasks / threads, 1,
                             std::min(DecodeTiles::kHeads, job.key_heads));
}

bool try_decode(const Softmax& job, const Place& place, Range heads, int64_t split,
                const DecodeTiles& tiles) {
  if (place.rows.count > DecodeTiles::kRows || !suits(job)) return false;
  if (place.rows.count > 0) Decoder(job, place, heads, tiles).run(split);
  return true;
}

}  // namespace eaves::cpu
