// Everything that a file in ops/ needs. A definition there reads
//
//   /// aclnn_abs.h: The absolute value.
//   void Abs(In x, Out y) { put(y, [&] { return abs(x); }); }
//
// and is the only source of aclnnAbs's two C functions, their header and their comment. Its
// parameters have the types of call.h. While it only `checks()`, it must not read any tensor.
#pragma once

#include <cmath>

#include "aclnn/call.h"
#include "core/layout.h"
#include "core/promotion.h"
#include "eaves/eaves.h"

namespace eaves::acl {

using std::int64_t;
using std::int8_t;

/// True in the first phase.
inline bool checks() { return context().shape_only; }

/// Writes the result of `f` to `y`, unless that was left out. Their shapes may differ by axes of
/// size 1, and `y` may have any dtype of the result's kind or a higher one.
void put(Out y, const std::function<Tensor()>& f);

/// The same for several results.
void put(std::initializer_list<const Argument*> outs, const std::function<Tensors()>& f);

/// Writes the gradient of `f` at `x`, which broadcasts and promotes with `dy`.
void put_gradient(Out dx, const Tensor& dy, const Tensor& x,
                  const std::function<Tensor(const Tensor&)>& f);

/// For outputs that hold positions: int32 or int64.
DType index_dtype(Out places);

/// `x` in float32 or wider, for a result of several steps that is rounded once.
Tensor wide(const Tensor& x);

/// `x` in `y`'s dtype if that is a wider floating one, for an operator that rounds to `x`'s.
Tensor as_wide_as(const Tensor& x, const Tensor& y);

/// A view if possible, and otherwise a copy.
Tensor reshaped(const Tensor& x, const Dims& shape);

/// `count` slices along `along`, `step` apart, from `first` on.
Tensor sliced(const Tensor& x, int along, int64_t first, int64_t count, int64_t step);

/// `x`'s shape, dtype and device, without data.
inline Tensor like(const Tensor& x) { return {nullptr, x.dtype(), x.shape(), x.device()}; }

/// 0, 1, 2 and so on, in int64.
Tensor iota(int64_t count, Device where);

void expect_rank(In x, int least, int most);

}  // namespace eaves::acl
