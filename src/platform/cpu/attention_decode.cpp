#include "platform/cpu/attention_decode.h"

namespace eaves::cpu {
namespace {

using namespace tiles::attention;
using tiles::Array;
using tiles::Range;
using V = FineLanes;

constexpr int64_t kSpan = DecodeTiles::kSpan;

enum Column { kTopColumn, kTotalColumn, kColumns };

template <class S>
EAVES_FN V widen(const char* line, int64_t j) {
  const S* p = reinterpret_cast<const S*>(line) + j;
  if constexpr (std::is_same_v<S, std::int8_t>) {
    return load_bytes(p);
  } else {
    return products::load<V>(p);
  }
}

// Asks for the next span while this one is read. It goes through memory in order, all heads of a
// key together, which the hardware's prefetchers need to reach full speed.
struct Ahead {
  const char* at = nullptr;
  const char* end = nullptr;
  const char* start = nullptr;
  const int64_t* offset = nullptr;
  const int64_t* last = nullptr;
  int64_t run = 0;

  template <int Bytes>
  EAVES_FN void step() {
    prefetch<Bytes>(at, 0);
    at += Bytes;
    if (at < end) return;
    at = start + *offset;
    end = at + run;
    offset += offset < last ? 1 : 0;
  }
};

// Of a span. Spare places repeat a line.
using Lines = const char* [kSpan];

// Each step has eight sums, whose lanes are then added up together.
template <class S, int Rows>
void dot(Tile<V> scores, Tile<V> q, const Lines& keys, int64_t count, int64_t depth, Ahead& given) {
  constexpr int kKeys = 8 / Rows;
  Ahead ahead = given;
  for (int64_t first = 0; first < count; first += kKeys) {
    V sums[std::max(8, kLanes)];
    math::unrolled<std::max(8, kLanes)>([&](auto k) EAVES_INLINE { sums[k] = 0; });
    for (int64_t j = 0; j < depth; j += kLanes) {
      ahead.step<kKeys * kLanes * sizeof(S)>();
      V left[Rows];
      math::unrolled<Rows>([&](auto i) EAVES_INLINE { left[i] = q(i, j); });
      math::unrolled<kKeys>([&](auto n) EAVES_INLINE {
        const V key = widen<S>(keys[first + n], j);
        math::unrolled<Rows>([&](auto i) EAVES_INLINE {
          sums[i * kKeys + n] = mul_add(left[i], key, sums[i * kKeys + n]);
        });
      });
    }
    float totals[std::max(8, kLanes)];
    products::store_lane_sums(totals, sums);
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      std::memcpy(&scores.at(i, first), totals + i * kKeys, sizeof(float) * kKeys);
    });
  }
  given = ahead;
}

template <class S, int Rows, int Vectors>
EAVES_FN void mix_strip(Tile<V> sums, Tile<V> weights, const Lines& values, int64_t count,
                        int64_t column, Ahead& ahead) {
  V parts[Rows][Vectors];
  const auto each = [&](auto f) EAVES_INLINE {
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      math::unrolled<Vectors>([&](auto j) EAVES_INLINE { f(i, j); });
    });
  };
  each([&](int i, int j) EAVES_INLINE { parts[i][j] = 0; });
  for (int64_t k = 0; k < count; ++k) {
    ahead.step<Vectors * kLanes * sizeof(S)>();
    V right[Vectors];
    math::unrolled<Vectors>(
        [&](auto j) EAVES_INLINE { right[j] = widen<S>(values[k], column + j * kLanes); });
    each([&](int i, int j)
             EAVES_INLINE { parts[i][j] = mul_add(V(weights.at(i, k)), right[j], parts[i][j]); });
  }
  each([&](int i, int j) EAVES_INLINE {
    sums.set(i, column + int64_t{j} * kLanes, sums(i, column + int64_t{j} * kLanes) + parts[i][j]);
  });
}

template <class S, int Rows>
void mix(Tile<V> sums, Tile<V> weights, const Lines& values, int64_t count, int64_t width,
         Ahead& given) {
  constexpr int kVectors = 8 / Rows;
  Ahead ahead = given;
  int64_t j = 0;
  for (; j + kVectors * kLanes <= width; j += kVectors * kLanes)
    mix_strip<S, Rows, kVectors>(sums, weights, values, count, j, ahead);
  for (; j < width; j += kLanes) mix_strip<S, Rows, 1>(sums, weights, values, count, j, ahead);
  given = ahead;
}

