// Ways to call any operator, or any function made of operators. Each may call the function
// twice, first in shape-only mode, so it must not read data or have effects of its own.
#pragma once

#include <functional>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

using Function = std::function<Tensors(const Tensors&)>;

/// Writes the result of `f` to `out`: `into(x, [&] { return add(x, y); })` adds in place.
/// `out` has the result's shape and a dtype of the same or a higher kind (bool, integer,
/// floating). It may be one of the inputs, but must not overlap one in any other way.
void into(const Tensor& out, const std::function<Tensor()>& f);
void into(const Tensors& outs, const std::function<Tensors()>& f);

struct Jvp {
  Tensors values;
  Tensors tangents;  ///< Undefined for integer results.
};

struct JvpOptions {
  /// False leaves `values` empty and saves writing them.
  bool values = true;
};

/// `f(inputs)` and its derivative along `tangents`, in one pass. An undefined tangent holds its
/// input constant.
Jvp jvp(const Function& f, const Tensors& inputs, const Tensors& tangents,
        const JvpOptions& options = {});

/// The gradients of `inputs`, given `grads`, one for each result of `f(inputs)`; an undefined one
/// stands for zero. Each gradient has its input's shape and dtype. It may be a view of a grad, and
/// is undefined for an integer input. What `f` captures is constant and costs nothing.
Tensors vjp(const Function& f, const Tensors& inputs, const Tensors& grads);

}  // namespace eaves
#pragma GCC visibility pop
