// How threads find their elements. One axis of a plan is cut into runs, each of which is one
// access where its operand allows. A position counts runs over all axes.
#pragma once

#include "platform/cuda/lane.h"
#include "platform/cuda/runtime.h"

namespace eaves::cuda {

/// Divides numbers from 0 to 2^63 - 1 with one multiplication (Granlund and Montgomery, 1994).
class Divider {
 public:
  Divider() = default;
  explicit Divider(std::int64_t divisor);

  EAVES_FN std::int64_t value() const { return value_; }

  /// Gives the remainder, and leaves the quotient in `n`.
  EAVES_DEVICE std::int64_t take(std::int64_t& n) const {
    const std::int64_t whole = n;
    n = static_cast<std::int64_t>((__umul64hi(whole, magic_) + whole) >> shift_);
    return whole - n * value_;
  }

  /// The same in a quarter of the instructions, if the divisor too is under 2^31.
  EAVES_DEVICE int take(int& n) const {
    const auto whole = static_cast<std::uint32_t>(n);
    const std::uint32_t quotient = (__umulhi(whole, short_magic_) + whole) >> shift_;
    n = static_cast<int>(quotient);
    return static_cast<int>(whole - quotient * static_cast<std::uint32_t>(value_));
  }

 private:
  std::int64_t value_;
  std::uint64_t magic_;
  std::uint32_t short_magic_;
  int shift_;
};

/// A byte's address on the device. An operand without data uses it for a value or a count.
using Address = std::int64_t;

inline Address address_of(const void* p) { return reinterpret_cast<Address>(p); }

template <class T>
EAVES_DEVICE T& memory_at(Address address) {
  return *static_cast<T*>(__cvta_global_to_generic(address));
}

/// The address `index` steps on.
EAVES_DEVICE Address moved(Address from, std::int64_t index, std::int64_t step) {
  return from + index * step;
}

/// For a step that fits in 32 bits too. nvcc by itself would still multiply in 64.
EAVES_DEVICE Address moved(Address from, int index, std::int64_t step) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(index), "r"(static_cast<int>(step)));
  return from;
#else
  return from + std::int64_t{index} * static_cast<int>(step);
#endif
}

constexpr bool fits_int(std::int64_t x) { return x == static_cast<int>(x); }

/// How a whole run is reached.
enum class Access : std::uint8_t {
  none,      ///< An output that is not wanted.
  constant,  ///< The address holds the bits of a value of the compute type.
  single,    ///< One value in memory.
  native,    ///< 16 aligned bytes: bfloat16 for coarse lanes, and float32 for fine ones.
  narrow,    ///< 8 aligned bytes of bfloat16 or float16, for fine lanes.
  flags,     ///< Aligned bools.
  other,
};

struct Format {
  std::int64_t step;  ///< From one element of a run to the next.
  DType dtype;
  Access access;
};

struct Port {
  Address data;
  Format format;
  std::int64_t stride[kMaxAxes];  ///< On the cut axis, from one run to the next.
};

/// An axis as runs of `width` elements. They are neighbours, or if `spaced`, as far apart as there
/// are runs: then a warp's accesses are coalesced even though they are one element each.
struct Cut {
  Cut() = default;
  Cut(std::int64_t length, int width, bool spaced);

  template <class Index>
  EAVES_DEVICE int count(Index run) const {
    const int counts[] = {most, fewest};  // Both are read, so that the choice is no branch.
    return run < static_cast<Index>(boundary) ? counts[0] : counts[1];
  }

  std::int64_t runs;
  std::int64_t pitch;    ///< Elements from one run to the next.
  std::int64_t spacing;  ///< Elements from one to the next within a run.
  std::int64_t boundary;
  int most;
  int fewest;
};

inline constexpr int kShortAxes = 4;

struct Space {
  int rank;
  int axis;  ///< The one that is cut.
  /// Whether positions and strides fit in 32 bits, at most kShortAxes are counted, and the cut axis
  /// is the first.
  bool is_short;
  Cut cut;
  std::int64_t positions;
  Divider size[kMaxAxes];
};

