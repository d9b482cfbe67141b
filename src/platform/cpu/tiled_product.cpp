// The product of coded matrices. Integers are multiplied in pairs of 16 bits, which is twice as
// fast as float32, and unlike the instructions for bytes cannot saturate.
#include "platform/cpu/box.h"
#include "platform/cpu/paired_product.h"
#include "platform/cpu/tile_team.h"
#include "platform/tiles/product.h"

namespace eaves::cpu {
namespace {

using tiles::ProductKernel;
using tiles::Range;
using tiles::Window;

constexpr int64_t kDepth = 4096;
constexpr int64_t kPitch = kDepth + 64;
constexpr int64_t kAhead = 1024;
constexpr int64_t kPairs = int64_t{2} * kLanes;

// Rows of int8 that run in depth: where they lie, or else in `room`.
Bytes staged(std::int8_t* room, const ProductKernel::Side& side, const tiles::Batch& batch,
             const Window& window) {
  const tiles::Array& x = side.coded.values;
  char* corner = side.coded.corner(batch, window);
  if (x.packing == tiles::Packing::int4) {
    for (int64_t i = 0; i < window.rows.count; ++i) {
      const auto unpack = [&](int64_t step) EAVES_INLINE {
        const char* __restrict from = corner + i * x.stride[1];
        std::int8_t* __restrict to = room + i * kPitch;
        for (int64_t j = 0, count = window.columns.count / 2; j < count; ++j) {
          const auto byte = static_cast<std::uint8_t>(from[j * step]);
          to[2 * j] = static_cast<std::int8_t>(tiles::int4_value(byte));
          to[2 * j + 1] = static_cast<std::int8_t>(tiles::int4_value(byte >> 4));
        }
      };
      x.stride[0] == 1 ? unpack(1) : unpack(x.stride[0]);
    }
    return {room, kPitch};
  }
  if (side.in_depth && x.stride[0] == 1)
    return {reinterpret_cast<std::int8_t*>(corner), x.stride[1]};
  Box box = {reinterpret_cast<char*>(room), corner};
  const int64_t counts[] = {window.columns.count, window.rows.count};
  const int along = side.in_depth ? 0 : 1;
  box.add({counts[along], 1, x.stride[along]});
  box.add({counts[1 - along], kPitch, x.stride[1 - along]});
  move_box(box, 1);
  return {room, kPitch};
}

// `totals` has `columns` in a row. With `ahead`, `b` is not yet in the cache.
template <int Rows>
void multiply(double* totals, const std::int16_t* a, Bytes b, int64_t columns, int64_t depth,
              bool ahead) {
  constexpr int kAbreast = Rows == 1 ? 4 : 2;
  const hn::ScalableTag<std::int16_t> shorts;
  const hn::Rebind<std::int8_t, decltype(shorts)> bytes;
  const auto words = math::tag::i32;
  // Lines that are taken together lie far apart, so that each continues a run of memory.
  const int64_t gap = ceil_div(columns, kAbreast);
  for (int64_t first = 0; first < gap; ++first) {
    const std::int8_t* lines[kAbreast];
    for (int n = 0; n < kAbreast; ++n)
      lines[n] = b.data + std::min(first + n * gap, columns - 1) * b.step;
    hn::Vec<decltype(words)> sums[Rows][kAbreast];
    hn::Vec<decltype(words)> others[Rows][kAbreast];  // Only some targets use them.
    const auto each = [&](auto f) EAVES_INLINE {
      math::unrolled<Rows>([&](auto i) EAVES_INLINE {
        math::unrolled<kAbreast>([&](auto n) EAVES_INLINE { f(i, n); });
      });
    };
    each([&](int i, int n) EAVES_INLINE { sums[i][n] = others[i][n] = hn::Zero(words); });
    const auto step = [&](int64_t k) EAVES_INLINE {
      hn::Vec<decltype(shorts)> right[kAbreast];
      math::unrolled<kAbreast>([&](auto n) EAVES_INLINE {
        right[n] = hn::PromoteTo(shorts, hn::LoadU(bytes, lines[n] + k));
      });
      each([&](int i, int n) EAVES_INLINE {
        sums[i][n] = hn::ReorderWidenMulAccumulate(words, hn::LoadU(shorts, a + i * kPitch + k),
                                                   right[n], sums[i][n], others[i][n]);
      });
    };
    int64_t k = 0;
    for (; k + kPairs <= depth; k += kPairs) {
      if (ahead && k % 64 == 0) {
        math::unrolled<kAbreast>([&](auto n) EAVES_INLINE {
          prefetch<1>(lines[n] + k, k + kAhead < depth ? kAhead : kAhead + b.step - depth);
        });
      }
      step(k);
    }
    each([&](int i, int n) EAVES_INLINE {
      int sum = hn::GetLane(hn::SumOfLanes(words, hn::Add(sums[i][n], others[i][n])));
      for (int64_t j = k; j < depth; ++j) sum += a[i * kPitch + j] * lines[n][j];
      if (first + n * gap < columns) totals[i * columns + first + n * gap] += sum;
    });
  }
}

struct Product : ProductKernel {
  bool has_bytes() const {
    const auto is_signed = [](const Side& side) {
      const tiles::Array& x = side.coded.values;
      return x.dtype == DType::int8 || x.packing == tiles::Packing::int4;
    };
    return is_exact && is_signed(a) && is_signed(b) && !b.positions;
  }

