// The body of an exponent stream, a chunk at a time. ops/selection/exponent_header.h has the
// format.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

inline constexpr std::int64_t kChunk = 1024;
inline constexpr int kLongestCode = 12;
inline constexpr std::int64_t kEntryBytes = 12;

/// A checksum is the sum of these. It is one-to-one in `word`, so one changed word always shows.
EAVES_FN std::uint32_t check_term(std::uint32_t word, std::uint32_t position) {
  const std::uint32_t mixed = (word + position * 0x9E3779B9U) * 0x85EBCA6BU;
  return (mixed ^ (mixed >> 15)) * 0xC2B2AE35U;
}

/// The elements, and the parts of the stream.
struct Chunks {
  Spans spans;
  int size;
  void* elements;
  /// For each top byte: its code's length, and above those 8 bits the code, first bit lowest.
  const std::uint32_t* codes;
  std::uint8_t* entries;
  std::uint8_t* planes;
  std::uint8_t* coded;

  template <class F>
  EAVES_FN void visit(std::int64_t chunk, F f) const {
    const std::int64_t first = spans.begin(chunk);
    const auto count = static_cast<int>(spans.end(chunk) - first);
    if (size == 2) return f(static_cast<std::uint16_t*>(elements) + first, count);
    if (size == 4) return f(static_cast<std::uint32_t*>(elements) + first, count);
    return f(static_cast<std::uint64_t*>(elements) + first, count);
  }

  template <class T>
  static EAVES_FN std::uint8_t top(T x) {
    return static_cast<std::uint8_t>(x >> (8 * sizeof(T) - 8));
  }

  template <class T>
  EAVES_FN std::uint32_t checksum(std::int64_t chunk, const T* x, int count) const {
    const auto first = static_cast<std::uint32_t>(spans.begin(chunk));
    std::uint32_t sum = 0;
    for (int i = 0; i < count; ++i) {
      if constexpr (sizeof(T) == 8) {
        sum += check_term(static_cast<std::uint32_t>(x[i]), 2 * (first + i)) +
               check_term(static_cast<std::uint32_t>(x[i] >> 32), 2 * (first + i) + 1);
      } else {
        sum += check_term(x[i], first + i);
      }
    }
    return sum;
  }
};

/// Finds how many bytes of codes each chunk has.
struct MeasureChunk : Chunks {
  std::int64_t* bytes;

  EAVES_FN void operator()(std::int64_t chunk) const {
    visit(chunk, [&](const auto* x, int count) {
      int bits = 0;
      for (int i = 0; i < count; ++i) bits += static_cast<std::uint8_t>(codes[top(x[i])]);
      bytes[chunk] = (bits + 7) / 8;
    });
  }
};

struct EncodeChunk : Chunks {
  const std::int64_t* ends;

  EAVES_FN void operator()(std::int64_t chunk) const {
    visit(chunk, [&](const auto* x, int count) {
      const std::uint32_t sum = checksum(chunk, x, count);
      memcpy(entries + chunk * kEntryBytes, ends + chunk, 8);
      memcpy(entries + chunk * kEntryBytes + 8, &sum, 4);
      for (int byte = 0; byte + 1 < static_cast<int>(sizeof *x); ++byte) {
        std::uint8_t* plane = planes + byte * spans.length + spans.begin(chunk);
        for (int i = 0; i < count; ++i) plane[i] = static_cast<std::uint8_t>(x[i] >> (8 * byte));
      }
      write_codes(x, count, coded + (chunk > 0 ? ends[chunk - 1] : 0), coded + ends[chunk]);
    });
  }

  template <class T>
  EAVES_FN void write_codes(const T* x, int count, std::uint8_t* to,
                            const std::uint8_t* end) const {
    std::uint64_t pending = 0;
    unsigned bits = 0;
    const auto add = [&](int i) {
      const std::uint32_t code = codes[top(x[i])];
      pending |= std::uint64_t{code >> 8} << bits;
      bits += code & 0xFF;
    };
    int i = 0;
    for (; i + 4 <= count && end - to >= 8; i += 4) {
      for (int k = 0; k < 4; ++k) add(i + k);
      memcpy(to, &pending, 8);
      to += bits / 8, pending >>= bits / 8 * 8, bits %= 8;
    }
    for (; i < count; ++i) {
      for (add(i); bits >= 8; bits -= 8, pending >>= 8) *to++ = static_cast<std::uint8_t>(pending);
    }
    if (bits > 0) *to = static_cast<std::uint8_t>(pending);
  }
};

/// Reads nothing outside the stream, whatever it holds.
struct DecodeChunk : Chunks {
  std::int64_t coded_bytes;
  /// For each run of kLongestCode bits: up to three top bytes, then 4 bits each for the length of
  /// their codes and for their number.
  const std::uint32_t* lookup;
  std::uint8_t* damaged;

  EAVES_FN void operator()(std::int64_t chunk) const {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::uint32_t sum = 0;
    if (chunk > 0) memcpy(&begin, entries + (chunk - 1) * kEntryBytes, 8);
    memcpy(&end, entries + chunk * kEntryBytes, 8);
    memcpy(&sum, entries + chunk * kEntryBytes + 8, 4);
    damaged[chunk] = 1;
    if (begin < 0 || end < begin || end > coded_bytes) return;
    if (chunk + 1 == spans.count() && end != coded_bytes) return;
    std::uint8_t tops[kChunk + 1] = {};
    if (!read_codes(coded + begin, end - begin, spans.end(chunk) - spans.begin(chunk), tops))
      return;
    visit(chunk, [&](auto* x, int count) {
      using T = std::remove_reference_t<decltype(*x)>;
      const std::uint8_t* plane = planes + spans.begin(chunk);
      const std::int64_t apart = spans.length;
      for (int i = 0; i < count; ++i) {
        T value = tops[i];
        for (int byte = sizeof(T) - 2; byte >= 0; --byte)
          value = static_cast<T>(value << 8 | plane[byte * apart + i]);
        x[i] = value;
      }
      damaged[chunk] = checksum(chunk, x, count) != sum;
    });
  }

  // Gives whether `count` codes and zeros up to a whole byte are all that there is.
  EAVES_FN bool read_codes(const std::uint8_t* from, std::int64_t bytes, std::int64_t count,
                           std::uint8_t* to) const {
    constexpr unsigned kMask = (1U << kLongestCode) - 1;
    std::int64_t used = 0;  // In bits.
    std::int64_t i = 0;
    while (i + 12 <= count && (used >> 3) + 8 <= bytes) {
      std::uint64_t window = 0;
      memcpy(&window, from + (used >> 3), 8);
      window >>= used & 7;
      for (int k = 0; k < 4; ++k) {
        const std::uint32_t found = lookup[window & kMask];
        memcpy(to + i, &found, 4);
        const unsigned length = (found >> 24) & 15;
        i += found >> 28, used += length, window >>= length;
      }
    }
    const auto peek = [&] {
      std::uint32_t window = 0;
      for (int k = 0; k < 3 && (used >> 3) + k < bytes; ++k)
        window |= std::uint32_t{from[(used >> 3) + k]} << (8 * k);
      return window >> (used & 7);
    };
    for (; i < count; ++i) {
      const std::uint32_t found = lookup[peek() & kMask];
      to[i] = static_cast<std::uint8_t>(found);
      used += (found >> 28) == 1 ? (found >> 24) & 15 : codes[to[i]] & 0xFF;
    }
    return (used + 7) / 8 == bytes && peek() == 0;
  }
};

}  // namespace eaves::tasks
