// The random kernel: see math/philox.h. A thread takes a run of neighbouring counters.
#include <numbers>

#include "math/philox.h"
#include "platform/cuda/run.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr int kCounters = math::kRandomBlock / 4;

struct Word {
  std::uint32_t raw;

  Word() = default;
  EAVES_FN explicit Word(std::uint32_t x) : raw(x) {}

  EAVES_FN Fine top(int bits) const { return raw >> (32 - bits); }

  friend EAVES_FN Word operator^(Word a, Word b) { return Word(a.raw ^ b.raw); }
  friend EAVES_FN void multiply(Word x, std::uint32_t factor, Word& high, Word& low) {
    const std::uint64_t product = std::uint64_t{x.raw} * factor;
    high.raw = static_cast<std::uint32_t>(product >> 32);
    low.raw = static_cast<std::uint32_t>(product);
  }
};

EAVES_DEVICE void draw_words(Word (&words)[4], std::uint64_t seed, std::uint64_t counter,
                             std::uint32_t part) {
  words[0] = Word(static_cast<std::uint32_t>(counter));
  words[1] = Word(static_cast<std::uint32_t>(counter >> 32));
  words[2] = Word(part);
  words[3] = Word(0);
  math::philox(words, seed);
}

EAVES_DEVICE void draw(Fine (&x)[4], const RandomKernel& job, std::uint64_t counter, int bits) {
  Word words[4];
  draw_words(words, job.seed, counter, 0);
  EAVES_UNROLL
  for (int k = 0; k < 4; k += 2) {
    if (job.normal) {
      const Fine radius = sqrt(-2 * log(mul_add(words[k].top(31), 0x1p-31, 0x1p-32)));
      const auto [sine, cosine] =
          math::approx::sine_and_cosine_of_turns(words[k + 1].top(24) * 0x1p-24);
      x[k] = radius * cosine;
      x[k + 1] = radius * sine;
    } else {
      const Fine unit = pow2(Fine(-bits), 0);
      x[k] = words[k].top(bits) * unit;
      x[k + 1] = words[k + 1].top(bits) * unit;
    }
  }
}

EAVES_DEVICE void draw(Real (&x)[4], const RandomKernel& job, std::uint64_t counter, int /*bits*/) {
  Word high[4];
  Word low[4];
  draw_words(high, job.seed, counter, 0);
  draw_words(low, job.seed, counter, 1);
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k)
    x[k] = Real(std::uint64_t{high[k].raw} << 21 | low[k].raw >> 11) * 0x1p-53;
  EAVES_UNROLL
  for (int k = 0; job.normal && k < 4; k += 2) {
    const Real radius = sqrt(-2 * log(x[k] + 0x1p-53));
    const Real angle = 2 * std::numbers::pi * x[k + 1];
    x[k] = radius * cos(angle);
    x[k + 1] = radius * sin(angle);
  }
}

template <class V>
EAVES_KERNEL(kBlock)
random_kernel(Address out, Format format, std::int64_t total, RandomKernel job, int bits) {
  const std::uint64_t counter = thread_number() * kRun<V>;
  V x[kRun<V>][4];
  EAVES_UNROLL
  for (int i = 0; i < kRun<V>; ++i) draw(x[i], job, counter + i, bits);
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k) {
    const auto first =
        static_cast<std::int64_t>(counter / kCounters * math::kRandomBlock + counter % kCounters) +
        k * kCounters;
    if (first >= total) return;
    Run<V>::store(format, out + first * format.step,
                  total - first < kRun<V> ? static_cast<int>(total - first) : kRun<V>,
                  Values<V>::of([&](int i) { return x[i][k]; }));
  }
}

template <class V>
void fill(const Plan& plan, const RandomKernel& job) {
  const Port out = lay_out_as<V>(plan).ports[0];
  const DType dtype = out.format.dtype;
  const int bits = dtype == DType::bfloat16 ? 8 : (dtype == DType::float16 ? 11 : 24);
  const std::int64_t threads = ceil_div(plan.shape[0], math::kRandomBlock) * kCounters / kRun<V>;
  launch(plan, random_kernel<V>, grid_for(threads), out.data, out.format, plan.shape[0], job, bits);
}

void random(const Plan& plan, const RandomKernel& job) {
  plan.out[0].dtype == DType::float64 ? fill<Real>(plan, job) : fill<Fine>(plan, job);
}

const Register<RandomKernel, random> registered;

}  // namespace
}  // namespace eaves::cuda
