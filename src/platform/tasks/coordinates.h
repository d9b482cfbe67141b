// Arithmetic on the indices of sparse and jagged tensors.
#pragma once

#include "platform/task.h"

namespace eaves::tasks {

/// Contiguous [rank, entries] coordinates, and each entry's position in `shape`.
struct Coordinates {
  Spans entries;
  int rank;
  std::int64_t shape[kMaxRank];
  std::int64_t* coordinates;
  std::int64_t* positions;
};

struct Ravel : Coordinates {
  EAVES_FN void operator()(std::int64_t task) const {
    const std::int64_t begin = entries.begin(task);
    const std::int64_t end = entries.end(task);
    for (std::int64_t i = begin; i < end; ++i) positions[i] = 0;
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t* own = coordinates + axis * entries.length;
      const std::int64_t size = shape[axis];
      for (std::int64_t i = begin; i < end; ++i) positions[i] = positions[i] * size + own[i];
    }
  }
};

struct Unravel : Coordinates {
  EAVES_FN void operator()(std::int64_t task) const {
    for (std::int64_t i = entries.begin(task), end = entries.end(task); i < end; ++i) {
      std::int64_t rest = positions[i];
      for (int axis = rank - 1; axis > 0; --axis) {
        const std::int64_t quotient = rest / shape[axis];
        coordinates[axis * entries.length + i] = rest - quotient * shape[axis];
        rest = quotient;
      }
      coordinates[i] = rest;
    }
  }
};

/// Joins ranges of integers. Range s fills the result up to `ends[s]`, and stops before `stops[s]`.
struct Ramps {
  Spans elements;
  std::int64_t ranges;
  const std::int64_t* ends;
  const std::int64_t* stops;
  void* result;
  bool is_int32;  ///< Or else int64.

  EAVES_FN void operator()(std::int64_t task) const {
    is_int32 ? fill(task, static_cast<std::int32_t*>(result))
             : fill(task, static_cast<std::int64_t*>(result));
  }

  template <class T>
  EAVES_FN void fill(std::int64_t task, T* to) const {
    std::int64_t i = elements.begin(task);
    const std::int64_t end = elements.end(task);
    for (std::int64_t s = count_below(ends, ranges, i + 1); s < ranges && i < end; ++s) {
      const std::int64_t shift = stops[s] - ends[s];
      for (const std::int64_t last = ends[s] < end ? ends[s] : end; i < last; ++i)
        to[i] = static_cast<T>(i + shift);
    }
  }
};

}  // namespace eaves::tasks
