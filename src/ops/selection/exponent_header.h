// The exponent stream, version 1. Integers are little-endian.
//
//   header   "EAVX"; the version; the dtype (1 float16, 2 bfloat16, 3 float32, 4 float64); two
//            zeros; 8 bytes for the number of elements; 4 bits for the length of each top byte's
//            code, or 0, low half first; a checksum of these 36 words
//   entries  for each chunk of 1,024 elements: 8 bytes for where its codes end; a checksum of its
//            elements, each a word, or two if it is float64, and numbered from the tensor's start
//   planes   every element's lowest byte, then every element's next, and so on up to the top one
//   codes    each chunk's canonical Huffman codes, first bit lowest, and zeros up to a whole byte
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>
#include <vector>

#include "core/check.h"
#include "platform/tasks/exponents.h"

namespace eaves::exponent {

inline constexpr int kSymbols = 256;
inline constexpr int kVersion = 1;
inline constexpr std::int64_t kHeaderBytes = 148;
inline constexpr std::string_view kMagic = "EAVX";
inline constexpr DType kDTypes[] = {DType::float16, DType::bfloat16, DType::float32,
                                    DType::float64};

using Counts = std::array<std::int64_t, kSymbols>;
using Lengths = std::array<std::uint8_t, kSymbols>;
using Codes = std::array<std::uint32_t, kSymbols>;
using Header = std::array<std::uint8_t, kHeaderBytes>;

/// Huffman's. Rare symbols count as more and more common until no code is too long.
inline Lengths lengths_for(const Counts& counts) {
  for (std::int64_t least = 1;; least *= 2) {
    using Node = std::pair<std::int64_t, int>;
    std::priority_queue<Node, std::vector<Node>, std::greater<>> roots;
    for (int symbol = 0; symbol < kSymbols; ++symbol) {
      if (counts[symbol] > 0) roots.emplace(std::max(counts[symbol], least), symbol);
    }
    std::array<int, 2 * kSymbols> parents = {};
    for (int parent = kSymbols; roots.size() > 1; ++parent) {
      std::int64_t weight = 0;
      for (int child = 0; child < 2; ++child, roots.pop())
        weight += roots.top().first, parents[roots.top().second] = parent;
      roots.emplace(weight, parent);
    }
    Lengths lengths = {};
    for (int symbol = 0; symbol < kSymbols; ++symbol) {
      for (int node = symbol; parents[node] != 0; node = parents[node]) ++lengths[symbol];
      if (counts[symbol] > 0 && lengths[symbol] == 0) lengths[symbol] = 1;
    }
    if (std::ranges::max(lengths) <= tasks::kLongestCode) return lengths;
  }
}

/// For tasks::Chunks::codes. They count up by length and then by symbol.
inline Codes codes_for(const Lengths& lengths) {
  Codes codes = {};
  std::uint32_t next = 0;
  for (int length = 1; length <= tasks::kLongestCode; ++length, next *= 2) {
    for (int symbol = 0; symbol < kSymbols; ++symbol) {
      if (lengths[symbol] != length) continue;
      std::uint32_t reversed = 0;
      for (int bit = 0; bit < length; ++bit) reversed = reversed << 1 | ((next >> bit) & 1);
      codes[symbol] = reversed << 8 | length;
      ++next;
    }
  }
  return codes;
}

/// For tasks::DecodeChunk::lookup. Bits that are no code count as one that is too long to fit.
inline std::vector<std::uint32_t> lookup_for(const Codes& codes) {
  constexpr std::uint32_t kRuns = 1U << tasks::kLongestCode;
  std::vector<std::uint32_t> first(kRuns, 15U << 8);
  for (std::uint32_t symbol = 0; symbol < kSymbols; ++symbol) {
    const std::uint32_t length = codes[symbol] & 0xFF;
    for (std::uint32_t run = codes[symbol] >> 8; length > 0 && run < kRuns; run += 1U << length)
      first[run] = length << 8 | symbol;
  }
  std::vector<std::uint32_t> lookup(kRuns);
  for (std::uint32_t run = 0; run < kRuns; ++run) {
    std::uint32_t used = 0;
    std::uint32_t count = 0;
    for (; count < 3; ++count) {
      const std::uint32_t found = first[run >> used];
      if (count > 0 && used + (found >> 8) > tasks::kLongestCode) break;
      lookup[run] |= (found & 0xFF) << (8 * count);
      used += found >> 8;
    }
    lookup[run] |= used << 24 | count << 28;
  }
  return lookup;
}

inline std::uint32_t checksum_of(const Header& header) {
  const auto words = math::bits_as<std::array<std::uint32_t, kHeaderBytes / 4>>(header);
  std::uint32_t sum = 0;
  for (std::uint32_t i = 0; i + 1 < words.size(); ++i) sum += tasks::check_term(words[i], i);
  return sum;
}

inline Header header_for(DType dtype, std::int64_t count, const Lengths& lengths) {
  Header header = {};
  std::ranges::copy(kMagic, header.begin());
  header[4] = kVersion;
  header[5] = static_cast<std::uint8_t>(std::ranges::find(kDTypes, dtype) - kDTypes + 1);
  std::memcpy(&header[8], &count, sizeof count);
  for (int symbol = 0; symbol < kSymbols; ++symbol)
    header[16 + symbol / 2] |= lengths[symbol] << (symbol % 2 * 4);
  const std::uint32_t sum = checksum_of(header);
  std::memcpy(&header[kHeaderBytes - 4], &sum, sizeof sum);
  return header;
}

/// Checks that the header is sound, and is that of `count` elements of `dtype`.
inline Lengths read_header(const Header& header, DType dtype, std::int64_t count, Site site) {
  require(std::equal(kMagic.begin(), kMagic.end(), header.begin()), "stream",
          "one from exponent_encode", "other bytes", site);
  require(header[4] == kVersion, "stream", "format version " + text(kVersion), int{header[4]},
          site);
  Lengths lengths = {};
  int room = 1 << tasks::kLongestCode;
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    lengths[symbol] = (header[16 + symbol / 2] >> (symbol % 2 * 4)) & 15;
    if (lengths[symbol] > 0) room -= (1 << tasks::kLongestCode) >> lengths[symbol];
  }
  const bool is_code = room >= 0 && std::ranges::max(lengths) <= tasks::kLongestCode;
  const DType held = kDTypes[(header[5] + 3) % 4];
  std::int64_t held_count = 0;
  std::memcpy(&held_count, &header[8], sizeof held_count);
  require(is_code && header == header_for(held, held_count, lengths), "stream", "an intact one",
          "one whose header is damaged", site);
  require(dtype == held, "dtype", "the stream's, " + text(held), dtype, site);
  require(count == held_count, "shape", "the stream's " + text(held_count) + " elements", count,
          site);
  return lengths;
}

}  // namespace eaves::exponent
