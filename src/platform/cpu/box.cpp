#include "platform/cpu/box.h"

#include <algorithm>

#include "platform/cpu/shuffles.h"

namespace eaves::cpu {
namespace {

using Axis = Box::Axis;

// `down` is contiguous in the target and `along` in the source. False if the box is too small.
template <class T, int Bytes>
bool transpose(const Box& box, Forecast& forecast) {
  constexpr int kSize = sizeof(T);
  constexpr int kWidth = Bytes / kSize;
  constexpr int kRows = 16 / kSize;
  const Axis down = box.axes[0];
  const Axis along = box.axes[1];
  if (down.size == 2 && along.to == 2 * kSize && along.size >= kWidth) {
    box.for_each(2, [=, &forecast](char* to, const char* from) {
      forecast.step(2 * kSize * along.size / 64);
      cover<kWidth>(0, along.size, [=](std::int64_t i) EAVES_INLINE {
        zip<T, Bytes>(to + 2 * i * kSize, from + i * kSize, from + down.from + i * kSize);
      });
    });
  } else if (along.size == 2 && down.from == 2 * kSize && down.size >= kWidth) {
    box.for_each(2, [=, &forecast](char* to, const char* from) {
      forecast.step(2 * kSize * down.size / 64);
      cover<kWidth>(0, down.size, [=](std::int64_t i) EAVES_INLINE {
        unzip<T, Bytes>(to + i * kSize, to + along.to + i * kSize, from + 2 * i * kSize);
      });
    });
  } else if (down.size >= kRows && along.size >= kWidth) {
    box.for_each(2, [=, &forecast](char* to, const char* from) {
      cover<kWidth>(0, along.size, [=, &forecast](std::int64_t j) EAVES_INLINE {
        cover<kRows>(0, down.size, [=, &forecast](std::int64_t i) EAVES_INLINE {
          forecast.step(kRows * Bytes / 128);
          transpose_rows<T, Bytes>(to + j * along.to + i * kSize, along.to,
                                   from + i * down.from + j * kSize, down.from);
        });
      });
    });
  } else {
    if constexpr (Bytes > 16) return transpose<T, 16>(box, forecast);
    return false;
  }
  return true;
}

// With a constant step in the source, the compiler makes shuffles of it.
template <class T, int Step>
void move_stepped(const Box& box, Forecast& forecast) {
  constexpr std::int64_t kSize = sizeof(T);
  constexpr std::int64_t kRun = 512 / kSize;
  const std::int64_t count = box.axes[0].size;
  box.for_each(1, [count, &forecast](char* __restrict to, const char* __restrict from) {
    for (std::int64_t first = 0; first < count; first += kRun) {
      const std::int64_t end = std::min(count, first + kRun);
      forecast.step((end - first) * kSize * std::abs(Step) / 128);
      for (std::int64_t i = first; i < end; ++i)
        std::memcpy(to + i * kSize, from + i * Step * kSize, kSize);
    }
  });
}

template <class T>
void move_elements(Box& box, Forecast& forecast) {
  constexpr std::int64_t kSize = sizeof(T);
  Axis* const end = box.axes + box.rank;
  Axis* along = std::find_if(box.axes + 1, end, [](const Axis& a) { return a.from == kSize; });
  if (box.axes[0].to == kSize && along != end) {
    std::rotate(box.axes + 1, along, along + 1);
    if (transpose<T, kVectorBytes>(box, forecast)) return;
  }
  if (box.rank > 1 && box.axes[0].size < 8 && box.axes[1].size > box.axes[0].size) {
    std::swap(box.axes[0], box.axes[1]);
  }
  const Axis inner = box.axes[0];
  if (inner.to == kSize && inner.size >= 16) {
    if (inner.from == -kSize) return move_stepped<T, -1>(box, forecast);
    if (inner.from == 2 * kSize) return move_stepped<T, 2>(box, forecast);
  }
  box.for_each(1, [&inner](char* to, const char* from) {
    const Axis own = inner;  // A local copy, which the stores cannot alias.
    if (own.from == 0 && own.to == kSize) {
      T value;
      std::memcpy(&value, from, kSize);
      for (std::int64_t i = 0; i < own.size; ++i) std::memcpy(to + i * kSize, &value, kSize);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < own.size; ++i)
        std::memcpy(to + i * own.to, from + i * own.from, kSize);
    }
  });
}

// Axis 0 is a run of `bytes`.
void move_runs(const Box& box, std::int64_t bytes, Forecast& forecast) {
  const Axis rows = box.rank > 1 ? box.axes[1] : Axis{1, 0, 0};
  const std::int64_t group = bytes < 512 ? 512 / bytes : 1;
  box.for_each(2, [=, &forecast](char* to, const char* from) {
    for (std::int64_t i = 0; i < rows.size;) {
      const std::int64_t end = std::min(rows.size, i + group);
      forecast.step(((end - i) * bytes + 63) / 128);
      for (; i < end; ++i) copy_bytes(to + i * rows.to, from + i * rows.from, bytes);
    }
  });
}

}  // namespace

void move_box(Box box, std::int64_t size, Forecast* given) {
  Forecast none;
  Forecast& forecast = given != nullptr ? *given : none;
  if (box.rank == 0) return copy_bytes(box.to, box.from, size);
  if (box.axes[0].to == size && box.axes[0].from == size) {
    size *= box.axes[0].size;
    if (size >= kLongRun && given == nullptr)
      return box.for_each(1, [=](char* to, const char* from) { std::memcpy(to, from, size); });
    if (box.rank == 1 || (size != 2 && size != 4 && size != 8)) {
      return move_runs(box, size, forecast);
    }
    // So short a run is one larger element.
    std::copy(box.axes + 1, box.axes + box.rank, box.axes);
    --box.rank;
  }
  visit_size(size, [&]<class T>(T) { move_elements<T>(box, forecast); });
}

}  // namespace eaves::cpu
