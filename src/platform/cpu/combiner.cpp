#include "platform/cpu/combiner.h"

#include <algorithm>

#include "platform/cpu/vector.h"

namespace eaves::cpu {

Combiner::Combiner(DType compute, Combine combine, std::int64_t longest_row)
    : compute_(compute), combine_(combine), mixer_(compute, Fold::sum, longest_row) {
  if (!adds(combine)) staged_ = Scratch(longest_row * 8, Scratch::uninitialised);
  if (combine == Combine::prod) products_ = Scratch(longest_row * 8, Scratch::uninitialised);
}

template <class T, Combine Kind>
void Combiner::fold(T* __restrict totals, std::span<const Term> terms, std::int64_t count) {
  std::fill_n(totals, count, identity_of<T>(Kind));
  for (const Term& term : terms) {
    const auto take = [&](const auto* __restrict row) {
      for (std::int64_t i = 0; i < count; ++i)
        totals[i] = taken_in(Kind, totals[i], math::convert<T>(row[i]));
    };
    const bool dense = term.step == size_of(term.dtype);
    if (dense) prefetch_run(term.later, 0, count * term.step + 63);
    if (dense && term.dtype == dtype_of<T>()) {
      take(reinterpret_cast<const T*>(term.row));
    } else if (std::is_same_v<T, float> && dense && term.dtype == DType::bfloat16) {
      if constexpr (std::is_same_v<T, float>) take(reinterpret_cast<const BFloat16*>(term.row));
    } else {
      gather_for(term.dtype, dtype_of<T>())(staged_.get(), term.row,
                                            {1, count, 0, term.step, false});
      take(staged_.get<const T>());
    }
  }
}

template <class T>
void Combiner::combine_as(T* out, std::span<const Term> terms, std::int64_t count) {
  if (combine_ == Combine::max) return fold<T, Combine::max>(out, terms, count);
  if (combine_ == Combine::min) return fold<T, Combine::min>(out, terms, count);
  if (combine_ == Combine::prod) {
    using Wide = std::conditional_t<std::is_same_v<T, float>, double, T>;
    fold<Wide, Combine::prod>(products_.get<Wide>(), terms, count);
    std::copy_n(products_.get<Wide>(), count, out);
    return;
  }
  mixer_.mix(reinterpret_cast<char*>(out), terms, count);
  const std::int64_t divisor = std::ssize(terms);
  for (std::int64_t i = 0; i < count; ++i) out[i] = mean_of(out[i], divisor);
}

void Combiner::combine(char* out, std::span<const Term> terms, std::int64_t count) {
  if (combine_ == Combine::sum || terms.size() <= 1) return mixer_.mix(out, terms, count);
  if (compute_ == DType::float32) return combine_as(reinterpret_cast<float*>(out), terms, count);
  if (compute_ == DType::float64) return combine_as(reinterpret_cast<double*>(out), terms, count);
  combine_as(reinterpret_cast<std::int64_t*>(out), terms, count);
}

}  // namespace eaves::cpu
