// A stable radix sort of one long line's keys.
#pragma once

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>
#include <vector>

#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"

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
    const auto passes = static_cast<int>(ceil_div(bits, length_ < 2048 ? 8 : 11));
    for (int pass = 0; pass < passes; ++pass)
      distribute(position_bits_ + pass * bits / passes,
                 (pass + 1) * bits / passes - pass * bits / passes);
    const std::uint64_t mask = (std::uint64_t{1} << position_bits_) - 1;
    if (bits < needed) {
      settle_ties([&](std::uint64_t a, std::uint64_t b) {
        return std::pair(keys[a & mask], a) < std::pair(keys[b & mask], b);
      });
    }
    for_parts([&](std::int64_t /*part*/, std::int64_t first, std::int64_t last) {
      std::for_each(items_ + first, items_ + last, [mask](std::uint64_t& item) { item &= mask; });
    });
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
    Key least = keys[0];
    Key most = keys[0];
    Key varying = 0;
    for (std::int64_t i = 0; i < length_; ++i) {
      least = std::min(least, keys[i]);
      most = std::max(most, keys[i]);
      varying |= keys[i] ^ keys[0];
    }
    return {least, Bits(most) - Bits(least), varying};
  }

  void distribute(int shift, int bits) {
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
    sweep([to = spare_](std::uint64_t item, std::int64_t place) {
      __builtin_prefetch(to + place + 8, 1);
      to[place] = item;
    });
    std::swap(items_, spare_);
  }

  // Orders the items that the sorted bits do not tell apart.
  template <class Less>
  void settle_ties(Less less) {
    for (std::int64_t first = 0, last = 0; first < length_; first = last) {
      while (++last < length_ && (items_[last] ^ items_[first]) >> position_bits_ == 0) {
      }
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
