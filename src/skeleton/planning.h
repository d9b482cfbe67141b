// Turns tensors into a Plan.
#pragma once

#include "skeleton/launch.h"

namespace eaves {

/// Fills in the operands, which all broadcast to `shape`, and the axes, given innermost first in
/// the plan's three groups. Axes of size 1 are dropped and neighbours within a group merged, but
/// with `rows` the inner and the folded group keep an axis each.
void lay_out(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
             const Dims& inner, const Dims& folded, const Dims& outer, bool rows = false);

/// The same for a fold over `folded`, with all axes in `order`. An indexed fold takes the folded
/// axes in logical order instead.
void lay_out_fold(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
                  const Dims& order, Axes folded);

/// For work on lines along `axis`, which becomes the plan's axis 0. The others follow in `order`,
/// so that neighbours on axis 1 lie closest; there are at least three axes. Operands may differ in
/// their size along `axis`, and the plan takes `shape`'s.
void lay_out_lines(Plan& plan, const Dims& shape, Inputs inputs, std::span<const Tensor> outputs,
                   const Dims& order, int axis);

/// For work on the last `own` axes of each operand, which become the plan's first, the last first.
/// The caller sets their sizes. The other axes broadcast to `batch`, and follow from axis `first`
/// on.
void lay_out_batch(Plan& plan, const Dims& batch, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs, int own, int first);

/// `x`'s shape without its last `own` axes.
Dims batch_shape(const Tensor& x, int own);

/// `x` with its own strides, in logical order.
Operand operand_of(const Tensor& x);

}  // namespace eaves
