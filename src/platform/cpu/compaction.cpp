// The compaction kernels. Elements are tested in vectors, and then only the set bits are visited.
#include "platform/compaction.h"

#include <bit>

#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr int kWord = 64;
constexpr int kWords = kMarkBlock / kWord;

std::uint64_t word_at(const std::uint32_t* bits, std::int64_t position) {
  std::uint64_t word = 0;
  std::memcpy(&word, bits + position / 32, sizeof word);
  return word;
}

template <class T>
void mark_block(const MarkKernel& job, std::int64_t block) {
  const std::int64_t begin = block * kMarkBlock;
  const std::int64_t count = std::min(kMarkBlock, job.length - begin);
  const T* x = static_cast<const T*>(job.x) + begin;
  const auto magnitude = static_cast<T>(job.magnitude);
  const auto highest = static_cast<T>(job.highest);
  alignas(64) std::uint8_t flags[kMarkBlock];
  if (job.starts) {
    flags[0] = begin == 0 || differ(x[0], x[-1], magnitude, highest);
    for (std::int64_t i = 1; i < count; ++i) flags[i] = differ(x[i], x[i - 1], magnitude, highest);
  } else {
    for (std::int64_t i = 0; i < count; ++i) flags[i] = T(x[i] & magnitude) != 0;
  }
  std::fill(flags + count, flags + kMarkBlock, 0);
  std::uint64_t words[kWords + 1];  // Highway may write 8 bytes of mask.
  const auto u8 = math::tag::u8;
  for (int i = 0; i < kMarkBlock; i += kVectorBytes) {
    hn::StoreMaskBits(u8, hn::Eq(hn::Load(u8, flags + i), hn::Set(u8, 1)),
                      reinterpret_cast<std::uint8_t*>(words) + i / 8);
  }
  std::memcpy(job.bits + begin / 32, words, kMarkBlock / 8);
  int total = 0;
  for (int i = 0; i < kWords; ++i) total += std::popcount(words[i]);
  job.counts[block] = total;
}

template <class F>
void for_blocks(const Plan& plan, std::int64_t length, F f) {
  parallel(plan, ceil_div(length, kMarkBlock), length, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t block = first; block < last; ++block) f(block);
  });
}

void mark(const Plan& plan, const MarkKernel& job) {
  visit_size(job.size, [&]<class T>(T) {
    for_blocks(plan, job.length, [&](std::int64_t block) { mark_block<T>(job, block); });
  });
}

template <class F>
EAVES_FN void for_bits(std::uint64_t word, std::int64_t first, F f) {
  for (; word != 0; word &= word - 1) f(first + std::countr_zero(word));
}

template <class T>
void compact_block(const CompactKernel& job, std::int64_t block) {
  const std::uint32_t* bits = job.marks.bits;
  const T* from = static_cast<const T*>(job.from);
  T* to = static_cast<T*>(job.to) + job.marks.before(block);
  for (std::int64_t i = block * kMarkBlock; i < (block + 1) * kMarkBlock; i += kWord) {
    const std::uint64_t word = word_at(bits, i);
    if (word != 0) prefetch<kWord * sizeof(T)>(from + i);
    if (~word == 0) {
      to = std::copy_n(from + i, kWord, to);
    } else {
      for_bits(word, i, [&](std::int64_t k) EAVES_INLINE { *to++ = from[k]; });
    }
  }
}

template <class T>
void spread_block(const CompactKernel& job, std::int64_t block) {
  const std::uint32_t* bits = job.marks.bits;
  const T* from = static_cast<const T*>(job.from) + job.marks.before(block);
  T* to = static_cast<T*>(job.to);
  const std::int64_t end = std::min((block + 1) * kMarkBlock, job.marks.length);
  std::fill(to + block * kMarkBlock, to + end, 0);
  for (std::int64_t i = block * kMarkBlock; i < end; i += kWord) {
    prefetch<kWord * sizeof(T)>(to + i);
    for_bits(word_at(bits, i), i, [&](std::int64_t k) EAVES_INLINE { to[k] = *from++; });
  }
}

void compact(const Plan& plan, const CompactKernel& job) {
  visit_size(job.size, [&]<class T>(T) {
    for_blocks(plan, job.marks.length, [&](std::int64_t block) {
      job.spreads ? spread_block<T>(job, block) : compact_block<T>(job, block);
    });
  });
}

// Leaves the quotients in `positions`. They rise, so few need a division.
void split(std::int64_t* positions, std::int64_t count, std::int64_t size,
           std::int64_t* remainders) {
  std::int64_t quotient = 0;
  std::int64_t base = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (positions[i] - base >= size) quotient = positions[i] / size, base = quotient * size;
    remainders[i] = positions[i] - base;
    positions[i] = quotient;
  }
}

void locate(const Plan& plan, const LocateKernel& job) {
  const MarkedSet& marks = job.marks;
  for_blocks(plan, marks.length, [&](std::int64_t block) {
    std::int64_t* const first = job.indices + marks.before(block);
    std::int64_t* last = first;
    for (std::int64_t i = block * kMarkBlock; i < (block + 1) * kMarkBlock; i += kWord)
      for_bits(word_at(marks.bits, i), i, [&](std::int64_t k) EAVES_INLINE { *last++ = k; });
    for (int axis = job.rank - 1; axis > 0; --axis)
      split(first, last - first, job.shape[axis], first + axis * marks.count);
  });
}

void number(const Plan& plan, const NumberKernel& job) {
  const MarkedSet& marks = job.marks;
  for_blocks(plan, marks.length, [&](std::int64_t block) {
    std::int64_t* const numbers = job.numbers;
    const std::int64_t end = std::min((block + 1) * kMarkBlock, marks.length);
    std::int64_t latest = marks.before(block) - 1;
    for (std::int64_t i = block * kMarkBlock; i < end;) {
      std::uint64_t word = word_at(marks.bits, i);
      for (const std::int64_t stop = std::min(i + kWord, end); i < stop; ++i, word >>= 1)
        numbers[i] = latest += static_cast<std::int64_t>(word & 1);
    }
  });
}

const Register<MarkKernel, mark> registered_mark;
const Register<CompactKernel, compact> registered_compact;
const Register<LocateKernel, locate> registered_locate;
const Register<NumberKernel, number> registered_number;

}  // namespace
}  // namespace eaves::cpu