using Loop = void (*)(Tile<V>, Tile<V>, const Lines&, int64_t, int64_t, Ahead&);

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
    int64_t slot = place_.slots.first;
    list(spans_[1], slot);
    while (spans_[1].count > 0) {
      spans_[0] = spans_[1];
      list(spans_[1], slot);
      foresee(kK), foresee(kV);
      for_each_head([&] { attend(); });
    }
    for_each_head([&] { finish(split); });
  }

 private:
  // Keys that a row may see, and where they lie in k and v, from a plane's start.
  struct Span {
    int64_t count;
    int64_t positions[kSpan];
    int64_t offsets[2][kSpan];
  };

  template <class F>
  void for_each_head(F f) {
    for (place_.head = heads_.first; place_.head < heads_.end(); ++place_.head) f();
  }

  Tile<V> own(Tile<V> x) const { return x.from((place_.head - heads_.first) * rows_); }

  char* row_of(const Array& x, int64_t i) const {
    return job_.query_line(job_.query_plane(x, place_), place_.rows.first + i);
  }

  void list(Span& span, int64_t& slot) {
    place_.head = heads_.first;
    span.count = 0;
    while (span.count == 0 && slot < place_.slots.end()) {
      for (const int64_t end = job_.span_from(place_, slot, kSpan).end(); slot < end; ++slot) {
        span.positions[span.count] = job_.position(place_, slot);
        span.count += span.positions[span.count] < 0 ? 0 : 1;
      }
    }
    for (int k = 0; k < 2; ++k) {
      const Plane plane = job_.key_plane(job_.in[kK + k], place_);
      starts_[k] = plane.data;
      for (int64_t i = 0; i < span.count; ++i)
        span.offsets[k][i] = job_.key_line(plane, place_, span.positions[i]) - plane.data;
      for (int64_t i = span.count; i < kSpan; ++i) span.offsets[k][i] = span.offsets[k][0];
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
    const Plane plane = job_.key_plane(scales, place_);
    for (int64_t j = 0; j < spans_[0].count; ++j) {
      const char* p = job_.key_line(plane, place_, spans_[0].positions[j]);
      prefetch<1>(p, kSpan * plane.token_step);
      t_.spare.at(0, j) = scales.dtype == DType::float32
                              ? *reinterpret_cast<const float*>(p)
                              : tiles::value_at<float>(p, scales.format(), 0);
    }
    team_.each(rows_, spans_[0].count, [&](int64_t i, int64_t j) EAVES_INLINE {
      t_.scores.set(i, j, t_.scores(i, j) * t_.spare(0, j));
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

  void foresee(Slot slot) {
    const Array& x = job_.in[slot];
    const Span& coming = spans_[spans_[1].count > 0 ? 1 : 0];
    const int64_t bytes = (slot == kK ? job_.channels : job_.values) * x.stride[0];
    const int64_t* offsets = coming.offsets[slot - kK];
    const char* start = starts_[slot - kK];
    ahead_[slot - kK] = {start,
                         start,
                         start,
                         offsets,
                         offsets + coming.count - 1,
                         (heads_.count - 1) * x.stride[2] + bytes};
  }

  void multiply(Slot slot, Tile<V> c, Tile<V> a) {
    const Array& x = job_.in[slot];
    const int64_t width = slot == kK ? job_.channels : job_.values;
    const int64_t count = spans_[0].count;
    const char* start = starts_[slot - kK] + (place_.head - heads_.first) * x.stride[2];
    Lines lines;
    for (int64_t i = 0; i < kSpan; ++i) lines[i] = start + spans_[0].offsets[slot - kK][i];
    const Loops* loops = Loops::of(x, width);
    if (loops == nullptr) {
      loops = Loops::of<float>();
      for (int64_t i = 0; i < kSpan; ++i) {
        float* row = &t_.spare.at(i < count ? i : 0, 0);
        if (i < count) read_line(row, lines[i], x.format(), width);
        std::fill(row + width, row + round_up(width, kLanes), 0.0F);
        lines[i] = reinterpret_cast<const char*>(row);
      }
    }
    for (int64_t i = 0; i < rows_;) {
      const int size = rows_ - i >= 4 ? 2 : (rows_ - i >= 2 ? 1 : 0);
      (slot == kK ? loops->dots : loops->mixes)[size](c.from(i), a.from(i), lines, count,
                                                      round_up(width, kLanes), ahead_[slot - kK]);
      i += 1 << size;
    }
  }

  void hide(int64_t i) const {
    const Span& span = spans_[0];
    float* scores = &t_.scores.at(i, 0);
    for (const Array* mask : {&job_.in[kBias], &job_.mask}) {
      if (!*mask) continue;
      float* terms = t_.spare.data;
      read_line(terms, row_of(*mask, i) + (place_.keys.first + span.positions[0]) * mask->stride[0],
                mask->format(), span.count);
      for (int64_t j = 0; j < span.count; ++j)
        scores[j] += mask->dtype != DType::boolean ? terms[j] : (terms[j] == 0 ? -INFINITY : 0);
    }
    std::fill(scores + span.count, scores + kSpan, -INFINITY);
    if (rows_ <= job_.group && place_.rows.first % job_.group == 0) return;  // A single token.
    const int64_t token = (place_.rows.first + i) / job_.group;
    const int64_t begin = job_.begin_for(place_, token);
    const int64_t end = job_.end_for(place_, token);
    for (int64_t j = 0; j < span.count; ++j) {
      const int64_t key = span.positions[j];
      if (key >= place_.prefix && (key < begin || key >= end)) scores[j] = -INFINITY;
    }
  }

  void attend() {
    const Tile<V> scores = t_.scores;
    const Tile<V> sums = own(t_.sums);
    multiply(kK, scores, own(t_.q));
    scale_tokens(kK);
    for (int64_t i = 0; i < rows_; ++i) {
      hide(i);
      float* state = &own(t_.state).at(i, 0);
      V top = state[kTopColumn];
      for (int64_t j = 0; j < kSpan; j += kLanes) top = at_least(top, scores(i, j));
      top = top.fold(tiles::Highest{});
      if (top.first() != state[kTopColumn]) {
        const V decay = weight_of(V(state[kTopColumn]), top);
        state[kTopColumn] = top.first();
        state[kTotalColumn] *= decay.first();
        for (int64_t j = 0; j < job_.values; j += kLanes) sums.set(i, j, sums(i, j) * decay);
      }
      V total = 0;
      for (int64_t j = 0; j < kSpan; j += kLanes) {
        const V weight = weight_of(scores(i, j), top);
        scores.set(i, j, weight);
        total = total + weight;
      }
      state[kTotalColumn] += total.fold(tiles::Sum{}).first();
    }
    scale_tokens(kV);
    multiply(kV, sums, scores);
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
  const char* starts_[2] = {};  // Of the first head's planes.
  Ahead ahead_[2];
  Span spans_[2] = {};  // This one and the next.
};

}  // namespace

DecodeTiles::DecodeTiles(const Softmax& job, tiles::Arena& arena) {
  if (!suits(job)) return;
  const int64_t rows = std::min(kRows, job.queries.size * job.group);
  const int64_t all = rows * std::min(kHeads, job.key_heads);
  q = arena.tile<V>(all, job.channels);
  sums = arena.tile<V>(all, job.values);
  state = arena.tile<V>(all, kColumns);
  scores = arena.tile<V>(rows, kSpan);
  spare = arena.tile<V>(kSpan, std::max({job.channels, job.values, kSpan}));
}

int64_t decoded_together(const Softmax& job, int threads) {
  const Array& k = job.in[kK];
  const bool is_thin =
      job.queries.size * job.group <=
      DecodeTiles::kRows * (job.queries.offsets == nullptr ? 1 : job.batch.count());
  if (!suits(job) || !is_thin || job.lists.indices || k.stride[2] != job.channels * k.stride[0])
    return 1;
  return std::clamp<int64_t>(job.work.tasks / (int64_t{4} * threads), 1,
                             std::min(DecodeTiles::kHeads, job.key_heads));
}

bool try_decode(const Softmax& job, const Place& place, Range heads, int64_t split,
                const DecodeTiles& tiles) {
  if (place.rows.count > DecodeTiles::kRows || !suits(job)) return false;
  if (place.rows.count > 0) Decoder(job, place, heads, tiles).run(split);
  return true;
}

}  // namespace eaves::cpu
