#include <algorithm>

#include "aclnn/function.h"

namespace eaves::acl {
namespace {

void reflect(In x, Sizes pads, int count, Out y) {
  expect(pads.size() == count, "pads", text(count) + " widths", pads);
  put(y, [&] { return pad(x, pads, "reflect"); });
}

}  // namespace

/// aclnn_copy.h: Writes src, broadcast and converted, to dst.
void InplaceCopy(Out dst, In src) {
  Dims shape = src.shape();
  while (shape.size() > dst.rank() && shape[0] == 1) shape = reduced_shape(shape, 1, false);
  copy(dst, src.view(shape));
}

/// aclnn_cast.h: x in the dtype to, which y has.
void Cast(In x, DType to, Out y) {
  require_dtype(y, y.dtype() == to, "y", name(to), kCaller);
  put(y, [&] { return cast(x, to); });
}

/// aclnn_permute.h: A copy whose axis i is x's axis order[i].
void Permute(In x, Sizes order, Out y) {
  put(y, [&] { return permute(x, order); });
}

/// aclnn_slice.h: A copy of every step-th slice along axis, from begin up to end. These count from
/// the end if they are negative, and are limited to the axis.
void Slice(In x, int64_t axis, int64_t begin, int64_t end, int64_t step, Out y) {
  expect_rank(x, 1, kMaxRank);
  expect(step > 0, "step", "a positive integer", step);
  const int along = eaves::axis(axis, x.rank(), kCaller, "axis");
  const int64_t size = x.size(along);
  const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size); };
  const int64_t length = place(end) - place(begin);
  put(y, [&] {
    return sliced(x, along, place(begin), length > 0 ? (length - 1) / step + 1 : 0, step);
  });
}

/// aclnn_cat.h: The parts one after another along axis.
void Cat(List parts, int64_t axis, Out y) {
  put(y, [&] { return cat(parts, axis); });
}

/// aclnn_stack.h: The parts along a new axis.
void Stack(List parts, int64_t axis, Out y) {
  put(y, [&] { return stack(parts, axis); });
}

/// aclnn_roll.h: x moved cyclically along axes; without axes, as if it were flat.
void Roll(In x, Sizes shifts, MaybeSizes axes, Out y) {
  put(y, [&] { return roll(x, shifts, axes); });
}

/// aclnn_repeat.h: All of x, counts[i] times along each axis.
void Repeat(In x, Sizes counts, Out y) {
  put(y, [&] { return repeat(x, counts); });
}

/// aclnn_repeat_interleave.h: Each element i of x, counts[i] times in a row, or with one count,
/// that often. total is the length of y.
void RepeatInterleave(In x, In counts, int64_t total, Out y) {
  const Tensor repeats = checks() ? like(counts) : Tensor(counts);
  put(y, [&] { return repeat_interleave(x, repeats, {}, {total}); });
}

/// aclnn_repeat_interleave.h: Each element of x, count times in a row. total is the length of y.
void RepeatInterleaveInt(In x, int64_t count, int64_t total, Out y) {
  put(y, [&] { return repeat_interleave(x, count, {}, {total}); });
}

/// aclnn_repeat_interleave.h: Each slice along axis, count times in a row, which makes total.
void RepeatInterleaveIntWithDim(In x, int64_t count, int64_t axis, int64_t total, Out y) {
  put(y, [&] { return repeat_interleave(x, count, axis, {total}); });
}

/// aclnn_repeat_interleave.h: Each i, counts[i] times in a row. total is the length of y.
void RepeatInterleaveTensor(In counts, int64_t total, Out y) {
  expect_rank(counts, 1, 1);
  RepeatInterleave({iota(counts.numel(), counts.device()), "x"}, counts, total, y);
}

/// aclnn_constant_pad_nd.h: x with borders of value. pads has the widths before and after each
/// axis, from the last one back, for at most six axes.
void ConstantPadNd(In x, Ints pads, Scalar value, Out y) {
  std::span<const int64_t> widths = pads;
  while (widths.size() > kMaxRank && widths.back() == 0 && widths.end()[-2] == 0) {
    widths = widths.first(widths.size() - 2);
  }
  expect_supported(widths.size() <= kMaxRank, "pads", "borders on the last six axes");
  put(y, [&] { return pad(x, Dims(widths), "constant", value); });
}

/// aclnn_reflection_pad1d.h: Mirrors the last axis about its ends. pads is left, right.
void ReflectionPad1d(In x, Sizes pads, Out y) { reflect(x, pads, 2, y); }

/// aclnn_reflection_pad2d.h: Mirrors the last two axes. pads is left, right, top, bottom.
void ReflectionPad2d(In x, Sizes pads, Out y) { reflect(x, pads, 4, y); }

}  // namespace eaves::acl
