// The operands of tile jobs, and how their values are stored.
#pragma once

#include "core/integers.h"
#include "eaves/dims.h"
#include "math/convert.h"

// For what is too long to inline wherever it is used.
#ifdef __CUDACC__
#define EAVES_LONG_FN inline __host__ __device__ __noinline__
#else
#define EAVES_LONG_FN inline
#endif

namespace eaves::tiles {

using std::int64_t;

EAVES_FN int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
EAVES_FN int64_t greater(int64_t a, int64_t b) { return a < b ? b : a; }
EAVES_FN int64_t clamped(int64_t x, int64_t low, int64_t high) {
  return lesser(greater(x, low), high);
}

struct Range {
  int64_t first;
  int64_t count;

  EAVES_FN int64_t end() const { return first + count; }
  /// Piece `index` of those that are `size` long. It is empty past the end.
  EAVES_FN Range piece(int64_t index, int64_t size) const {
    return {first + index * size, clamped(count - index * size, 0, size)};
  }
};

/// The last of `count` items whose `start` is at most `number`. Starts never fall.
template <class F>
EAVES_FN int64_t last_from(int64_t count, int64_t number, F start) {
  int64_t low = 0;
  for (; count > 1; count -= count / 2) low += start(low + count / 2) <= number ? count / 2 : 0;
  return low;
}

/// What the bytes of a uint8 array hold.
enum class Packing : std::uint8_t {
  none,
  int4,      ///< Two in each, the low four bits first.
  fp4,       ///< Likewise, as E2M1.
  exponent,  ///< E8M0: `2^(byte - 127)`, and NaN for 255.
};

constexpr bool is_paired(Packing packing) {
  return packing == Packing::int4 || packing == Packing::fp4;
}

/// Of a line of values.
struct Format {
  DType dtype;
  Packing packing;
  int64_t step;  ///< In bytes.

  /// Where column `j` lies. Of pairs, it is an even one.
  EAVES_FN int64_t offset(int64_t j) const { return (is_paired(packing) ? j / 2 : j) * step; }
};

EAVES_FN int int4_value(unsigned code) { return static_cast<int>((code & 15) ^ 8) - 8; }

EAVES_FN float fp4_value(unsigned code) {
  const std::uint32_t size = code & 7;
  const std::uint32_t bits = size < 2 ? size * (126U << 23) : (size << 22) + (126U << 23);
  return math::bits_as<float>(bits | (code & 8) << 28);
}

EAVES_FN float exponent_value(unsigned code) {
  return math::bits_as<float>(code == 0 ? 1U << 22 : (code << 23 | (code == 255 ? 1U << 22 : 0)));
}

/// The value of `x` that the type `S` holds, with ties to even. Integers and float8 saturate, and
/// an integer stores NaN as zero.
template <class S, class T>
EAVES_FN S saturated(T x) {
  if constexpr (std::is_integral_v<S>) {
    constexpr S kHigh = static_cast<S>(~std::uint64_t{0} >> (64 - 8 * sizeof(S) + (S(-1) < 0)));
    constexpr S kLow = static_cast<S>(~kHigh);
    if (x >= static_cast<T>(kHigh)) return kHigh;
    if (x <= static_cast<T>(kLow)) return kLow;
    return std::isnan(x) ? S(0) : static_cast<S>(std::rint(x));
  } else if constexpr (std::is_same_v<S, math::Float8E5M2>) {
    return math::convert<S>(x > 57344 ? T(57344) : (x < -57344 ? T(-57344) : x));
  } else {
    return math::convert<S>(x);
  }
}

/// The same for four bits. Neither format has a NaN, which becomes zero.
EAVES_FN unsigned four_bits(float x, Packing packing) {
  if (packing == Packing::int4) {
    const int whole = saturated<std::int8_t>(x);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<unsigned>(whole < -8 ? -8 : (whole > 7 ? 7 : whole)) & 15;
  }
  const unsigned byte = math::to_float8<1, 1, 0x40C00000>(std::isnan(x) ? 0 : x);  // Up to 6.
  return (byte >> 4 | byte) & 15;
}

template <class T>
EAVES_LONG_FN T value_at(const char* line, Format format, int64_t j) {
  const char* p = line + format.offset(j);
  if (format.packing != Packing::none) {
    const unsigned byte = static_cast<std::uint8_t>(*p);
    if (format.packing == Packing::exponent) return static_cast<T>(exponent_value(byte));
    const unsigned code = byte >> (j % 2 * 4);
    return format.packing == Packing::fp4 ? static_cast<T>(fp4_value(code)) : int4_value(code);
  }
  return math::visit_convertible(format.dtype, [&](auto value) {
    return math::convert<T>(*reinterpret_cast<const decltype(value)*>(p));
  });
}

/// Not for pairs. An exponent is given as its byte.
template <class T>
EAVES_LONG_FN void put_value(char* p, DType dtype, T x) {
  math::visit_convertible(dtype, [&](auto value) {
    *reinterpret_cast<decltype(value)*>(p) = saturated<decltype(value)>(x);
  });
}

/// Axes that a job takes as one, innermost first.
struct Batch {
  int rank = 0;
  int64_t size[kMaxRank] = {};