/// A plan's inputs and then its outputs, over a space.
struct Layout {
  Space space;
  Port ports[kMaxInputs + kMaxOutputs];
};

struct LayoutOptions {
  int width = 1;
  int axis = 0;
  /// The axes before this one keep their numbers, and positions do not count them.
  int first = 0;
  bool spaced = false;
};

/// For kernels that move elements bit for bit. Every access is `other`, or `none`.
Layout lay_out(const Plan& plan, const LayoutOptions& options);

/// The elements of a run of V: 16 bytes, or one for the types that are rare.
template <class V>
inline constexpr int kRun = std::is_same_v<V, Coarse> ? 8 : (kIsFloat<V> ? 4 : 1);

/// Chooses each operand's access, for numbers of `compute` whose runs have `native_width` elements.
Layout lay_out_numbers(const Plan& plan, DType compute, int native_width,
                       const LayoutOptions& options);

template <class V>
Layout lay_out_as(const Plan& plan, const LayoutOptions& options) {
  return lay_out_numbers(plan, dtype_of<typename V::Element>(), kRun<V>, options);
}

template <class V>
Layout lay_out_as(const Plan& plan) {
  return lay_out_as<V>(plan, {.width = kRun<V>});
}

/// A run that moves by multiples of `step` keeps its vectors only if it stays aligned.
template <class V>
void keep_aligned(Format& format, std::int64_t step) {
  if (format.access > Access::single && step % (kRun<V> * size_of(format.dtype)) != 0)
    format.access = Access::other;
}

/// Whether the operand that matters most has no vectors along axis 0, though it is its fastest.
bool prefers_spacing(const Plan& plan, int width);

/// Whether coarse lanes can read all inputs along `axis`, and write all outputs but the `ignored`.
bool suits_coarse(const Plan& plan, unsigned ignored = 0, int axis = 0);

/// An operand without data whose address counts: give it strides.
inline Operand counter() { return {nullptr, DType::uint8, false, {}}; }

/// Where each operand's run lies.
template <int N>
struct Place {
  Address at[N];
  int count;
};

/// As much of a Layout as one kernel needs.
template <int N>
struct Operands {
  Operands() = default;
  Operands(const Layout& layout) : space(layout.space) { std::copy_n(layout.ports, N, ports); }

  EAVES_DEVICE const Format& format(int i) const { return ports[i].format; }

  /// A position past the end gives the place of some other.
  template <int First = 0>
  EAVES_DEVICE Place<N> locate(std::int64_t position) const {
    Place<N> place;
    place.count = 1;
    EAVES_UNROLL
    for (int i = 0; i < N; ++i) place.at[i] = ports[i].data;
    const auto move = [&](int axis, auto index) {
      EAVES_UNROLL
      for (int i = 0; i < N; ++i) place.at[i] = moved(place.at[i], index, ports[i].stride[axis]);
    };
    if (space.is_short) {
      auto rest = static_cast<int>(position);
      EAVES_UNROLL
      for (int axis = First; axis < First + kShortAxes; ++axis) {
        const int index = axis + 1 == First + kShortAxes ? rest : space.size[axis].take(rest);
        if (axis == 0) place.count = space.cut.count(index);
        move(axis, index);
        if (axis + 1 == space.rank) break;
      }
      return place;
    }
    EAVES_ROLLED
    for (int axis = First; axis < space.rank; ++axis) {
      const std::int64_t index = space.size[axis].take(position);
      if (First == 0 && axis == space.axis) place.count = space.cut.count(index);
      move(axis, index);
    }
    return place;
  }

  Space space;
  Port ports[N];
};

/// Calls `f` with a number of the plan's compute type.
template <bool Integers, class F>
void visit_compute(const Plan& plan, bool coarse, F f) {
  if (plan.compute == DType::float32) return coarse ? f(Coarse()) : f(Fine());
  if (plan.compute == DType::float64) return f(Real());
  if constexpr (Integers) f(Integer());
}

}  // namespace eaves::cuda
