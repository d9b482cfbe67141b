// Runs tile jobs: see platform/tiles/tile.h. A team is one thread.
#pragma once

#include <array>
#include <atomic>

#include "platform/cpu/parallel.h"
#include "platform/cpu/products.h"
#include "platform/cpu/tile_lines.h"
#include "platform/cpu/transfer.h"
#include "platform/register.h"
#include "platform/tiles/tile.h"

namespace eaves::cpu {

using std::int64_t;
using tiles::Tile;

template <class V>
class TileTeam {
 public:
  using T = typename V::Element;
  static constexpr int64_t kWidth = V::kWidth;

  tiles::Kept kept;

  template <class F>
  static EAVES_FN void each(int64_t rows, int64_t columns, F f) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += kWidth) f(i, j);
    }
  }

  template <class F>
  static EAVES_FN void cells(int64_t rows, int64_t columns, F f) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) f(i, j);
    }
  }

  template <class F>
  static EAVES_FN void items(int64_t count, F f) {
    for (int64_t i = 0; i < count; ++i) f(i);
  }

  template <class Op, class F, class Done>
  static EAVES_FN void down(int64_t rows, int64_t columns, Op op, F f, Done done) {
    int64_t j = 0;
    // Two vectors use a whole cache line, and share what is the same for a row.
    for (; kWidth == 8 && j + kWidth < columns; j += 2 * kWidth) {
      const auto both = fold<2>(
          rows, op, [&](int64_t i, int64_t n) EAVES_INLINE { return f(i, j + n * kWidth); });
      done(j, both[0]);
      done(j + kWidth, both[1]);
    }
    for (; j < columns; j += kWidth)
      done(j, fold<1>(rows, op, [&](int64_t i, int64_t) EAVES_INLINE { return f(i, j); })[0]);
  }

  template <class Op, class F, class Done>
  static EAVES_FN void runs(int64_t rows, int64_t columns, int64_t width, Op op, F f, Done done) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t run = 0, first = 0; first < columns || run == 0; ++run, first += width) {
        const int64_t count = std::min(width, columns - first);
        V x = fold<1>(count / kWidth, op,
                      [&](int64_t k, int64_t) EAVES_INLINE { return f(i, first + k * kWidth); })[0];
        if constexpr (kWidth > 1) {
          if (const int64_t rest = count % kWidth; rest > 0)
            x = op(x, select(LaneMask::first(rest), f(i, first + count - rest), V(Op::kIdentity)));
          x = x.fold(op);
        }
        done(i, run, first_lane(x));
      }
    }
  }

  template <class Line>
  static EAVES_FN void read(Tile<V> to, int64_t rows, int64_t columns, tiles::Format format,
                            Line line) {
    constexpr int64_t kBatch = 64;
    const char* lines[kBatch];
    for (int64_t first = 0; first < rows && columns > 0; first += kBatch) {
      const int64_t count = std::min(kBatch, rows - first);
      for (int64_t i = 0; i < count; ++i) lines[i] = line(first + i);
      read_lines(to.from(first), lines, count, columns, format);
    }
  }

  template <class Line>
  static EAVES_FN void write(Tile<V> from, int64_t rows, int64_t columns, tiles::Format format,
                             Line line) {
    // A block that is made for each line would stall the loads that copy it.
    const Block block = {1, columns, 0, format.step, false};
    const auto scatter =
        is_floating(format.dtype) ? scatter_for(format.dtype, dtype_of<T>()) : nullptr;
    for (int64_t i = 0; i < rows && columns > 0; ++i) {
      char* to = line(i);
      if (to == nullptr) continue;
      scatter != nullptr ? scatter(to, reinterpret_cast<const char*>(&from.at(i, 0)), block)
                         : write_line(to, &from.at(i, 0), format, columns);
    }
  }

  static void transpose(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns);
  static void spread(Tile<V> to, Tile<V> from, int64_t rows, int64_t columns, int64_t phase,
                     int64_t width);
  static void product(Tile<V> c, tiles::Factor<T> a, tiles::Factor<T> b, int64_t rows,
                      int64_t columns, int64_t depth, bool fresh);

  template <class U>
  static U agree(const U* p) {
    return *p;
  }

 private:
  // Four chains hide the latency, and bands keep a long sum's rounding errors small.
  template <int Count, class Op, class F>
  static EAVES_FN std::array<V, Count> fold(int64_t count, Op op, F f) {
    constexpr int64_t kBand = 128;
    const auto each = [](auto g) EAVES_INLINE { math::unrolled<Count>(g); };
    std::array<V, Count> totals;
    each([&](auto n) EAVES_INLINE { totals[n] = Op::kIdentity; });
    int64_t i = 0;
    while (i + 4 <= count) {
      V parts[4][Count];
      math::unrolled<4>([&](auto k) EAVES_INLINE {
        each([&](auto n) EAVES_INLINE { parts[k][n] = Op::kIdentity; });
      });
      for (const int64_t end = std::min(i + kBand, count); i + 4 <= end; i += 4) {
        math::unrolled<4>([&](auto k) EAVES_INLINE {
          each([&](auto n) EAVES_INLINE { parts[k][n] = op(parts[k][n], V(f(i + k, n))); });
        });
      }
      each([&](auto n) EAVES_INLINE {
        totals[n] = op(totals[n], op(op(parts[0][n], parts[1][n]), op(parts[2][n], parts[3][n])));
      });
    }
    for (; i < count; ++i)
      each([&](auto n) EAVES_INLINE { totals[n] = op(totals[n], V(f(i, n))); });
    return totals;
  }

  static void read_lines(Tile<V> to, const char* const* lines, int64_t rows, int64_t columns,
                         tiles::Format format);
};

extern template class TileTeam<FineLanes>;
extern template class TileTeam<Real>;

/// Tasks differ in length, so each thread takes a part of what is left whenever it is free.
template <class V, class Job>
void run_tiles_in(const Plan& plan, const Job& job) {
  using Tiles = typename Job::template Tiles<V>;
  tiles::Arena counter(true, INT64_MAX);
  static_cast<void>(Tiles(job, counter));
  const int64_t tasks = job.work.tasks;
  const int64_t threads = std::min<int64_t>(team_size(plan), tasks);
  std::atomic<int64_t> next = 0;
  const auto work = [&](int64_t, int64_t) {
    const Scratch near(counter.used(tiles::Arena::near));
    const Scratch far(counter.used(tiles::Arena::far), Scratch::uninitialised);
    tiles::Arena arena(true, INT64_MAX, near.get(), far.get());
    const Tiles tiles(job, arena);
    TileTeam<V> team;
    for (;;) {
      const int64_t count = std::max<int64_t>((tasks - next) / (4 * threads), 1);
      const int64_t first = next.fetch_add(count);
      if (first >= tasks) return;
      for (int64_t task = first; task < std::min(first + count, tasks); ++task)
        job(task, team, tiles);
    }
  };
  parallel(plan, threads, job.work.cost, work, Sharing::once);
}

/// `Own` may be a job that derives from it, with ways of its own for some tasks.
template <class Job, class Own = Job>
void run_tiles(const Plan& plan, const Job& job) {
  const Own own = {job};
  job.work.compute == DType::float32 ? run_tiles_in<FineLanes>(plan, own)
                                     : run_tiles_in<Real>(plan, own);
}

template <class Job, class Own = Job>
using RegisterTiled = Register<Job, run_tiles<Job, Own>>;

}  // namespace eaves::cpu