  EAVES_FN int64_t count() const {
    int64_t product = 1;
    for (int i = 0; i < rank; ++i) product *= size[i];
    return product;
  }
};

/// A tensor, whose axes stand innermost first. Without data it is left out.
struct Array {
  char* data = nullptr;
  DType dtype = DType::float32;
  Packing packing = Packing::none;
  int64_t stride[kMaxRank + 1] = {};  ///< In bytes; zero where it is broadcast.

  EAVES_FN explicit operator bool() const { return data != nullptr; }
  EAVES_FN Format format() const { return {dtype, packing, stride[0]}; }

  /// The line along axis 0 at these places on the next axes.
  EAVES_FN char* line(int64_t i, int64_t j = 0, int64_t k = 0) const {
    return data + i * stride[1] + j * stride[2] + k * stride[3];
  }

  /// How far `item` lies from the start, of a batch that begins at `axis`.
  EAVES_FN int64_t offset(const Batch& batch, int axis, int64_t item) const {
    int64_t bytes = 0;
    for (int i = 0; i + 1 < batch.rank; item /= batch.size[i++])
      bytes += item % batch.size[i] * stride[axis + i];
    return batch.rank == 0 ? 0 : bytes + item * stride[axis + batch.rank - 1];
  }
};

/// Runs of rows, one after another. Each has blocks of its own, whose numbers follow from its start
/// alone, so that the host need not know the bounds. Some numbers then name no block.
struct Groups {
  const int64_t* bounds = nullptr;  ///< One more than there are groups.
  int64_t count = 0;

  EAVES_FN explicit operator bool() const { return bounds != nullptr; }
  EAVES_FN Range rows(int64_t group) const {
    return {bounds[group], bounds[group + 1] - bounds[group]};
  }
  EAVES_FN int64_t numbers(int64_t total, int64_t size) const { return total / size + count; }
  EAVES_FN int64_t first_number(int64_t group, int64_t size) const {
    return bounds[group] / size + group;
  }
  EAVES_FN int64_t owner(int64_t number, int64_t size) const {
    return last_from(count, number, [&](int64_t g) { return first_number(g, size); });
  }
};

/// Where the tokens of each sequence lie.
struct Sequences {
  int64_t size = 0;                  ///< Of the token axis.
  const int64_t* offsets = nullptr;  ///< If they are packed along it.
  const int64_t* lengths = nullptr;  ///< If they are padded.

  EAVES_FN Range of(int64_t sequence) const {
    if (offsets == nullptr) return {0, lengths == nullptr ? size : lengths[sequence]};
    return {offsets[sequence], offsets[sequence + 1] - offsets[sequence]};
  }
};

}  // namespace eaves::tiles
