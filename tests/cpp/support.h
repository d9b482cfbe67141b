#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "eaves/eaves.h"

namespace eaves::testing {

using Values = std::vector<double>;

/// Elements in logical order, read without the skeletons.
inline Values values(const Tensor& given) {
  const Tensor x = given.dtype() == DType::float64 ? given : cast(given, DType::float64);
  Values out;
  for (std::int64_t flat = 0; flat < x.numel(); ++flat) {
    std::int64_t offset = 0;
    std::int64_t rest = flat;
    for (int i = x.rank() - 1; i >= 0; rest /= x.shape()[i--])
      offset += rest % x.shape()[i] * x.strides()[i];
    out.push_back(x.data<double>()[offset]);
  }
  return out;
}

inline Tensor make(const Values& items, const Dims& shape, DType dtype = DType::float32) {
  return cast(Tensor(items.data(), shape), dtype);
}

/// The message of the Error that `f` throws.
template <class F>
std::string error_of(F f) {
  try {
    f();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace eaves::testing
