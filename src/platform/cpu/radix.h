// A stable radix sort of one long line's keys.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <utility>
#include <vector>

#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {

/// Each key is packed above its position in 64 bits. Only the bits in which keys differ are sorted.
class RadixSorter {
 public:
  /// A line is cut into `parts`, for as many threads.
  RadixSorter(const Plan& plan, std::int64_t length, std::int64_t parts)
      : plan_(plan),
        length_(length),
        parts_(parts),
        position_bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length - 1)))),
        memory_(2 * length * sizeof(std::uint64_t), Scratch::uninitialised),
        items_(memory_.get<std::uint64_t>()),
        spare_(items_ + length) {}

  /// The keys' positions in order, valid until the next call.
  template <class Key>
  const std::int64_t* sort(const Key* keys) {
    using Bits = std::make_unsigned_t<Key>;
    const auto [least, range, varying] = extent(keys);
    const int alike = varying != 0 ? std::countr_zero(varying) : 0;
    const int needed = static_cast<int>(std::bit_width(range)) - alike;
    const int bits = std::min({needed, 64 - position_bits_, std::max(33, position_bits_ + 16)});
    for_parts([&, base = least](std::int64_t /*part*/, std::int64_t first, std::int64_t last) {
      std::uint64_t* const items = items_;
      const int down = alike + needed - bits;
      const int up = position_bits_;
      for (std::int64_t i = first; i < last; ++i)
        items[i] = std::uint64_t{Bits(Bits(keys[i]) - base) >> down} << up | i;
    });
    const int passes = std::max<int>(ceil_div(bits, length_ < 2048 ? 8 : 11), 1);
    const std::uint64_t mask = (std::uint64_t{1} << position_bits_) - 1;
    for (int pass = 0; pass < passes; ++pass) {
      const int done = pass * bits / passes;
      const bool is_final = pass + 1 == passes && bits == needed;
      distribute(position_bits_ + done, (pass + 1) * bits / passes - done, is_final ? mask : ~0ULL);
    }
    if (bits < needed) settle_ties(keys, mask);
    return reinterpret_cast<const std::int64_t*>(items_);
  }

 private:
  // Calls f(part, first, last) on the threads.
  template <class F>
  void for_parts(F f) const {
    parallel(plan_, parts_, 4 * length_, [&](std::int64_t first, std::int64_t last) {
      const std::int64_t share = ceil_div(length_, parts_);
      for (std::int64_t part = first; part < last; ++part)
        f(part, std::min(part * share, length_), std::min((part + 1) * share, length_));
    });
  }

  // The least key, how far above it the greatest is, and the bits that differ between any.
  template <class Key, class Bits = std::make_unsigned_t<Key>>
  std::tuple<Bits, Bits, Bits> extent(const Key* keys) const {
    std::vector<std::array<Key, 3>> found(parts_);
    for_parts([&](std::int64_t part, std::int64_t first, std::int64_t last) {
      Key least = keys[0];
      Key most = keys[0];
      Key varying = 0;
      for (std::int64_t i = first; i < last; ++i) {
        least = std::min(least, keys[i]);
        most = std::max(most, keys[i]);
        varying |= keys[i] ^ keys[0];
      }
      found[part] = {least, most, varying};
    });
    std::array<Key, 3> all = found[0];
    for (const auto& [least, most, varying] : found)
      all = {std::min(all[0], least), std::max(all[1], most), all[2] | varying};
    return {all[0], Bits(all[1]) - Bits(all[0]), all[2]};
  }

  // By one digit. Only the `kept` bits of an item move.
  void distribute(int shift, int bits, std::uint64_t kept) {
    const std::int64_t digits = std::int64_t{1} << bits;
    places_.assign(parts_ * digits, 0);
    const auto sweep = [&](auto visit) {
      for_parts([&](std::int64_t part, std::int64_t first, std::int64_t last) {
        std::int64_t* const own = &places_[part * digits];
        std::for_each(items_ + first, items_ + last, [=](std::uint64_t item) {
          visit(item, own[(item >> shift) & (digits - 1)]++);
        });
      });
    };
    sweep([](std::uint64_t /*item*/, std::int64_t /*place*/) {});
    std::int64_t start = 0;
    for (std::int64_t digit = 0; digit < digits; ++digit) {
      for (std::int64_t part = 0; part < parts_; ++part)
        start += std::exchange(places_[part * digits + digit], start);
    }
    sweep([to = spare_, kept](std::uint64_t item, std::int64_t place) {
      prefetch<1>(to + place, 64);
      to[place] = item & kept;
    });
    std::swap(items_, spare_);
  }

  // Orders the items that the sorted bits do not tell apart, and leaves their positions.
  template <class Key>
  void settle_ties(const Key* keys, std::uint64_t mask) {
    const auto less = [&](std::uint64_t a, std::uint64_t b) {
      return std::pair(keys[a], a) < std::pair(keys[b], b);
    };
    for (std::int64_t first = 0, last = 0; first < length_; first = last) {
      while (++last < length_ && (items_[last] ^ items_[first]) >> position_bits_ == 0) {
      }
      for (std::int64_t i = first; i < last; ++i) items_[i] &= mask;
      if (last - first > 1 && !std::is_sorted(items_ + first, items_ + last, less))
        std::sort(items_ + first, items_ + last, less);
    }
  }

  const Plan& plan_;
  std::int64_t length_;
  std::int64_t parts_;
  int position_bits_;
  Scratch memory_;
  std::uint64_t* items_;
  std::uint64_t* spare_;
  std::vector<std::int64_t> places_;
};

}  // namespace eaves::cpu
