// Passes over one row on the CPU: what math/row.h's reductions come to.
#pragma once

#include <algorithm>

#include "math/row.h"
#include "platform/cpu/vector.h"
#include "platform/traits.h"

namespace eaves::cpu {

/// A row in memory.
template <class V, class Pass, class S>
struct Stored {
  static constexpr bool kIsRow = true;

  Pass* owner;
  const S* data;

  EAVES_FN Pass& pass() const { return *owner; }
  EAVES_FN V at(std::int64_t i) const { return load<V>(data + i); }
};

/// Where a scratch row holds the vector at position `i`. The last vector of a row may overlap the
/// one before; stored so, reading either would stall until both stores had finished.
template <int Width>
EAVES_FN std::int64_t slot(std::int64_t i) {
  return (i + Width - 1) & -Width;
}

/// A row of numbers N, plain or dual, whose parts lie `spacing` apart.
template <class N, class Pass, class T>
struct Kept {
  static constexpr bool kIsRow = true;

  Pass* owner;
  T* data;
  std::int64_t spacing;

  EAVES_FN Pass& pass() const { return *owner; }

  EAVES_FN N at(std::int64_t i) const {
    T* part = data + slot<Pass::kWidth>(i) - spacing;
    return componentwise([&](auto x) EAVES_INLINE { return load<decltype(x)>(part += spacing); },
                         N{});
  }

  EAVES_FN void put(std::int64_t i, N x) const {
    T* part = data + slot<Pass::kWidth>(i) - spacing;
    componentwise([&](auto v) EAVES_INLINE { return store(part += spacing, v), v; }, x);
  }
};

/// Asks for a later row of `Count` operands, a little at each step of each pass, so that memory is
/// busy all the time rather than during one pass.
template <int Count>
struct Lookahead {
  const char* rows[Count];
  std::int64_t bytes_per_step;
  std::int64_t offset = 0;

  EAVES_FN void step() {
    math::unrolled<Count>([&](auto k) EAVES_INLINE { prefetch<1>(rows[k], offset); });
    offset += bytes_per_step;
  }
};

/// Rows come in two forms. Along: the lanes hold neighbouring elements of one row, and a reduction
/// ends by folding them. Across: each lane is a different row, and it does not. Either way `length`
/// counts the stored numbers, at least a vector of them.
template <class V, int Streams>
class RowPass {
 public:
  using T = typename V::Element;
  static constexpr int kWidth = V::kWidth;

  EAVES_FN RowPass(std::int64_t length, bool across, V share)
      : length_(length),
        whole_(length & -kStep<V>),
        across_(across),
        share_(share),
        overlap_(LaneMask::first(-length & (kWidth - 1))) {}

  EAVES_FN void start_row(T* kept, Lookahead<Streams> next) {
    magnitude_ = 0;
    kept_ = kept;
    kept_rows_ = 0;
    next_ = next;
  }

  EAVES_FN V share() const { return share_; }

  /// Whether any sum was too large for float32 to go on with.
  EAVES_FN bool overflowed() const {
    if constexpr (kWidth > 1) return any(!(magnitude_ < kOverflowRisk));
    return false;
  }

  template <math::Row R>
  EAVES_FN auto sum(const R& x) {
    return sum_of(x, [](std::int64_t /*i*/, auto /*value*/) EAVES_INLINE {});
  }

  template <math::Row R>
  EAVES_FN V peak(const R& x) {
    const auto larger = [](V a, V b) EAVES_INLINE { return at_least(a, b); };
    V top = -math::kInfinity;
    V other = top;
    for (std::int64_t i = 0; i < whole_; i += kStep<V>) {
      top = larger(top, x.at(i));
      if constexpr (kWidth > 1) other = larger(other, x.at(i + kWidth));
    }
    if constexpr (kWidth > 1) {
      tail([&](std::int64_t i, LaneMask /*seen*/) EAVES_INLINE { top = larger(top, x.at(i)); });
      top = larger(top, other);
      if (!across_) top = top.fold(larger);
    }
    return top;
  }

  template <math::Row R>
  EAVES_FN auto keep(const R& x) {
    using N = decltype(x.at(0));
    const std::int64_t spacing = (length_ + 15) & -16;
    const Kept<N, RowPass, T> kept = {this, kept_ + kept_rows_ * spacing, spacing};
    kept_rows_ += sizeof(N) / sizeof(V);  // NOLINT(bugprone-sizeof-expression)
    return math::pack(kept,
                      sum_of(x, [&](std::int64_t i, N value) EAVES_INLINE { kept.put(i, value); }));
  }

  /// Calls f(i, seen) for the one or two vectors after the whole steps. The last steps back to end
  /// with the row; `seen` marks its lanes that were covered before.
  template <class F>
  EAVES_FN void tail(F f) const {
#pragma GCC unroll 1
    for (std::int64_t i = whole_; i < length_; i += kWidth) {
      const bool overlaps = i > length_ - kWidth;
      f(overlaps ? length_ - kWidth : i, overlaps ? overlap_ : LaneMask::first(0));
    }
  }

  /// Each step of each pass but a peak calls this.
  EAVES_FN void look_ahead() {
    if constexpr (kWidth > 1) next_.step();
  }

  /// Where the whole steps end.
  EAVES_FN std::int64_t whole() const { return whole_; }

 private:
  // Each lane adds a block of steps plainly; blocks are added with Kahan's compensation.
  template <class R, class F>
  EAVES_FN auto sum_of(const R& row, F take) {
    using N = decltype(row.at(0));
    constexpr std::int64_t kBlock = 128 * kStep<V>;
    const auto plus = [](N a, N b) EAVES_INLINE {
      return componentwise([](V x, V y) EAVES_INLINE { return x + y; }, a, b);
    };
    const auto minus = [](N a, N b) EAVES_INLINE {
      return componentwise([](V x, V y) EAVES_INLINE { return x - y; }, a, b);
    };
    const N zero = componentwise([](V) EAVES_INLINE { return V(0); }, N{});
    N total = zero;
    N block = zero;
    for (std::int64_t i = 0;;) {
      for (const std::int64_t end = std::min(whole_, i + kBlock); i < end; i += kStep<V>) {
        look_ahead();
        const N first = row.at(i);
        if constexpr (kWidth > 1) {
          // A store between the two would keep the compiler from interleaving them.
          const N second = row.at(i + kWidth);
          take(i + kWidth, second);
          block = plus(block, plus(first, second));
        } else {
          block = plus(block, first);
        }
        take(i, first);
      }
      if (i == whole_) break;
      const N next = plus(total, block);
      block = kWidth > 1 ? minus(block, minus(next, total)) : zero;
      total = next;
    }
    if constexpr (kWidth == 1) {
      return plus(total, block);
    } else {
      tail([&](std::int64_t i, LaneMask seen) EAVES_INLINE {
        const N last = row.at(i);
        take(i, last);
        block =
            plus(block, componentwise([&](V x) EAVES_INLINE { return select(seen, 0, x); }, last));
      });
      return componentwise(
          [&](V x) EAVES_INLINE {
            if (!across_) x = x.fold([](V a, V b) EAVES_INLINE { return a + b; });
            magnitude_ = magnitude_ + abs(x);
            return x;
          },
          plus(total, block));
    }
  }

  std::int64_t length_;
  std::int64_t whole_;
  bool across_;
  V share_;
  LaneMask overlap_;
  V magnitude_ = 0;
  T* kept_ = nullptr;
  std::int64_t kept_rows_ = 0;
  Lookahead<Streams> next_ = {};
};

}  // namespace eaves::cpu
