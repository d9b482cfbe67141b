// Tile jobs are kernels that are written once for every platform, as steps on small matrices of the
// compute type. A team takes the steps together: one thread with SIMD lanes on the CPU, and a block
// of threads with tensor cores on a GPU. Such a job has
//
//   Work work;
//   template <class V> struct Tiles;    made from (job, arena), on the host too
//   void operator()(task, team, tiles) const;
//
// and a line in a tiled_* file of each platform. All members of a team make the same calls:
//
//   each(rows, columns, f)       f(i, j) for the numbers V that start at column j. They may run
//                                past `columns`, into a tile's padding
//   cells(rows, columns, f)      f(i, j) for single elements; items(count, f) for one row of them
//   down(rows, columns, op, f, done)          folds the numbers f(i, j) over i, for done(j, V)
//   runs(rows, columns, width, op, f, done)   folds each run of a row, for done(i, run, T)
//   read(tile, rows, columns, format, line)   line(i) is where row i starts, or null for zeros
//   write(tile, rows, columns, format, line)  it saturates, and skips null
//   transpose(to, from, rows, columns)
//   spread(to, from, rows, columns, phase, width)   to(i, j) = from(i, (phase + j) / width)
//   product(c, a, b, rows, columns, depth, fresh)   c += a @ b. `b` may be transposed only if `a`
//                                                   is not
//   agree(p)                     the value at p, which a later step may then change
//
// After each call, all members see what it wrote.
#pragma once

#include "math/approx.h"
#include "platform/tiles/array.h"

namespace eaves::tiles {

struct Work {
  int64_t tasks = 0;
  int64_t cost = 0;  ///< Of all tasks, in elements of a map.
  DType compute = DType::float32;
};

template <class V>
inline constexpr bool kHasLanes = sizeof(V) > sizeof(typename V::Element);

/// An operand of a product.
template <class T>
struct Factor {
  T* data;
  int64_t row_step;
  int64_t column_step;
};

template <class V>
struct Tile {
  using T = typename V::Element;

  T* data = nullptr;
  int64_t step = 0;

  EAVES_FN T& at(int64_t i, int64_t j) const { return data[i * step + j]; }
  EAVES_FN Tile from(int64_t i, int64_t j = 0) const { return {data + i * step + j, step}; }
  EAVES_FN operator Factor<T>() const { return {data, step, 1}; }
  EAVES_FN Factor<T> transposed() const { return {data, 1, step}; }

  EAVES_FN V operator()(int64_t i, int64_t j) const {
    if constexpr (!kHasLanes<V>) {
      return V(at(i, j));
    } else {
      return V::load(&at(i, j));
    }
  }

  EAVES_FN void set(int64_t i, int64_t j, V x) const {
    if constexpr (!kHasLanes<V>) {
      at(i, j) = x.raw;
    } else {
      x.store(&at(i, j));
    }
  }
};

/// Hands out a team's memory. What is asked for first gets the near kind, while that lasts. Made
/// without memory, it only counts. The contents are unspecified.
class Arena {
 public:
  enum Kind { near, far };

  /// Rows are padded for whole vectors if there are `lanes`, and else for a warp's banks.
  EAVES_FN Arena(bool lanes, int64_t near_bytes, char* near_memory = nullptr,
                 char* far_memory = nullptr)
      : memory_{near_memory, far_memory}, room_(near_bytes), lanes_(lanes) {}

  EAVES_FN int64_t used(Kind kind) const { return used_[kind]; }

  template <class T>
  EAVES_FN T* take(int64_t count, Kind kind = near) {
    const int64_t bytes = round_up(count * int64_t{sizeof(T)} + (lanes_ ? 64 : 0), 64);
    if (used_[near] + bytes > room_) kind = far;
    used_[kind] += bytes;
    if (memory_[kind] == nullptr) return nullptr;
    return reinterpret_cast<T*>(memory_[kind] + used_[kind] - bytes);
  }

  /// An odd number of lines in a row keeps rows out of each other's cache sets.
  template <class V>
  EAVES_FN Tile<V> tile(int64_t rows, int64_t columns, Kind kind = near) {
    const int64_t step = lanes_ ? round_up(columns, 16) | 16 : round_up(columns, 8) + 4;
    return {take<typename V::Element>(rows * step, kind), step};
  }

 private:
  char* memory_[2];
  int64_t used_[2] = {};
  int64_t room_;
  bool lanes_;
};

struct Sum {
  static constexpr double kIdentity = 0;
  EAVES_FN auto operator()(auto a, auto b) const { return a + b; }
};

/// It passes over NaN.
struct Highest {
  static constexpr double kIdentity = -math::kInfinity;
  EAVES_FN auto operator()(auto a, auto b) const { return at_least(a, b); }
};

/// Folds whole rows, for done(i, T).
template <class Op, class F, class Done>
EAVES_FN void across(auto& team, int64_t rows, int64_t columns, Op op, F f, Done done) {
  team.runs(rows, columns, greater(columns, 1), op, f,
            [&](int64_t i, int64_t, auto x) EAVES_INLINE { done(i, x); });
}

template <class V>
EAVES_FN void fill(auto& team, Tile<V> x, int64_t rows, int64_t columns, double value) {
  team.each(rows, columns, [&](int64_t i, int64_t j) EAVES_INLINE { x.set(i, j, V(value)); });
}

/// Weights too small to matter are dropped, since subnormal operands stall the products.
template <class V>
inline constexpr double kLeastExponent = sizeof(typename V::Element) == 4 ? -69 : -690;

template <class V>
EAVES_FN V small_exp(V x) {
  return select(x < kLeastExponent<V>, V(0), exp(at_least(x, V(kLeastExponent<V>))));
}

/// The same where `x` is not positive, in fewer instructions.
template <class V>
EAVES_FN V falling_exp(V x) {
  if constexpr (kHasLanes<V>) {
    namespace approx = math::approx;
    const V bounded = at_least(x, V(kLeastExponent<V>));
    const V n = approx::nearest(bounded, approx::kLog2e);
    return select(x < kLeastExponent<V>, V(0),
                  approx::exp_small(approx::exp_rest(bounded, n)) * pow2(n, 0));
  } else {
    return small_exp(x);
  }
}

/// The best `count` candidates that one member has been offered, the best first. NaN ranks highest,
/// and of equals the earliest.
template <class T>
struct Leaders {
  T* scores;
  int64_t* places;
  int64_t count;
  int64_t filled = 0;

  static EAVES_FN bool beats(T a, T b) { return !(a <= b) && !std::isnan(b); }

  EAVES_FN void offer(T score, int64_t place) {
    if (filled == count && (count == 0 || !beats(score, scores[count - 1]))) return;
    int64_t i = filled < count ? filled++ : count - 1;
    for (; i > 0 && beats(score, scores[i - 1]); --i)
      scores[i] = scores[i - 1], places[i] = places[i - 1];
    scores[i] = score;
    places[i] = place;
  }
};

/// What a team's tiles still hold from its last task, in the job's own terms.
struct Kept {
  int64_t owner = -1;
  Range rows = {};
};

}  // namespace eaves::tiles
