// The kernels that combine values at indices, and that make indices. See jobs.h for the terms.
#pragma once

#include "math/composite.h"
#include "math/single.h"
#include "platform/jobs.h"

namespace eaves {

/// What becomes of the values that arrive at one place.
enum class Combine : std::uint8_t { last, sum, mean, prod, max, min };

constexpr bool adds(Combine combine) { return combine == Combine::sum || combine == Combine::mean; }

/// Takes in one more value. A mean is a sum until it ends.
template <class T>
EAVES_FN T taken_in(Combine combine, T total, T value) {
  const math::Single<T> a = total;
  const math::Single<T> b = value;
  if (combine == Combine::max) return maximum(a, b).raw;
  if (combine == Combine::min) return minimum(a, b).raw;
  return (combine == Combine::prod ? a * b : a + b).raw;
}

/// The total that leaves the first value as it is.
template <class T>
EAVES_FN T identity_of(Combine combine) {
  if (combine == Combine::max || combine == Combine::min) {
    if constexpr (std::is_integral_v<T>) {
      return combine == Combine::max ? INT64_MIN : INT64_MAX;
    } else {
      return static_cast<T>(combine == Combine::max ? -math::kInfinity : math::kInfinity);
    }
  }
  return static_cast<T>(combine == Combine::prod ? 1.0 : -0.0);
}

/// Integers round down.
template <class T>
EAVES_FN T mean_of(T sum, std::int64_t count) {
  if constexpr (std::is_integral_v<T>) {
    return sum / count - (sum % count < 0 ? 1 : 0);
  } else {
    return sum / static_cast<T>(count);
  }
}

/// Lines of input 0 go to the positions that input 1 gives, in lines of `length`. Output 0 is input
/// 2, the base, combined in order with all that arrives, and rounded once. If the base is the
/// output, positions that receive nothing keep their values. The source's lines are not empty.
struct CombineKernel {
  Indexing indexing;
  std::int64_t length;
  Combine combine;
  bool with_base = true;  ///< Otherwise the base counts only where nothing arrives.
  double weight = 1;      ///< Of every source of a floating sum.
  /// For floating sums whose lines all share their indices: the source position that each index
  /// takes, if not its own, and its weight, in the compute type.
  const std::int64_t* rows = nullptr;
  const void* weights = nullptr;
  /// Indices out of range are skipped. The CPU then sets this, unless it is null.
  bool* failed = nullptr;
};

/// Output 0 = for each bag, the sum, mean or maximum of some rows of input 0; zeros for none. The
/// plan's axes are the columns and the bags.
struct BagKernel {
  Combine combine;
  const std::int64_t* bounds;  ///< Bag b has the members from bounds[b] to bounds[b + 1] - 1.
  std::int64_t members;
  const std::int64_t* rows;  ///< Of each member, all in range.
  const void* weights;       ///< Of each member, in the compute type; or null.
  std::int64_t skipped;      ///< A row that does not count, or -1.
  std::int64_t step;         ///< From one row to the next, in bytes.
  bool gives_rows;           ///< In place of each maximum, its first row as int64; -1 for none.
};

/// What a coordinate outside its axis means.
enum class Outside : std::uint8_t { error, from_end, wrap, clip };

/// A coordinate on an axis that is not empty. It stays outside if it is an error.
EAVES_FN std::int64_t brought_in(Outside outside, std::int64_t i, std::int64_t size) {
  if (outside == Outside::clip) return i < 0 ? 0 : (i < size ? i : size - 1);
  if (outside == Outside::wrap && (i < -size || i >= size)) i %= size;
  return outside != Outside::error && i < 0 ? i + size : i;
}

/// Output 0, which is contiguous int64, = the flat position of the inputs, as coordinates in
/// `shape`. The CPU sets `*failed` if one is an error.
struct RavelKernel {
  Dims shape;
  Outside outside;
  bool* failed;
};

}  // namespace eaves
