#include "platform/cpu/mixer.h"

#include <algorithm>
#include <array>

#include "math/composite.h"
#include "math/pack.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

constexpr std::size_t kBlock = 64;
constexpr std::int64_t kShortRow = 12 * kLanes;

// Takes N contiguous rows of at least a vector into `out`, which they replace if they are `first`.
template <class V, class S, int N, bool Max>
void take(typename V::Element* out, const Term* given, std::int64_t count, bool first) {
  const S* rows[N];
  const S* later[N];
  V weights[N];
  for (int k = 0; k < N; ++k) {
    rows[k] = reinterpret_cast<const S*>(given[k].row);
    later[k] = reinterpret_cast<const S*>(given[k].later);
    weights[k] = given[k].weight;
  }
  const auto at = [&](std::int64_t i) EAVES_INLINE {
    V total = first ? V(-0.0) : load<V>(out + i);
    math::unrolled<N>([&](auto k) EAVES_INLINE {
      const V x = load<V>(rows[k] + i);
      // Fused by name, so that the bits do not depend on how many rows are taken at once.
      total = Max ? (k == 0 && first ? x : maximum(total, x)) : mul_add(x, weights[k], total);
    });
    return total;
  };
  // The last vector overlaps the one before, so it is computed first and stored last.
  const V last = at(count - V::kWidth);
  const auto ask = [&](std::int64_t i) EAVES_INLINE {
    if constexpr (V::kWidth > 1)
      math::unrolled<N>([&](auto k)
                            EAVES_INLINE { prefetch<kStep<V> * sizeof(S)>(later[k] + i, 0); });
  };
  std::int64_t i = 0;
  for (; V::kWidth > 1 && i + kStep<V> < count; i += kStep<V>) {
    ask(i);
    const V second = at(i + V::kWidth);
    store(out + i, at(i));
    store(out + i + V::kWidth, second);
  }
  for (ask(i); i < count - V::kWidth; i += V::kWidth) store(out + i, at(i));
  store(out + count - V::kWidth, last);
}

// The same for any number of rows so short that their sums stay in N registers.
template <class S, int N>
void take_short(float* out, std::span<const Term> terms, std::int64_t count, bool first) {
  std::int64_t at[N];
  FineLanes sums[N];
  math::unrolled<N>([&](auto k) EAVES_INLINE {
    at[k] = k + 2 < N ? k * kLanes : std::min<std::int64_t>(k * kLanes, count - kLanes);
    sums[k] = first ? FineLanes(-0.0) : FineLanes::load(out + at[k]);
  });
  for (const Term& term : terms) {
    const FineLanes weight = term.weight;
    prefetch<N * kLanes * sizeof(S)>(term.later, 0);
    prefetch<1>(term.later, count * sizeof(S) - 1);
    math::unrolled<N>([&](auto k) EAVES_INLINE {
      sums[k] =
          mul_add(FineLanes::load(reinterpret_cast<const S*>(term.row) + at[k]), weight, sums[k]);
    });
  }
  math::unrolled<N>([&](auto k) EAVES_INLINE { sums[k].store(out + at[k]); });
}

// Gives how many of the `available` it took.
template <class V, class S>
std::size_t take_some(char* target, const Term* terms, std::size_t available, std::int64_t count,
                      bool first, bool max) {
  auto* out = reinterpret_cast<typename V::Element*>(target);
  if (max) return take<V, S, 1, true>(out, terms, count, first), 1;
  if constexpr (V::kWidth > 1) {
    if (count <= kShortRow) {
      constexpr std::array kTakes = {take_short<S, 2>, take_short<S, 4>,  take_short<S, 6>,
                                     take_short<S, 8>, take_short<S, 10>, take_short<S, 12>};
      return kTakes[(count - 1) / (2 * kLanes)](out, {terms, available}, count, first), available;
    }
    // Rows that follow each other are read fastest as one stream.
    if (available >= 4 && terms[1].row == terms[0].row + count * sizeof(S)) available = 1;
    if (available >= 4) return take<V, S, 4, false>(out, terms, count, first), 4;
    if (available >= 2) return take<V, S, 2, false>(out, terms, count, first), 2;
  }
  return take<V, S, 1, false>(out, terms, count, first), 1;
}

}  // namespace

Mixer::Mixer(DType compute, Fold fold, std::int64_t longest_row)
    : compute_(compute), fold_(fold), longest_row_(longest_row) {}

template <class V>
void Mixer::mix_block(char* out, std::span<const Term> terms, std::int64_t count) {
  using T = typename V::Element;
  const bool max = fold_ == Fold::max;
  const std::size_t most = V::kWidth > 1 && count <= kShortRow && !max ? kBlock : 4;
  for (std::size_t i = 0; i < terms.size();) {
    const Term& term = terms[i];
    const std::size_t end = term.step == size_of(term.dtype) ? std::min(i + most, terms.size()) : i;
    std::size_t alike = 0;
    while (i + alike < end && terms[i + alike].dtype == term.dtype &&
           terms[i + alike].step == term.step) {
      ++alike;
    }
    if (alike > 0 && term.dtype == compute_) {
      i += take_some<V, T>(out, &term, alike, count, i == 0, max);
    } else if (alike > 0 && V::kWidth > 1 && term.dtype == DType::bfloat16) {
      i += take_some<V, std::conditional_t<(V::kWidth > 1), BFloat16, T>>(out, &term, alike, count,
                                                                          i == 0, max);
    } else if (alike > 0 && V::kWidth > 1 && term.dtype == DType::uint8) {
      using Byte = std::conditional_t<(V::kWidth > 1), std::uint8_t, T>;
      i += take_some<V, Byte>(out, &term, alike, count, i == 0, max);
    } else {
      if (staged_.get() == nullptr) staged_ = Scratch(longest_row_ * sizeof(T));
      gather_for(term.dtype, compute_)(staged_.get(), term.row, {1, count, 0, term.step});
      const Term staged = {staged_.get(), staged_.get(), term.weight};
      i += take_some<V, T>(out, &staged, 1, count, i == 0, max);
    }
  }
}

void Mixer::mix(char* out, std::span<const Term> terms, std::int64_t count) {
  if (terms.empty()) return static_cast<void>(std::memset(out, 0, count * size_of(compute_)));
  if (compute_ == DType::float64) return mix_block<Real>(out, terms, count);
  if (compute_ == DType::int64) return mix_block<Integer>(out, terms, count);
  const auto in_float = [&](std::span<const Term> block) {
    count >= kLanes ? mix_block<FineLanes>(out, block, count)
                    : mix_block<math::Single<float>>(out, block, count);
  };
  if (terms.size() <= kBlock || fold_ == Fold::max) return in_float(terms);
  if (totals_.get() == nullptr) totals_ = Scratch(longest_row_ * sizeof(double));
  auto* totals = totals_.get<double>();
  auto* sums = reinterpret_cast<float*>(out);
  std::fill_n(totals, count, 0.0);
  for (std::size_t i = 0; i < terms.size(); i += kBlock) {
    in_float(terms.subspan(i, std::min(kBlock, terms.size() - i)));
    for (std::int64_t j = 0; j < count; ++j) totals[j] += sums[j];
  }
  for (std::int64_t j = 0; j < count; ++j) sums[j] = static_cast<float>(totals[j]);
}

}  // namespace eaves::cpu
