// Work that is irregular on every platform is written once, as a body that takes a task's number.
// The bodies are in tasks/, and each platform registers all of tasks/all.h.
#pragma once

#include "math/convert.h"
#include "platform/plan.h"

namespace eaves {

/// Calls `body` for each number below `count`, in any order. The plan has no axes.
template <class Body>
struct TaskKernel {
  Body body;
  std::int64_t count;
  std::int64_t cost;  ///< Of a task, in elements of a map.
};

/// A matrix of any dtype and strides, which are in bytes.
struct Table {
  char* data;
  DType dtype;
  std::int64_t row_step;
  std::int64_t step;

  template <class T>
  EAVES_FN T at(std::int64_t row, std::int64_t column) const {
    const char* p = data + row * row_step + column * step;
    return math::visit_storage(dtype, [&](auto value) {
      return math::convert<T>(*reinterpret_cast<const decltype(value)*>(p));
    });
  }

  template <class T>
  EAVES_FN void put(std::int64_t row, std::int64_t column, T x) const {
    char* p = data + row * row_step + column * step;
    math::visit_storage(dtype, [&](auto value) {
      *reinterpret_cast<decltype(value)*>(p) = math::convert<decltype(value)>(x);
    });
  }
};

/// Matrices along N outer axes.
template <int N>
struct Stack {
  Table first;
  std::int64_t steps[N];

  template <class... Index>
  EAVES_FN Table operator()(Index... index) const {
    static_assert(sizeof...(index) == N);
    Table table = first;
    int axis = 0;
    ((table.data += index * steps[axis++]), ...);
    return table;
  }
};

/// Cuts `length` elements into tasks of `span`.
struct Spans {
  std::int64_t length;
  std::int64_t span;

  EAVES_FN std::int64_t count() const { return ceil_div(length, span); }
  EAVES_FN std::int64_t begin(std::int64_t task) const { return task * span; }
  EAVES_FN std::int64_t end(std::int64_t task) const {
    return length - task * span < span ? length : (task + 1) * span;
  }
};

/// Removes the last digit of `number`, in that `base`, and gives it.
EAVES_FN std::int64_t take_digit(std::int64_t& number, std::int64_t base) {
  const std::int64_t digit = number % base;
  number /= base;
  return digit;
}

/// How many of `count` rising integers are less than `bound`.
EAVES_FN std::int64_t count_below(const std::int64_t* rising, std::int64_t count,
                                  std::int64_t bound) {
  if (count == 0) return 0;
  std::int64_t low = 0;
  for (; count > 1; count -= count / 2) low += rising[low + count / 2 - 1] < bound ? count / 2 : 0;
  return low + (rising[low] < bound ? 1 : 0);
}

}  // namespace eaves
