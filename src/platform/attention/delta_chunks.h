// The gated delta rule, a chunk of tokens at a time, as products. A task is one head of a sequence.
// With D the decay from one token of a chunk to a later one, e that from its start and f that to
// its end, and S the state before it:
//
//   A = beta * D * (K @ K.T) below the diagonal      W = V - e * (K @ S)
//   U = inverse(I + A) @ (beta * W)                  P = D * (Q @ K.T) on and below it
//   Y = e * (Q @ S) + P @ U                          the next S = e[-1] * S + (f * K).T @ U
//
// Where each channel has its own decay, a chunk is one token, and S decays before it.
#pragma once

#include "platform/attention/delta.h"

namespace eaves::tiles::delta {

/// The backward keeps the state before every segment, and within one, before every chunk.
inline constexpr int64_t kSegment = 32;

/// The rows of ChunkTiles::line, which has a number for each token.
enum Line { kNumber, kGate, kStrength, kFromStart, kToEnd, kPull, kShift, kLost, kLines };

template <class V>
struct ChunkTiles {
  EAVES_FN ChunkTiles(const Rule& job, Arena& arena, bool pulls) {
    const int64_t c = job.decays_channels ? 1 : kSegment;
    const auto square = [&] { return arena.tile<V>(c, c); };
    const auto keys = [&] { return arena.tile<V>(c, job.channels); };
    const auto values = [&] { return arena.tile<V>(c, job.values); };
    line = arena.tile<V>(kLines, c);
    column = arena.tile<V>(c, job.width_of(kDecay));
    d = square(), a = square(), p = square(), inverse = square();
    q = keys(), k = keys(), u = values(), w = values(), ks = values(), qs = values();
    s = arena.tile<V>(job.channels, job.values);
    if (!pulls) return;
    da = square(), dp = square(), dq = keys(), dk = keys(), dy = values(), dr = values();
    ds = arena.tile<V>(job.channels, job.values);
    inner = arena.tile<V>(kSegment / c * job.channels, job.values, Arena::far);
    marks =
        arena.tile<V>(ceil_div(job.tokens.size, kSegment) * job.channels, job.values, Arena::far);
  }

  Tile<V> line, column, d, a, p, inverse, q, k, u, w, ks, qs, s;
  Tile<V> da, dp, dq, dk, dy, dr, ds, inner, marks;
};

template <class V, class Team>
class Chunker {
 public:
  EAVES_FN Chunker(const Rule& job, Team& team, const ChunkTiles<V>& tiles, int64_t task)
      : job_(job),
        team_(team),
        t_(tiles),
        run_{task / job.heads, task % job.heads, {}},
        all_(job.tokens.of(task / job.heads)) {
    job.read_state(team, t_.s, job.in[kState], run_.sequence, run_.head, {0, job.values});
  }

  EAVES_FN void forward() {
    for (int64_t chunk = 0; chunk < ceil_div(all_.count, kSegment); ++chunk) {
      prepare(all_.piece(chunk, kSegment), true);
      scale_rows(t_.qs, t_.qs, kFromStart, job_.values);
      team_.product(t_.qs, t_.p, t_.u, c_, job_.values, c_, false);
      job_.write_tokens(team_, t_.qs, job_.out[kY], run_, {0, job_.values});
      advance();
    }
    job_.write_state(team_, t_.s, job_.out[kLast], run_.sequence, run_.head, {0, job_.values});
  }

  // One loop takes all three kinds of pass, so that their code is not repeated: the first goes
  // forward over the segments, and then each segment goes forward and back.
  EAVES_FN void backward() {
    const int64_t size = job_.decays_channels ? 1 : kSegment;
    const int64_t segments = ceil_div(all_.count, kSegment);
    job_.read_state(team_, t_.ds, job_.seeds[kLast], run_.sequence, run_.head, {0, job_.values});
    for (int64_t turn = 0; turn < 2 * segments; ++turn) {
      const bool is_first = turn < segments;
      const int64_t segment = is_first ? turn : 2 * segments - 1 - turn;
      const Range own = all_.piece(segment, kSegment);
      const int64_t chunks = ceil_div(own.count, size);
      const Tile<V> mark = t_.marks.from(segment * job_.channels);
      copy_state(is_first ? mark : t_.s, is_first ? t_.s : mark);
      for (int64_t i = 0; i < (is_first ? chunks : 2 * chunks - 1); ++i) {
        const bool pulls = !is_first && i >= chunks - 1;
        const int64_t chunk = pulls ? 2 * chunks - 2 - i : i;
        const Tile<V> kept = t_.inner.from(chunk * job_.channels);
        if (!is_first && i != chunks - 1) copy_state(pulls ? t_.s : kept, pulls ? kept : t_.s);
        prepare(own.piece(chunk, size), pulls);
        pulls ? pull() : advance();
      }
    }
    job_.write_state(team_, t_.ds, job_.out[kState], run_.sequence, run_.head, {0, job_.values});
  }

