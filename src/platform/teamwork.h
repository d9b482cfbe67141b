// Jobs that are written once for every platform, as scalar code for a team: a block of threads on a
// GPU, and a single thread on the CPU. Such a job has
//
//   Teamwork work;
//   EAVES_FN void operator()(std::int64_t task, auto& team) const;
//
// and a line in cpu/teamwork.cpp and cuda/teamwork.cu. A team has
//
//   member(), size()   with which to share out a loop
//   scratch            doubles of its own, with no particular values
//   wait()             after which all see what each has written
//   sum(x), highest(x) over its members
//
// All members make the same calls of the last three.
#pragma once

#include "math/convert.h"
#include "platform/plan.h"

namespace eaves {

struct Teamwork {
  std::int64_t tasks;
  std::int64_t cost;  ///< Of all tasks, in elements of a map.
  std::int64_t scratch;
};

/// The element at these leading indices, in logical order.
EAVES_FN char* address_in(const Operand& x, std::int64_t i, std::int64_t j = 0,
                          std::int64_t k = 0) {
  return x.data + i * x.stride[0] + j * x.stride[1] + k * x.stride[2];
}

EAVES_FN double read_real(const char* from, DType dtype) {
  const auto read = [&](auto value) EAVES_INLINE {
    memcpy(&value, from, sizeof value);
    return math::convert<double>(value);
  };
  if (dtype == DType::float32) return read(float{});
  if (dtype == DType::bfloat16) return read(math::BFloat16{});
  return dtype == DType::float16 ? read(math::Float16{}) : read(double{});
}

EAVES_FN void write_real(char* to, DType dtype, double x) {
  const auto write = [&](auto value) EAVES_INLINE {
    value = math::convert<decltype(value)>(x);
    memcpy(to, &value, sizeof value);
  };
  if (dtype == DType::float32) return write(float{});
  if (dtype == DType::bfloat16) return write(math::BFloat16{});
  dtype == DType::float16 ? write(math::Float16{}) : write(double{});
}

}  // namespace eaves