  template <class V>
  struct Tiles : ProductKernel::Tiles<V> {
    Tiles(const Product& job, tiles::Arena& arena)
        : ProductKernel::Tiles<V>(job, arena, !job.has_bytes()) {
      if (!job.has_bytes()) return;
      shorts = arena.take<std::int16_t>(4 * kPitch, tiles::Arena::far);
      rooms[0] = arena.take<std::int8_t>(job.tile_rows * kPitch, tiles::Arena::far);
      rooms[1] = arena.take<std::int8_t>(job.tile_columns * kPitch, tiles::Arena::far);
      if (job.tile_rows >= PairedProduct::kFewestRows)
        paired = {arena, job.tile_rows, job.tile_columns};
    }

    std::int16_t* shorts = nullptr;
    std::int8_t* rooms[2] = {};
    PairedProduct paired;
  };

  template <class V>
  void operator()(int64_t number, TileTeam<V>& team, const Tiles<V>& t) const {
    const ProductKernel::Tiles<V>& shared = t;
    if (!has_bytes()) return ProductKernel::operator()(number, team, shared);
    const Task task = task_of(number);
    const Window& window = task.window;
    if (window.rows.count == 0) return;
    start(team, shared, window);
    for_each_part(task, kDepth,
                  [&](const Window& item, Range inner) { add_bytes(t, item, inner); });
    finish(team, shared, task);
  }

  template <class V>
  void add_bytes(const Tiles<V>& t, const Window& window, Range inner) const {
    const Bytes left = staged(t.rooms[0], a, batch, a.window(window.rows, inner, window));
    const Bytes right = staged(t.rooms[1], b, batch, b.window(window.columns, inner, window));
    if (PairedProduct::kExists && window.rows.count >= PairedProduct::kFewestRows &&
        window.columns.count >= kLanes) {
      return t.paired.add(t.totals, left, right, window.rows.count, window.columns.count,
                          inner.count);
    }
    products::for_row_groups(window.rows.count, [&](auto count, int64_t first) {
      for (int64_t row = 0; row < count; ++row)
        std::copy_n(left.data + (first + row) * left.step, inner.count, t.shorts + row * kPitch);
      multiply<count.kValue>(t.totals + first * window.columns.count, t.shorts, right,
                             window.columns.count, inner.count, first == 0);
    });
  }
};

const RegisterTiled<ProductKernel, Product> registered;

}  // namespace
}  // namespace eaves::cpu