 private:
  using T = typename V::Element;

  template <class F>
  EAVES_FN void set(Tile<V> to, int64_t rows, int64_t columns, F f) {
    team_.each(rows, columns, [=](int64_t i, int64_t j) EAVES_INLINE { to.set(i, j, f(i, j)); });
  }

  // Adds `sign` times each row's sum of x * y to a line.
  EAVES_FN void add_dots(Line to, T sign, Tile<V> x, Tile<V> y, int64_t columns) {
    across(
        team_, c_, columns, Sum{},
        [=](int64_t i, int64_t j) EAVES_INLINE { return x(i, j) * y(i, j); },
        [=, line = t_.line](int64_t i, T sum) EAVES_INLINE { line.at(to, i) += sign * sum; });
  }

  EAVES_FN void copy_state(Tile<V> to, Tile<V> from) {
    set(to, job_.channels, job_.values,
        [=](int64_t i, int64_t j) EAVES_INLINE { return from(i, j); });
  }

  EAVES_FN void scale_rows(Tile<V> to, Tile<V> from, Line by, int64_t columns, T sign = 1) {
    set(to, c_, columns, [=, line = t_.line](int64_t i, int64_t j) EAVES_INLINE {
      return from(i, j) * V(sign * line.at(by, i));
    });
  }

  // By each channel's decay, or with a `step` of zero, by the one at `factors`.
  EAVES_FN void decay(Tile<V> x, const T* factors, int64_t step) {
    set(x, job_.channels, job_.values,
        [=](int64_t i, int64_t j) EAVES_INLINE { return x(i, j) * V(factors[i * step]); });
  }

  // Sums of gates are taken from each token on, since differences of long sums would cancel.
  EAVES_FN void find_decays() {
    const Tile<V> line = t_.line;
    const Tile<V> column = t_.column;
    const Tile<V> d = t_.d;
    const int64_t c = c_;
    job_.read_tokens(team_, column, job_.in[kBeta], kBeta, run_, {});
    team_.items(c, [=](int64_t i) { line.at(kStrength, i) = column.at(i, 0); });
    job_.read_tokens(team_, column, job_.in[kDecay], kDecay, run_, {});
    team_.items(c, [=, own = job_.decays_channels](int64_t i) {
      T sum = 0;
      for (int64_t n = 0; n <= i && !own; ++n) sum += column.at(n, 0);
      line.at(kNumber, i) = static_cast<T>(i);
      line.at(kGate, i) = own ? 0 : column.at(i, 0);
      line.at(kFromStart, i) = sum;
      line.at(kPull, i) = line.at(kShift, i) = line.at(kLost, i) = 0;
    });
    team_.each(1, c, [=](int64_t, int64_t j) EAVES_INLINE {
      V sum = 0;
      for (int64_t i = 0; i < c; ++i) {
        sum = sum + select(line(kNumber, j) < V(i), V(line.at(kGate, i)), V(0));
        d.set(i, j, select(line(kNumber, j) <= V(i), small_exp(sum), V(0)));
      }
      line.set(kToEnd, j, d(c - 1, j));
      line.set(kFromStart, j, small_exp(line(kFromStart, j)));
    });
    if (!job_.decays_channels) return;
    set(column, 1, job_.channels,
        [=](int64_t, int64_t j) EAVES_INLINE { return small_exp(column(0, j)); });
    decay(t_.s, column.data, 1);
  }

