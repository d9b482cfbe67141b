// The random kernels: a tile of whole blocks at a time, with one counter to a lane.
#include "platform/cpu/outlet.h"
#include "platform/register.h"
#include "platform/sampling.h"

namespace eaves::cpu {
namespace {

using math::kRandomBlock;
using math::kRandomCounters;
using sampling::Kind;
using sampling::LongWord;

constexpr std::int64_t kTile = 4 * kRandomBlock;

// Philox is one long chain, so two vectors go side by side where a block has them.
constexpr int kWays = kLanes < kRandomCounters ? 2 : 1;

struct Ways {
  Words way[kWays];

  Ways() = default;
  EAVES_FN explicit Ways(std::uint32_t x) {
    for (Words& words : way) words = Words(x);
  }

  friend EAVES_FN Ways operator^(Ways a, Ways b) {
    for (int i = 0; i < kWays; ++i) a.way[i] = a.way[i] ^ b.way[i];
    return a;
  }
  friend EAVES_FN void multiply(Ways x, std::uint32_t factor, Ways& high, Ways& low) {
    for (int i = 0; i < kWays; ++i) multiply(x.way[i], factor, high.way[i], low.way[i]);
  }
};

EAVES_FN void draw(Ways (&words)[4], const RandomKernel& job, std::uint64_t counter,
                   std::uint32_t part) {
  Ways low;
  for (int i = 0; i < kWays; ++i)
    low.way[i] = Words::counting_from(static_cast<std::uint32_t>(counter) + i * kLanes);
  math::draw_words(words, low, static_cast<std::uint32_t>(counter >> 32), job.seed, job.offset,
                   part);
}

// Calls f(words, at) for the counters of a block. Word k is element `at + k * kRandomCounters`'s.
template <class V, class F>
EAVES_FN void for_each_counter(const RandomKernel& job, std::int64_t block, F f) {
  for (int lane = 0; lane < kRandomCounters; lane += kWays * kLanes) {
    Ways words[4];
    if constexpr (V::kWidth > 1) {
      draw(words, job, block * kRandomCounters + lane, 0);
#pragma GCC unroll 2
      for (int i = 0; i < kWays; ++i) {
        const Words one[] = {words[0].way[i], words[1].way[i], words[2].way[i], words[3].way[i]};
        f(one, lane + i * kLanes);
      }
    } else {
      std::uint32_t halves[2][4][kWays * kLanes];
      for (std::uint32_t part = 0; part < 2; ++part) {
        draw(words, job, block * kRandomCounters + lane, part);
        for (int k = 0; k < 4; ++k) {
          for (int i = 0; i < kWays; ++i) words[k].way[i].store(halves[part][k] + i * kLanes);
        }
      }
      for (int i = 0; i < kWays * kLanes; ++i) {
        LongWord whole[4];
        for (int k = 0; k < 4; ++k) whole[k] = {halves[0][k][i], halves[1][k][i]};
        f(whole, lane + i);
      }
    }
  }
}

// Calls f(at, count, x, y) for tiles of the plan. `x` holds input 0, if there is one, and `y` takes
// output 0. Both have room for a whole tile. An `f` that `draws` does its own prefetching.
template <class T, class F>
void for_each_tile(const Plan& plan, bool draws, const F& f) {
  const Operand& in = plan.in[0];
  const Operand& out = plan.out[0];
  const std::int64_t total = plan.shape[0];
  parallel(plan, ceil_div(total, kTile), (draws ? 4 : 1) * total,
           [&](std::int64_t first, std::int64_t last) {
             ValueOutlet outlet(out, 0, dtype_of<T>(), kTile, should_stream(plan));
             const Gather gather = plan.inputs > 0 ? gather_for(in.dtype, dtype_of<T>()) : nullptr;
             alignas(64) T x[kTile + kTileSlack / sizeof(T)];
             if (gather != nullptr) std::fill_n(x, kTile, 0);
             for (std::int64_t at = first * kTile; at < last * kTile; at += kTile) {
               const std::int64_t count = std::min(kTile, total - at);
               if (gather != nullptr && (in.stride[0] != 0 || at == first * kTile)) {
                 gather(reinterpret_cast<char*>(x), in.data + at * in.stride[0],
                        {1, count, 0, in.stride[0], !draws});
               }
               f(at, count, x, outlet.claim<T>(out.data + at * size_of(out.dtype), count));
             }
           });
}

template <Kind K, class V>
void fill(const Plan& plan, const RandomKernel& given) {
  using T = typename V::Element;
  char* const mask = plan.outputs > 1 ? plan.out[1].data : nullptr;
  for_each_tile<T>(plan, true, [&](std::int64_t at, std::int64_t count, const T* x, T* y) {
    const RandomKernel job = given;  // A local copy, which the stores cannot alias.
    T kept[kTile];
    for (std::int64_t start = 0; start < count; start += kRandomBlock) {
      const auto counter = [&](const auto& words, int lane) EAVES_INLINE {
        const auto place = [&](int k) EAVES_INLINE { return start + lane + k * kRandomCounters; };
        V values[4];
        for (int k = 0; k < 4; ++k) values[k] = sampling::has_input(K) ? load<V>(x + place(k)) : 0;
        sampling::sample_all<K>(job, words, values);
        for (int k = 0; k < 4; ++k) store(y + place(k), values[k]);
        if constexpr (K == Kind::dropout) {
          for (int k = 0; mask != nullptr && k < 4; ++k)
            store(kept + place(k), sampling::sample<Kind::bernoulli>(job, words[k], V(job.chance)));
        }
      };
      if constexpr (sampling::has_input(K)) {
        // A little at a time, so that memory works while the words are drawn.
        const std::int64_t step = plan.in[0].stride[0];
        prefetch_run(plan.in[0].data + (at + start) * step, kPrefetchBytes, kRandomBlock * step);
      }
      for_each_counter<V>(job, (at + start) / kRandomBlock, counter);
    }
    if (K == Kind::dropout && mask != nullptr) {
      scatter_for(DType::boolean, dtype_of<T>())(mask + at, reinterpret_cast<const char*>(kept),
                                                 {1, count, 0, 1});
    }
  });
}

void fill_packed(const Plan& plan, const RandomKernel& given) {
  const std::int64_t total = plan.shape[0];
  parallel(plan, ceil_div(total, kRandomBlock), total, [&](std::int64_t first, std::int64_t last) {
    const RandomKernel job = given;
    for (std::int64_t block = first; block < last; ++block) {
      std::uint64_t bits = 0;
      for_each_counter<FineLanes>(job, block, [&](const auto& words, int lane) EAVES_INLINE {
        for (int k = 0; k < 4; ++k) {
          std::uint8_t part[8] = {};
          hn::StoreMaskBits(math::tag::f32, sampling::happens(words[k], FineLanes(job.chance)).raw,
                            part);
          bits |= std::uint64_t{part[0] | unsigned{part[1]} << 8} << (lane + k * kRandomCounters);
        }
      });
      char* const target = plan.out[0].data + 8 * block;
      if (const std::int64_t left = total - block * kRandomBlock; left < kRandomBlock) {
        bits &= (std::uint64_t{1} << left) - 1;
        std::memcpy(target, &bits, ceil_div(left, 8));
      } else {
        std::memcpy(target, &bits, 8);
      }
    }
  });
}

void random(const Plan& plan, const RandomKernel& job) {
  if (job.kind == Kind::packed) return fill_packed(plan, job);
  sampling::visit_kind<FineLanes>(plan, job, [&]<Kind K, class V>() { fill<K, V>(plan, job); });
}

template <class T>
void apply_bits(const Plan& plan, const BitMaskKernel& job) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  Four factors[16];
  for (int bits = 0; bits < 16; ++bits) {
    for (int i = 0; i < 4; ++i) factors[bits][i] = (bits >> i & 1) != 0 ? T(job.scale) : 0;
  }
  for_each_tile<T>(plan, false, [&](std::int64_t at, std::int64_t count, const T* x, T* y) {
    const std::uint8_t* bits = job.bits + at / 8;
    const auto apply = [&](std::int64_t i, int nibble) EAVES_INLINE {
      Four values;
      std::memcpy(&values, x + i, sizeof values);
      values *= factors[nibble];
      std::memcpy(y + i, &values, sizeof values);
    };
    for (std::int64_t i = 0; i < count; i += 8) {
      const int byte = bits[i / 8];
      apply(i, byte & 15);
      apply(i + 4, byte >> 4);
    }
  });
}

void mask_by_bits(const Plan& plan, const BitMaskKernel& job) {
  plan.compute == DType::float64 ? apply_bits<double>(plan, job) : apply_bits<float>(plan, job);
}

const Register<RandomKernel, random> random_registered;
const Register<BitMaskKernel, mask_by_bits> bits_registered;

}  // namespace
}  // namespace eaves::cpu
