// Turns random words into samples, for every platform. A word's `top(bits)` is a number: float32
// lanes for 32 bits, and one float64 for a LongWord.
#pragma once

#include <numbers>

#include "math/approx.h"
#include "math/philox.h"
#include "math/single.h"
#include "platform/plan.h"
#include "platform/random_jobs.h"

namespace eaves::sampling {

using Kind = RandomKernel::Kind;

struct LongWord {
  std::uint64_t raw;

  LongWord() = default;
  EAVES_FN LongWord(std::uint32_t high, std::uint32_t low) : raw(std::uint64_t{high} << 32 | low) {}

  EAVES_FN math::Single<double> top(int bits) const {
    return static_cast<std::int64_t>(raw >> (64 - bits));
  }

  /// From 0 to `range - 1`. No two differ in their probabilities by more than 2^-64.
  EAVES_FN std::uint64_t below(std::uint64_t range) const {
#ifdef __CUDA_ARCH__
    return __umul64hi(raw, range);
#else
    return static_cast<std::uint64_t>(__uint128_t{raw} * range >> 64);
#endif
  }
};

template <class W>
inline constexpr bool kIsLong = std::is_same_v<W, LongWord>;

/// The significant bits of a word's number, and the step between its uniforms.
template <class W>
inline constexpr int kDigits = kIsLong<W> ? 53 : 24;
template <class W>
inline constexpr double kUnit = kIsLong<W> ? 0x1p-53 : 0x1p-24;

template <class W>
EAVES_FN auto uniform(W word) {
  return word.top(kDigits<W>) * kUnit<W>;
}

/// Above 0 and up to 1. In float32, 31 bits take a normal's tails to 6.6 deviations.
template <class W>
EAVES_FN auto positive(W word) {
  if constexpr (kIsLong<W>) {
    return uniform(word) + 0x1p-53;
  } else {
    return mul_add(word.top(31), 0x1p-31, 0x1p-32);
  }
}

/// Whether an event happens. Long words decide as their upper halves do.
template <class W, class V>
EAVES_FN auto happens(W word, V chance) {
  return word.top(24) * 0x1p-24 < chance;
}

/// The normal quantile of `p`, which is at most a half. Each of Halley's steps triples the three
/// digits of the first guess, which is 26.2.23 of Abramowitz and Stegun.
template <int Steps, class V>
EAVES_FN V lower_quantile(V p) {
  using math::approx::horner;
  const V t = sqrt(-2 * log(p));
  V z = horner(t, 2.515517, 0.802853, 0.010328) / horner(t, 1, 1.432788, 0.189269, 0.001308) - t;
  for (int i = 0; i < Steps; ++i) {
    const V newton = (normal_cdf(z) - p) * (2.5066282746310002 * exp(0.5 * z * z));
    z = z - newton / mul_add(0.5 * z, newton, 1);
  }
  return z;
}

template <class W>
EAVES_FN auto truncated_normal(const RandomKernel& job, W word) {
  const auto u = mul_add(word.top(kDigits<W> - 1), 2 * kUnit<W>, kUnit<W>);
  // The nearer tail's probability keeps its relative precision.
  const auto lower = mul_add(u, job.mass, job.below);
  const auto upper = mul_add(1 - u, job.mass, job.above);
  const auto z = lower_quantile < kIsLong<W> ? 2 : 1 > (at_most(lower, upper));
  return select(lower <= upper, z, -z);
}

template <class V>
EAVES_FN V placed(const RandomKernel& job, V x) {
  return at_most(at_least(mul_add(x, job.scale, job.shift), job.lowest), job.highest);
}

/// `x` is input 0, for the kinds that have one.
template <Kind K, class W, class V>
EAVES_FN V sample(const RandomKernel& job, W word, [[maybe_unused]] V x) {
  if constexpr (K == Kind::unit) {
    return word.top(job.bits) * job.scale;
  } else if constexpr (K == Kind::uniform) {
    // The bound changes nothing, but keeps any platform from fusing the product into the sum.
    const V y = at_least(uniform(word) * job.scale, 0) + job.shift;
    return at_most(at_least(y, job.lowest), job.highest);
  } else if constexpr (K == Kind::truncated) {
    return placed(job, truncated_normal(job, word));
  } else if constexpr (K == Kind::exponential) {
    return placed(job, -log(at_most(positive(word), 1 - kUnit<W>)));
  } else if constexpr (K == Kind::integer) {
    return job.first + word.below(job.range);
  } else if constexpr (K == Kind::bernoulli) {
    return select(happens(word, x), V(1), V(0));
  } else {
    return x * select(happens(word, V(job.chance)), V(job.scale), V(0));
  }
}

/// Replaces the inputs `x` with the samples of a counter's words.
template <Kind K, class W, class V>
EAVES_FN void sample_all(const RandomKernel& job, const W (&words)[4], V (&x)[4]) {
  const auto pair = [&](W first, W second, V& a, V& b) EAVES_INLINE {
    if constexpr (K != Kind::normal) {
      a = sample<K>(job, first, a);
      b = sample<K>(job, second, b);
    } else if constexpr (kIsLong<W>) {
      const V radius = sqrt(-2 * log(positive(first)));
      const V angle = 2 * std::numbers::pi * uniform(second);
      a = mul_add(radius * cos(angle), job.scale, job.shift);
      b = mul_add(radius * sin(angle), job.scale, job.shift);
    } else {
      const V radius = sqrt(-2 * log(positive(first)));
      const auto [sine, cosine] = math::approx::sine_and_cosine_of_turns(uniform(second));
      a = mul_add(radius * cosine, job.scale, job.shift);
      b = mul_add(radius * sine, job.scale, job.shift);
    }
  };
  pair(words[0], words[1], x[0], x[1]);
  pair(words[2], words[3], x[2], x[3]);
}

constexpr bool has_input(Kind kind) { return kind == Kind::bernoulli || kind == Kind::dropout; }

/// Calls `f.operator()<K, V>()` for the job's kind, which is not `packed`, and the compute type.
template <class Fine, class F>
void visit_kind(const Plan& plan, const RandomKernel& job, F f) {
  const auto floating = [&]<Kind K>() {
    plan.compute == DType::float64 ? f.template operator()<K, math::Single<double>>()
                                   : f.template operator()<K, Fine>();
  };
  // clang-format off
  switch (job.kind) {
    case Kind::unit: return floating.template operator()<Kind::unit>();
    case Kind::uniform: return floating.template operator()<Kind::uniform>();
    case Kind::normal: return floating.template operator()<Kind::normal>();
    case Kind::truncated: return floating.template operator()<Kind::truncated>();
    case Kind::exponential: return floating.template operator()<Kind::exponential>();
    case Kind::integer: return f.template operator()<Kind::integer, math::Single<std::int64_t>>();
    case Kind::bernoulli: return f.template operator()<Kind::bernoulli, Fine>();
    default: return floating.template operator()<Kind::dropout>();
  }
  // clang-format on
}

}  // namespace eaves::sampling