  // Up to U. The tile `a` is left without beta.
  EAVES_FN void prepare(Range tokens, bool with_queries) {
    const Tile<V> line = t_.line;
    const Tile<V> d = t_.d;
    const Tile<V> a = t_.a;
    const Tile<V> inverse = t_.inverse;
    const int64_t c = c_ = tokens.count;
    const int64_t values = job_.values;
    run_.tokens = tokens;
    find_decays();
    for (int slot = with_queries ? kQ : kK; slot <= kV; ++slot) {
      const Tile<V> x = slot == kQ ? t_.q : (slot == kK ? t_.k : t_.w);
      job_.read_tokens(team_, x, job_.in[slot], slot, run_, {0, values});
    }
    if (with_queries) {
      set(t_.q, c, job_.channels,
          [q = t_.q, scale = V(job_.scale)](int64_t i, int64_t j)
              EAVES_INLINE { return q(i, j) * scale; });
    }
    for (int n = with_queries ? 0 : 1; n < 2; ++n) {
      const Tile<V> x = n == 0 ? t_.q : t_.k;
      const Tile<V> pairs = n == 0 ? t_.p : a;
      team_.product(n == 0 ? t_.qs : t_.ks, x, t_.s, c, values, job_.channels, true);
      team_.product(pairs, x, t_.k.transposed(), c, c, job_.channels, true);
      set(pairs, c, c, [=](int64_t i, int64_t j) EAVES_INLINE {
        return select(line(kNumber, j) <= V(i - n), pairs(i, j) * d(i, j), V(0));
      });
    }
    team_.each(1, c, [=](int64_t, int64_t j) EAVES_INLINE {
      for (int64_t i = 0; i < c; ++i) {
        V sum = 0;
        for (int64_t n = j; n < i; ++n) sum = sum + V(a.at(i, n)) * inverse(n, j);
        inverse.set(i, j, select(line(kNumber, j) == V(i), V(1), -V(line.at(kStrength, i)) * sum));
      }
    });
    const Tile<V> w = t_.w;
    const Tile<V> ks = t_.ks;
    set(w, c, values, [=](int64_t i, int64_t j) EAVES_INLINE {
      return w(i, j) - V(line.at(kFromStart, i)) * ks(i, j);
    });
    // Beta goes to the inverse's columns, in a tile that the decays no longer need in the forward.
    const Tile<V> solver = t_.da.data != nullptr ? t_.da : d;
    set(solver, c, c,
        [=](int64_t i, int64_t j) EAVES_INLINE { return inverse(i, j) * line(kStrength, j); });
    team_.product(t_.u, solver, w, c, values, c, true);
  }

  EAVES_FN void advance() {
    if (!job_.decays_channels) decay(t_.s, &t_.line.at(kFromStart, c_ - 1), 0);
    scale_rows(t_.u, t_.u, kToEnd, job_.values);
    team_.product(t_.s, t_.k.transposed(), t_.u, job_.channels, job_.values, c_, false);
  }

  // Takes `ds` from the state after the chunk to that before it. kPull gathers beta's gradient, and
  // kShift that of the gates' running sum.
  EAVES_FN void pull() {
    const ChunkTiles<V>& t = t_;
    const Tile<V> line = t.line;
    const int64_t c = c_;
    const int64_t keys = job_.channels;
    const int64_t values = job_.values;
    job_.read_tokens(team_, t.dy, job_.seeds[kY], kV, run_, {0, values});
    team_.product(t.dr, t.k, t.ds, c, values, keys, true);
    scale_rows(t.dr, t.dr, kToEnd, values);
    add_dots(kLost, 1, t.dr, t.u, values);
    team_.product(t.dr, t.p.transposed(), t.dy, c, values, c, false);
    team_.product(t.dp, t.dy, t.u.transposed(), c, c, values, true);
    scale_rows(t.dy, t.dy, kFromStart, values);
    add_dots(kShift, 1, t.dy, t.qs, values);
    // From here on `qs` is the gradient of beta * W.
    team_.product(t.qs, t.inverse.transposed(), t.dr, c, values, c, true);
    team_.product(t.da, t.qs, t.u.transposed(), c, c, values, true);
    add_dots(kPull, 1, t.qs, t.w, values);
    add_dots(kPull, -1, t.da, t.a, c);
    scale_rows(t.dr, t.qs, kStrength, values);
    job_.write_tokens(team_, t.dr, job_.out[kV], run_, {0, values});
    scale_rows(t.dr, t.dr, kFromStart, values, -1);
    add_dots(kShift, 1, t.dr, t.ks, values);
    pull_pairs();

    team_.product(t.dq, t.dy, t.s.transposed(), c, keys, values, true);
    team_.product(t.dq, t.dp, t.k, c, keys, c, false);
    set(t.dq, c, keys, [dq = t.dq, scale = V(job_.scale)](int64_t i, int64_t j) EAVES_INLINE {
      return dq(i, j) * scale;
    });
    job_.write_tokens(team_, t.dq, job_.out[kQ], run_, {0, keys});
    team_.product(t.dk, t.u, t.ds.transposed(), c, keys, values, true);
    scale_rows(t.dk, t.dk, kToEnd, keys);
    team_.product(t.dk, t.dr, t.s.transposed(), c, keys, values, false);
    team_.product(t.dk, t.dp.transposed(), t.q, c, keys, c, false);
    team_.product(t.dk, t.da, t.k, c, keys, c, false);
    team_.product(t.dk, t.da.transposed(), t.k, c, keys, c, false);
    job_.write_tokens(team_, t.dk, job_.out[kK], run_, {0, keys});
    job_.write_tokens(team_, Tile<V>{&line.at(kPull, 0), 1}, job_.out[kBeta], run_, {0, 1});

    if (!job_.decays_channels) decay(t.ds, &line.at(kFromStart, c - 1), 0), pull_gates();
    team_.product(t.ds, t.q.transposed(), t.dy, keys, values, c, false);
    team_.product(t.ds, t.k.transposed(), t.dr, keys, values, c, false);
    if (!job_.decays_channels) return;
    weigh_state();
    job_.write_tokens(team_, t.dk, job_.out[kDecay], run_, {0, keys});
    decay(t.ds, t.column.data, 1);
  }

