#include "platform/cpu/transfer.h"

#include <algorithm>

#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using math::Boolean;
using math::convert;

// The CPU's own float16 conversions. Single values take them too, so that the bits of a NaN do not
// depend on where it lies.
#ifdef __F16C__
template <class To, class From>
constexpr bool kWidensHalf = std::is_same_v<To, float>&& std::is_same_v<From, math::Float16>;
#else
template <class To, class From>
constexpr bool kWidensHalf = false;
#endif

template <class To, class From, class D>
EAVES_FN void convert_half(D floats, To* to, const From* from) {
  namespace hn = math::hn;
  const hn::Rebind<hwy::float16_t, D> halves;
  if constexpr (std::is_same_v<To, float>) {
    const auto x = hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from));
    hn::StoreU(hn::PromoteTo(floats, x), floats, to);
  } else {
    const auto y = hn::DemoteTo(halves, hn::LoadU(floats, from));
    hn::StoreU(y, halves, reinterpret_cast<hwy::float16_t*>(to));
  }
}

template <class To, class From>
constexpr bool kConvertsHalf = kWidensHalf<To, From> || kWidensHalf<From, To>;

template <class To, class From>
EAVES_FN To read(const char* p) {
  From x;
  std::memcpy(&x, p, sizeof x);
  if constexpr (std::is_same_v<From, Boolean> && std::is_same_v<To, BFloat16>) {
    return {static_cast<std::uint16_t>(x.bits != 0 ? 0x3F80 : 0)};
  } else if constexpr (kConvertsHalf<To, From>) {
    To y;
    convert_half(math::hn::CappedTag<float, 1>{}, &y, &x);
    return y;
  } else {
    return convert<To>(x);
  }
}

template <class To, class From>
EAVES_FN void move(char* to, const char* from) {
  const To x = read<To, From>(from);
  std::memcpy(to, &x, sizeof x);
}

template <class T>
constexpr bool kHasLanes = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;

template <class T>
constexpr bool kIsByte = std::is_same_v<T, std::int8_t> || std::is_same_v<T, std::uint8_t>;

// The low byte of each whole part, as convert() gives it. Past int32's range that is zero.
template <class To>
EAVES_FN void store_bytes(To* to, FineLanes x) {
  namespace hn = math::hn;
  const hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
  const auto whole = hn::ConvertTo(math::tag::i32, select(abs(x) < 0x1p31, x, 0).raw);
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(math::tag::u32, whole)), bytes,
             reinterpret_cast<std::uint8_t*>(to));
}

// Converts the whole vectors of a run, for the pairs of types that are common. Gives how many
// elements that was.
template <class To, class From>
EAVES_FN std::int64_t move_vectors(To* to, const From* from, std::int64_t count) {
  constexpr int kPair = kStep<FineLanes>;
  std::int64_t i = 0;
  if constexpr (kHasLanes<To> && kHasLanes<From> && !std::is_same_v<To, From>) {
    for (; i + kPair <= count; i += kPair) {
      store_pair(to + i, FineLanes::load(from + i), FineLanes::load(from + i + kLanes), false);
    }
    // The last vector steps back to end with the run.
    for (; i < count && count >= kLanes; i += kLanes) {
      const std::int64_t at = std::min(i, count - kLanes);
      FineLanes::load(from + at).store(to + at);
    }
  } else if constexpr (kIsByte<To> && kHasLanes<From>) {
    for (; i + kLanes <= count; i += kLanes) store_bytes(to + i, FineLanes::load(from + i));
  } else if constexpr (kConvertsHalf<To, From>) {
    for (; i + kLanes <= count; i += kLanes) convert_half(math::tag::f32, to + i, from + i);
  } else if constexpr (kHasLanes<To> && std::is_same_v<From, Boolean>) {
    for (; i + kPair <= count; i += kPair) math::widen_flags(to + i, from + i);
  }
  return i;
}

template <class To, class From>
EAVES_FN void move_run(char* __restrict to, const char* __restrict from, std::int64_t count) {
  if constexpr (std::is_same_v<To, From>) {
    std::memcpy(to, from, count * sizeof(To));
  } else {
    std::int64_t i =
        move_vectors(reinterpret_cast<To*>(to), reinterpret_cast<const From*>(from), count);
    for (; i < count; ++i) move<To, From>(to + i * sizeof(To), from + i * sizeof(From));
  }
}

