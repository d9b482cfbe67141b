// The exact product of int8 matrices, for many rows.
#pragma once

#include "math/pack.h"
#include "platform/cpu/box.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/tiles/tile.h"

namespace eaves::cpu {

/// Lines that run in depth.
struct Bytes {
  const std::int8_t* data;
  int64_t step;
};

/// Many rows repay widening both sides once, so that each lane keeps a sum of its own. A word is
/// two values that are neighbours in depth, which only x86 multiplies and adds within their lane.
class PairedProduct {
 public:
  static constexpr bool kExists = HWY_ARCH_X86;
  static constexpr int64_t kFewestRows = 32;
  static constexpr int kRows = kLanes == 16 ? 12 : 6;
  static constexpr int kColumns = 2 * kLanes;
  static constexpr int64_t kWords = 384;
  static constexpr int64_t kSpacing = kWords + 16;

  PairedProduct() = default;
  PairedProduct(tiles::Arena& arena, int64_t rows, int64_t columns)
      : left_(arena.take<std::int32_t>(std::max(kRows, kColumns) * kSpacing, tiles::Arena::far)),
        right_(arena.take<std::int32_t>(round_up(columns, kColumns) * kWords, tiles::Arena::far)),
        sums_(arena.take<std::int32_t>(round_up(rows, kRows) * round_up(columns, kColumns),
                                       tiles::Arena::far)) {}

  void add(double* totals, Bytes a, Bytes b, int64_t rows, int64_t columns, int64_t depth) const {
    if (depth < 1) return;
    const int64_t width = round_up(columns, kColumns);
    const int64_t step = round_up(ceil_div(depth, ceil_div(depth, 2 * kWords)), 2);
    std::fill_n(sums_, round_up(rows, kRows) * width, 0);
    for (int64_t k = 0; k < depth; k += step) {
      const int64_t count = std::min(step, depth - k);
      const int64_t words = ceil_div(count, 2);
      for (int64_t j = 0; j < columns; j += kColumns) {
        widen({b.data + j * b.step + k, b.step}, kColumns, columns - j, count);
        Box box = {reinterpret_cast<char*>(right_ + j * words), reinterpret_cast<char*>(left_)};
        box.add({kColumns, 4, 4 * kSpacing});
        box.add({words, 4 * kColumns, 4});
        move_box(box, 4);
      }
      for (int64_t i = 0; i < rows; i += kRows) {
        widen({a.data + i * a.step + k, a.step}, kRows, rows - i, count);
        for (int64_t j = 0; j < columns; j += kColumns)
          add_block(sums_ + i * width + j, width, right_ + j * words, words);
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) totals[i * columns + j] += sums_[i * width + j];
    }
  }

 private:
  // Into `left_`. Lines past the last repeat it.
  void widen(Bytes x, int64_t lines, int64_t available, int64_t count) const {
    for (int64_t i = 0; i < lines; ++i) {
      auto* to = reinterpret_cast<std::int16_t*>(left_ + i * kSpacing);
      const std::int8_t* from = x.data + std::min(i, available - 1) * x.step;
      prefetch_run(from, lines * x.step, count);
      std::copy_n(from, count, to)[0] = 0;
    }
  }

  __attribute__((noinline)) void add_block(std::int32_t* to, int64_t width,
                                           const std::int32_t* right, int64_t words) const {
    const hn::ScalableTag<std::int16_t> shorts;
    const auto whole = math::tag::i32;
    hn::Vec<decltype(whole)> sums[kRows][2];
    const auto each = [&](auto f) EAVES_INLINE {
      math::unrolled<kRows>([&](auto i) EAVES_INLINE { f(i, 0), f(i, 1); });
    };
    each([&](int i, int n)
             EAVES_INLINE { sums[i][n] = hn::LoadU(whole, to + i * width + n * kLanes); });
    auto unused = hn::Zero(whole);
    const std::int32_t* left = left_;
#pragma GCC unroll 1
    for (const std::int32_t* end = left + words; left < end; ++left, right += kColumns) {
      const hn::Vec<decltype(shorts)> pair[] = {
          hn::BitCast(shorts, hn::LoadU(whole, right)),
          hn::BitCast(shorts, hn::LoadU(whole, right + kLanes))};
      each([&](int i, int n) EAVES_INLINE {
        const auto word = hn::BitCast(shorts, hn::Set(whole, left[i * kSpacing]));
        const auto terms =
            hn::ReorderWidenMulAccumulate(whole, word, pair[n], hn::Zero(whole), unused);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
        // In place: GCC would copy most of the sums at every step.
        auto sum = sums[i][n].raw;
        asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(terms.raw));
        sums[i][n].raw = sum;
#else
        sums[i][n] = hn::Add(sums[i][n], terms);
#endif
      });
    }
    each([&](int i, int n)
             EAVES_INLINE { hn::StoreU(sums[i][n], whole, to + i * width + n * kLanes); });
  }

  std::int32_t* left_ = nullptr;
  std::int32_t* right_ = nullptr;
  std::int32_t* sums_ = nullptr;
};

}  // namespace eaves::cpu