  // Leaves the gradients of Q @ K.T in `dp`, and of K @ K.T in `da`.
  EAVES_FN void pull_pairs() {
    const Tile<V> line = t_.line;
    const Tile<V> moved = t_.inverse;
    team_.each(c_, c_,
               [=, a = t_.a, p = t_.p, d = t_.d, da = t_.da, dp = t_.dp](int64_t i, int64_t j)
                   EAVES_INLINE {
                     const auto is_below = line(kNumber, j) < V(i);
                     const V pulled = -V(line.at(kStrength, i)) * da(i, j);
                     moved.set(i, j, select(is_below, dp(i, j) * p(i, j) + pulled * a(i, j), V(0)));
                     da.set(i, j, select(is_below, pulled * d(i, j), V(0)));
                     dp.set(i, j, dp(i, j) * d(i, j));
                   });
    team_.items(c_, [=, c = c_](int64_t i) {
      T sum = 0;
      for (int64_t j = 0; j < c; ++j) sum += moved.at(i, j) - moved.at(j, i);
      line.at(kShift, i) += sum;
    });
  }

  // Each row's sum of s * ds, into the first row of `dk`.
  EAVES_FN void weigh_state() {
    across(
        team_, job_.channels, job_.values, Sum{},
        [s = t_.s, ds = t_.ds](int64_t i, int64_t j) EAVES_INLINE { return s(i, j) * ds(i, j); },
        [to = t_.dk](int64_t i, T sum) EAVES_INLINE { to.at(0, i) = sum; });
  }

  // A gate takes part in the running sums from its token on, and in the decay to the end of all
  // that came before it.
  EAVES_FN void pull_gates() {
    if (!job_.out[kDecay]) return;
    const Tile<V> line = t_.line;
    weigh_state();
    team_.items(c_, [&](int64_t i) {
      double sum = 0;
      for (int64_t n = 0; n < job_.channels; ++n) sum += t_.dk.at(0, n);
      for (int64_t n = 0; n < c_; ++n) sum += line.at(n < i ? kLost : kShift, n);
      line.at(kGate, i) = static_cast<T>(sum);
    });
    job_.write_tokens(team_, Tile<V>{&line.at(kGate, 0), 1}, job_.out[kDecay], run_, {0, 1});
  }

  const Rule& job_;
  Team& team_;
  const ChunkTiles<V>& t_;
  Rule::Run run_;
  Range all_;
  int64_t c_ = 0;
};

template <bool Pulls>
struct ChunkKernel : Rule {
  template <class V>
  struct Tiles : ChunkTiles<V> {
    EAVES_FN Tiles(const Rule& job, Arena& arena) : ChunkTiles<V>(job, arena, Pulls) {}
  };

  template <class V, class Team>
  EAVES_FN void operator()(int64_t task, Team& team, const Tiles<V>& tiles) const {
    Chunker<V, Team> chunker(*this, team, tiles, task);
    if constexpr (Pulls) {
      chunker.backward();
    } else {
      chunker.forward();
    }
  }
};

}  // namespace eaves::tiles::delta