// The same for one of a stream of tiles. It asks for the `ahead` side's next lines a few at a time,
// since a burst of them would stall.
template <class To, class From, class Ahead>
EAVES_FN void move_streamed(char* to, const char* from, std::int64_t count, const char* ahead) {
  constexpr std::int64_t kPart = 256 / sizeof(Ahead);
  std::int64_t i = 0;
  for (; i + kPart <= count; i += kPart) {
    prefetch<256>(ahead + i * sizeof(Ahead));
    move_run<To, From>(to + i * sizeof(To), from + i * sizeof(From), kPart);
  }
  prefetch_run(ahead + i * sizeof(Ahead), kPrefetchBytes, (count - i) * sizeof(Ahead));
  move_run<To, From>(to + i * sizeof(To), from + i * sizeof(From), count - i);
}

Block joined(const Block& block) {
  const bool dense = block.row_step == block.columns * block.column_step;
  return dense ? Block{1, block.rows * block.columns, 0, block.column_step, block.continues}
               : block;
}

template <class Tile, class Source>
void gather(char* tile, const char* source, const Block& whole) {
  const auto [rows, columns, row_step, column_step, continues] = joined(whole);
  const auto row_bytes = columns * static_cast<std::int64_t>(sizeof(Tile));
  for (std::int64_t r = 0; r < rows; ++r, tile += row_bytes, source += row_step) {
    if (kConvertsHalf<Tile, Source> && column_step == sizeof(Source) && rows == 1 && continues) {
      move_streamed<Tile, Source, Source>(tile, source, columns, source);
    } else if (column_step == sizeof(Source)) {
      move_run<Tile, Source>(tile, source, columns);
      // The next tile most likely continues this one.
      if (rows == 1 && continues)
        prefetch_run(source, kPrefetchBytes,
                     std::min<std::int64_t>(columns * column_step, kPrefetchBytes));
    } else if (column_step == 0) {
      // Whole vectors even for a short row; the next row overwrites the excess.
      using Bits = std::conditional_t<sizeof(Tile) == 2, std::uint16_t, Tile>;
      using Line [[gnu::vector_size(64)]] = Bits;
      const Bits x = math::bits_as<Bits>(read<Tile, Source>(source));
      const Line line = x - Line{};
      for (std::int64_t i = 0; i < row_bytes; i += 64) std::memcpy(tile + i, &line, 64);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < columns; ++i) {
        move<Tile, Source>(tile + i * sizeof(Tile), source + i * column_step);
      }
    }
  }
}

template <class Target, class Tile>
void scatter(char* target, const char* tile, const Block& whole) {
  const auto [rows, columns, row_step, column_step, continues] = joined(whole);
  for (std::int64_t r = 0; r < rows; ++r, tile += columns * sizeof(Tile), target += row_step) {
    if (kConvertsHalf<Target, Tile> && column_step == sizeof(Target) && rows == 1 && continues) {
      move_streamed<Target, Tile, Target>(target, tile, columns, target);
    } else if (column_step == sizeof(Target)) {
      move_run<Target, Tile>(target, tile, columns);
      if (rows == 1 && continues)
        prefetch_run(target, kPrefetchBytes,
                     std::min<std::int64_t>(columns * column_step, kPrefetchBytes));
    } else {
      for (std::int64_t i = 0; i < columns; ++i) {
        move<Target, Tile>(target + i * column_step, tile + i * sizeof(Tile));
      }
    }
  }
}

}  // namespace

Gather gather_for(DType source, DType tile) {
  if (tile == DType::bfloat16) {
    return source == DType::boolean ? gather<BFloat16, Boolean> : gather<BFloat16, BFloat16>;
  }
  return math::visit_convertible(source, [&]<class S>(S) -> Gather {
    if (tile == DType::float32) return gather<float, S>;
    return tile == DType::float64 ? gather<double, S> : gather<std::int64_t, S>;
  });
}

Scatter scatter_for(DType target, DType tile) {
  if (tile == DType::bfloat16) {
    return size_of(target) == 1 ? scatter<std::uint8_t, BFloat16> : scatter<BFloat16, BFloat16>;
  }
  return math::visit_convertible(target, [&]<class T>(T) -> Scatter {
    if (tile == DType::float32) return scatter<T, float>;
    return tile == DType::float64 ? scatter<T, double> : scatter<T, std::int64_t>;
  });
}

}  // namespace eaves::cpu
