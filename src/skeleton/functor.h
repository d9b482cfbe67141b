// Helpers for skeletons that carry functors past their templates.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "eaves/tensor.h"
#include "math/pack.h"

namespace eaves {

using math::pack;

/// A functor's bytes, for derivative rules, which outlive the operator's call.
using FunctorCopy = std::vector<std::byte>;

struct FunctorRef {
  const void* data;
  std::size_t size;

  template <class F>
  explicit FunctorRef(const F& f) : data(&f), size(sizeof f) {
    static_assert(std::is_trivially_copyable_v<F>, "a functor holds plain values only");
  }
  explicit FunctorRef(const FunctorCopy& bytes) : data(bytes.data()), size(bytes.size()) {}

  FunctorCopy copy() const {
    const auto* bytes = static_cast<const std::byte*>(data);
    return {bytes, bytes + size};
  }
};

/// `x` with a tangent if the two indices are the same, and otherwise plain.
template <int I, int K, class V>
EAVES_FN auto dual_if(math::Index<I> /*unused*/, math::Index<K> /*unused*/, V x, V tangent) {
  if constexpr (I == K) {
    return dual(x, tangent);
  } else {
    return x;
  }
}

inline std::span<Tensor> as_results(Tensor& result) { return {&result, 1}; }

template <std::size_t N>
std::span<Tensor> as_results(std::array<Tensor, N>& results) {
  return results;
}

}  // namespace eaves
