// The random kernel: see math/philox.h.
#include <numbers>

#include "math/philox.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

using math::kRandomBlock;

constexpr int kCounters = kRandomBlock / 4;

EAVES_FN void draw_words(Words (&words)[4], std::uint64_t seed, std::uint64_t counter,
                         std::uint32_t part) {
  words[0] = Words::counting_from(static_cast<std::uint32_t>(counter));
  words[1] = Words(static_cast<std::uint32_t>(counter >> 32));
  words[2] = Words(part);
  words[3] = Words(0);
  math::philox(words, seed);
}

void fill_block(float* out, std::int64_t block, const RandomKernel& job, int bits) {
  for (int lane = 0; lane < kCounters; lane += kLanes) {
    Words words[4];
    draw_words(words, job.seed, block * kCounters + lane, 0);
    for (int k = 0; k < 4; k += 2) {
      float* first = out + k * kCounters + lane;
      if (job.normal) {
        // 31 bits take the tails to 6.6 deviations.
        const FineLanes radius = sqrt(-2 * log(mul_add(words[k].top(31), 0x1p-31, 0x1p-32)));
        const auto [sine, cosine] =
            math::approx::sine_and_cosine_of_turns(words[k + 1].top(24) * 0x1p-24);
        (radius * cosine).store(first);
        (radius * sine).store(first + kCounters);
      } else {
        const float unit = 1.0F / static_cast<float>(1 << bits);
        (words[k].top(bits) * unit).store(first);
        (words[k + 1].top(bits) * unit).store(first + kCounters);
      }
    }
  }
}

void fill_block(double* out, std::int64_t block, const RandomKernel& job, int /*bits*/) {
  std::uint32_t parts[2][kRandomBlock];
  for (std::uint32_t part = 0; part < 2; ++part) {
    for (int lane = 0; lane < kCounters; lane += kLanes) {
      Words words[4];
      draw_words(words, job.seed, block * kCounters + lane, part);
      for (int k = 0; k < 4; ++k) words[k].store(parts[part] + k * kCounters + lane);
    }
  }
  for (int i = 0; i < kRandomBlock; ++i) {
    out[i] = static_cast<double>(std::uint64_t{parts[0][i]} << 21 | parts[1][i] >> 11) * 0x1p-53;
  }
  for (int i = 0; job.normal && i < kRandomBlock; ++i) {
    if ((i & kCounters) != 0) continue;
    const double radius = std::sqrt(-2 * std::log(out[i] + 0x1p-53));
    const double angle = 2 * std::numbers::pi * out[i + kCounters];
    out[i] = radius * std::cos(angle);
    out[i + kCounters] = radius * std::sin(angle);
  }
}

template <class T>
void fill(const Plan& plan, const RandomKernel& job) {
  const Operand& out = plan.out[0];
  const std::int64_t total = plan.count(0, plan.rank);
  const int bits = out.dtype == DType::bfloat16 ? 8 : (out.dtype == DType::float16 ? 11 : 24);
  parallel(
      plan, ceil_div(total, kRandomBlock), 4 * total, [&](std::int64_t first, std::int64_t last) {
        ValueOutlet outlet(out, 0, dtype_of<T>(), kRandomBlock, should_stream(plan));
        for (std::int64_t block = first; block < last; ++block) {
          const std::int64_t at = block * kRandomBlock;
          const std::int64_t count = std::min<std::int64_t>(kRandomBlock, total - at);
          fill_block(outlet.claim<T>(out.data + at * size_of(out.dtype), count), block, job, bits);
        }
      });
}

void draw(const Plan& plan, const RandomKernel& job) {
  plan.out[0].dtype == DType::float64 ? fill<double>(plan, job) : fill<float>(plan, job);
}

const Register<RandomKernel, draw> registered;

}  // namespace
}  // namespace eaves::cpu
