// Moves a box of elements that is, or soon will be, in the cache.
#pragma once

#include "platform/cpu/forecast.h"
#include "platform/plan.h"

namespace eaves::cpu {

/// From so many bytes on the C library's copy is fastest: it need not read the lines it replaces.
inline constexpr std::int64_t kLongRun = 2048;

struct Box {
  struct Axis {
    std::int64_t size;
    std::int64_t to;  ///< Steps, in bytes.
    std::int64_t from;
  };

  char* to;
  const char* from;
  int rank = 0;
  Axis axes[kMaxAxes];  ///< Innermost in the target first.

  /// Adds an outer axis. It is dropped if it has size 1, and joins the last if it can.
  void add(Axis axis) {
    if (axis.size == 1) return;
    if (rank > 0) {
      Axis& last = axes[rank - 1];
      if (axis.to == last.to * last.size && axis.from == last.from * last.size) {
        last.size *= axis.size;
        return;
      }
    }
    axes[rank++] = axis;
  }

  /// Calls f(to, from) at each position of the axes from `first` on.
  template <class F>
  void for_each(int first, F f) const {
    if (first >= rank) return f(to, from);
    std::int64_t index[kMaxAxes] = {};
    const Axis inner = axes[first];
    char* target = to;
    const char* source = from;
    for (int a = first; a < rank;) {
      for (std::int64_t i = 0; i < inner.size; ++i)
        f(target + i * inner.to, source + i * inner.from);
      for (a = first + 1; a < rank && ++index[a] == axes[a].size; index[a++] = 0) {
        target -= (axes[a].size - 1) * axes[a].to;
        source -= (axes[a].size - 1) * axes[a].from;
      }
      if (a < rank) target += axes[a].to, source += axes[a].from;
    }
  }
};

/// For elements of `size` bytes. It asks a `forecast` for about half as many lines as it moves,
/// which leaves the rest for whatever writes them out.
void move_box(Box box, std::int64_t size, Forecast* forecast = nullptr);

}  // namespace eaves::cpu
