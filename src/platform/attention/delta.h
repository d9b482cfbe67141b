// The gated delta rule, token by token. Each column of a state is independent of the others, so a
// task is a strip of one head's state for one sequence.
#pragma once

#include "platform/tiles/tile.h"

namespace eaves::tiles::delta {

enum Slot { kQ, kK, kV, kDecay, kBeta, kState, kSlots };
enum Result { kY, kLast, kDy, kDlast };

/// Moves rows between tiles and one matrix of an array. One that is left out is zero.
template <class V>
EAVES_FN void read(auto& team, Tile<V> to, const Array& x, int64_t offset, int64_t step,
                   int64_t rows, Range columns) {
  offset += columns.first * x.stride[0];
  team.read(to, rows, columns.count, x.format(),
            [&](int64_t i) { return x ? x.data + offset + i * step : nullptr; });
}

template <class V>
EAVES_FN void write(auto& team, Tile<V> from, const Array& x, int64_t offset, int64_t step,
                    int64_t rows, Range columns) {
  offset += columns.first * x.stride[0];
  team.write(from, x ? rows : 0, columns.count, x.format(),
             [&](int64_t i) { return x.data + offset + i * step; });
}

/// Arrays have the axes channel, head, token and batch. States have the axes value channel, key
/// channel, head and sequence.
struct Rule {
  Work work;
  Array in[kSlots];
  Array seeds[kSlots];  ///< The tangents, or the grads of kY and kLast.
  Array out[kSlots];    ///< The results, or the gradients, which have a head for each of v's.
  Sequences tokens;
  int64_t heads = 0;
  int64_t group = 1;  ///< The heads that share a query and a key.
  int64_t channels = 0;
  int64_t values = 0;
  bool decays_channels = false;
  double scale = 1;

  /// Some tokens of one head.
  struct Run {
    int64_t sequence;
    int64_t head;
    Range tokens;
  };

  EAVES_FN int64_t offset_in(const Array& x, const Run& run, int64_t sharing = 1) const {
    return run.head / sharing * x.stride[1] + run.tokens.first * x.stride[2] +
           (tokens.offsets == nullptr ? run.sequence * x.stride[3] : 0);
  }

  EAVES_FN int64_t width_of(int slot) const {
    if (slot == kBeta || (slot == kDecay && !decays_channels)) return 1;
    return slot == kV ? values : channels;
  }

  /// An input or its tangent. Of v, the `strip`.
  template <class V>
  EAVES_FN void read_tokens(auto& team, Tile<V> to, const Array& x, int slot, const Run& run,
                            Range strip) const {
    read(team, to, x, offset_in(x, run, slot <= kK ? group : 1), x.stride[2], run.tokens.count,
         slot == kV ? strip : Range{0, width_of(slot)});
  }

  template <class V>
  EAVES_FN void write_tokens(auto& team, Tile<V> from, const Array& x, const Run& run,
                             Range columns) const {
    write(team, from, x, offset_in(x, run), x.stride[2], run.tokens.count, columns);
  }

  template <class V>
  EAVES_FN void read_state(auto& team, Tile<V> to, const Array& x, int64_t which, int64_t head,
                           Range strip) const {
    read(team, to, x, head * x.stride[2] + which * x.stride[3], x.stride[1], channels, strip);
  }

  template <class V>
  EAVES_FN void write_state(auto& team, Tile<V> from, const Array& x, int64_t which, int64_t head,
                            Range strip) const {
    write(team, from, x, head * x.stride[2] + which * x.stride[3], x.stride[1], channels, strip);
  }
};

/// States that lie in a pool. Sequence s starts from `indices[s, accepted[s] - 1]`. With one column
/// it leaves its last state there, and with more, the state after each token. Below zero is none.
struct Pool {
  const int64_t* indices = nullptr;
  int64_t columns = 1;
  const int64_t* accepted = nullptr;
};

template <bool Moves>
struct RecurrentKernel : Rule {
  static constexpr int64_t kBlock = 16;
  static constexpr int kCopies = Moves ? 2 : 1;

  Pool pool;
  int64_t strip = 0;

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const RecurrentKernel& job, Arena& arena) {
      for (int m = 0; m < kCopies; ++m) {
        update[m] = arena.tile<V>(1, job.strip);
        state[m] = arena.tile<V>(job.channels, job.strip);
        for (int slot = kQ; slot <= kBeta; ++slot)
          in[m][slot] = arena.tile<V>(kBlock, slot == kV ? job.strip : job.width_of(slot));
      }
    }

