// A hash table from keys to rows, with linear probing. Where two rows want a slot, the earlier gets
// it and the later moves on, so the slots come out the same however the tasks are interleaved.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

/// Sets `*p` to `value` if it is `expected`, atomically. Gives what it was.
EAVES_FN std::int64_t replace_if(std::int64_t* p, std::int64_t expected, std::int64_t value) {
#ifdef __CUDA_ARCH__
  return static_cast<std::int64_t>(
      atomicCAS(reinterpret_cast<unsigned long long*>(p), expected, value));
#else
  __atomic_compare_exchange_n(p, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

/// The same if it is less than `value`, which is positive.
EAVES_FN std::int64_t raise_to(std::int64_t* p, std::int64_t value) {
  for (std::int64_t expected = 0;;) {
    const std::int64_t seen = replace_if(p, expected, value);
    if (seen == expected || seen >= value) return seen;
    expected = seen;
  }
}

/// Where a search for `key` starts among `slots`. The mixing is SplitMix64's.
EAVES_FN std::int64_t home_of(std::int64_t key, std::int64_t slots) {
  auto x = static_cast<std::uint64_t>(key);
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return static_cast<std::int64_t>(((x ^ x >> 31) >> 1) % static_cast<std::uint64_t>(slots));
}

/// The number of keys, each row's key, and two slots for each row. A slot holds the capacity less
/// its row, or 0. No contents can make a search stray or go on for ever.
struct HashIndex {
  std::int64_t* data;
  std::int64_t step;
  std::int64_t capacity;

  EAVES_FN std::int64_t& key(std::int64_t row) const { return data[(1 + row) * step]; }
  EAVES_FN std::int64_t* slot(std::int64_t i) const { return data + (1 + capacity + i) * step; }

  /// Calls f(slot) from the key's home on, until it gives true.
  template <class F>
  EAVES_FN void probe(std::int64_t wanted, F f) const {
    const std::int64_t slots = 2 * capacity;
    std::int64_t at = slots > 0 ? home_of(wanted, slots) : 0;
    for (std::int64_t tried = 0; tried < slots && !f(slot(at)); ++tried)
      at = at + 1 < slots ? at + 1 : 0;
  }
};

/// A task for each key.
struct FindKey {
  HashIndex index;
  const std::int64_t* keys;
  std::int64_t* rows;

  EAVES_FN void operator()(std::int64_t i) const {
    std::int64_t found = -1;
    index.probe(keys[i], [&](const std::int64_t* slot) {
      if (*slot <= 0 || *slot > index.capacity) return true;
      if (index.key(index.capacity - *slot) == keys[i]) found = index.capacity - *slot;
      return found >= 0;
    });
    rows[i] = found;
  }
};

/// Finds where each key of a list first comes. Both steps have a task for each.
struct Repeats {
  const std::int64_t* keys;
  std::int64_t count;
  const std::int64_t* rows;  ///< If given, the keys that have a row are left out.
  std::int64_t* slots;       ///< 2 * count, at first zeros; then `count` less a key's first place.
  std::int64_t* firsts;

  EAVES_FN bool skips(std::int64_t i) const { return rows != nullptr && rows[i] >= 0; }
};

/// It leaves each key's slot in `firsts`.
struct ClaimKey : Repeats {
  EAVES_FN void operator()(std::int64_t i) const {
    if (skips(i)) return;
    for (std::int64_t at = home_of(keys[i], 2 * count);; at = at + 1 < 2 * count ? at + 1 : 0) {
      const std::int64_t seen = replace_if(slots + at, 0, count - i);
      if (seen != 0 && keys[count - seen] != keys[i]) continue;
      if (seen != 0 && seen < count - i) raise_to(slots + at, count - i);
      firsts[i] = at;
      return;
    }
  }
};

struct MarkFirst : Repeats {
  std::int64_t* flags;

  EAVES_FN void operator()(std::int64_t i) const {
    firsts[i] = skips(i) ? -1 : count - slots[firsts[i]];
    flags[i] = firsts[i] == i ? 1 : 0;
  }
};

/// A task for each key. The new ones take the rows from `used` on; `numbers` counts them.
struct PlaceKey {
  HashIndex index;
  const std::int64_t* keys;
  const std::int64_t* firsts;
  const std::int64_t* numbers;
  std::int64_t used;
  std::int64_t* rows;

  EAVES_FN void operator()(std::int64_t i) const {
    if (firsts[i] < 0) return;
    rows[i] = used + numbers[firsts[i]];
    if (firsts[i] != i) return;
    index.key(rows[i]) = keys[i];
    std::int64_t moving = index.capacity - rows[i];
    index.probe(keys[i], [&](std::int64_t* slot) {
      const std::int64_t seen = raise_to(slot, moving);
      moving = seen < moving ? seen : moving;
      return seen <= 0;
    });
  }
};

}  // namespace eaves::tasks