    // Values, and then tangents. Results take the place of v.
    Tile<V> update[2], state[2], in[2][kState];
  };

  struct Task {
    Run all;
    Range own;
    const int64_t* indices;
    int64_t start;  ///< The state to start from.
  };

  EAVES_FN Task task_of(int64_t task) const {
    const int64_t strips = ceil_div(values, strip);
    const int64_t sequence = task / strips / heads;
    const int64_t* indices =
        pool.indices == nullptr ? nullptr : pool.indices + sequence * pool.columns;
    const int64_t start = indices == nullptr
                              ? sequence
                              : indices[pool.accepted == nullptr ? 0 : pool.accepted[sequence] - 1];
    return {{sequence, task / strips % heads, tokens.of(sequence)},
            Range{0, values}.piece(task % strips, strip),
            indices,
            start};
  }

  /// The inputs of some tokens, with the decays as factors.
  template <class V>
  EAVES_FN void read_block(auto& team, const Tiles<V>& t, const Run& run, Range own) const {
    for (int m = 0; m < kCopies; ++m) {
      for (int slot = kQ; slot <= kBeta; ++slot)
        read_tokens(team, t.in[m][slot], (m == 0 ? in : seeds)[slot], slot, run, own);
    }
    team.each(run.tokens.count, width_of(kDecay),
              [g = t.in[0][kDecay]](int64_t i, int64_t j) { g.set(i, j, small_exp(g(i, j))); });
  }

  template <class V>
  EAVES_FN void operator()(int64_t number, auto& team, const Tiles<V>& t) const {
    const auto [all, own, indices, start] = task_of(number);
    const int64_t head = all.head;
    for (int m = 0; m < kCopies; ++m) {
      start < 0 ? fill(team, t.state[m], channels, own.count, 0)
                : read_state(team, t.state[m], (m == 0 ? in : seeds)[kState], start, head, own);
    }
    for (int64_t block = 0; block < ceil_div(all.tokens.count, kBlock); ++block) {
      const Run run = {all.sequence, head, all.tokens.piece(block, kBlock)};
      read_block(team, t, run, own);
      for (int64_t i = 0; i < run.tokens.count; ++i) {
        step(team, t, i, own.count);
        const int64_t saved = pool.columns > 1 ? indices[block * kBlock + i] : -1;
        if (saved >= 0) write_state(team, t.state[0], out[kLast], saved, head, own);
      }
      for (int m = 0; m < kCopies; ++m)
        write_tokens(team, t.in[m][kV], out[m == 0 ? kY : kDy], run, own);
    }
    for (int m = 0; m < kCopies && pool.columns == 1 && start >= 0; ++m)
      write_state(team, t.state[m], out[m == 0 ? kLast : kDlast], start, head, own);
  }

 private:
  template <class V>
  EAVES_FN void step(auto& team, const Tiles<V>& t, int64_t token, int64_t width) const {
    using T = typename V::Element;
    const Tile<V> s = t.state[0];
    const Tile<V> u = t.update[0];
    const Tile<V> v = t.in[0][kV].from(token);
    const T* q = &t.in[0][kQ].at(token, 0);
    const T* k = &t.in[0][kK].at(token, 0);
    const T* a = &t.in[0][kDecay].at(token, 0);
    const int64_t each = decays_channels ? 1 : 0;
    const V beta = t.in[0][kBeta].at(token, 0);
    const V factor = scale;
    const auto sum = [&](auto f, auto done)
                         EAVES_INLINE { team.down(channels, width, Sum{}, f, done); };
    sum([=](int64_t i, int64_t j) EAVES_INLINE { return V(k[i]) * (V(a[i * each]) * s(i, j)); },
        [=](int64_t j, V x) EAVES_INLINE {
          v.set(0, j, v(0, j) - x);
          u.set(0, j, beta * v(0, j));
        });
    if constexpr (Moves) {
      const Tile<V> ds = t.state[1];
      const Tile<V> du = t.update[1];
      const Tile<V> dv = t.in[1][kV].from(token);
      const T* dq = &t.in[1][kQ].at(token, 0);
      const T* dk = &t.in[1][kK].at(token, 0);
      const T* dg = &t.in[1][kDecay].at(token, 0);
      const V dbeta = t.in[1][kBeta].at(token, 0);
      sum(
          [=](int64_t i, int64_t j) EAVES_INLINE {
            const V kept = V(a[i * each]) * s(i, j);
            ds.set(i, j, V(a[i * each]) * ds(i, j) + V(dg[i * each]) * kept);
            return V(dk[i]) * kept + V(k[i]) * ds(i, j);
          },
          [=](int64_t j, V x)
              EAVES_INLINE { du.set(0, j, dbeta * v(0, j) + beta * (dv(0, j) - x)); });
      sum(
          [=](int64_t i, int64_t j) EAVES_INLINE {
            ds.set(i, j, ds(i, j) + V(dk[i]) * u(0, j) + V(k[i]) * du(0, j));
            return V(dq[i]) * (V(a[i * each]) * s(i, j) + V(k[i]) * u(0, j)) + V(q[i]) * ds(i, j);
          },
          [=](int64_t j, V x) EAVES_INLINE { dv.set(0, j, factor * x); });
    }
    sum(
        [=](int64_t i, int64_t j) EAVES_INLINE {
          const V next = V(a[i * each]) * s(i, j) + V(k[i]) * u(0, j);
          return s.set(i, j, next), V(q[i]) * next;
        },
        [=](int64_t j, V x) EAVES_INLINE { v.set(0, j, factor * x); });
  }
};

}  // namespace eaves::tiles::delta
