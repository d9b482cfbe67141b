// The hook by which derivatives follow a tensor through its views.
#pragma once

#include "eaves/tensor.h"

namespace eaves {

struct detail::TensorAccess {
  static std::uint64_t variable(const Tensor& x) { return x.variable_; }
  static Tensor with_variable(Tensor x, std::uint64_t variable) {
    x.variable_ = variable;
    return x;
  }
};

/// True while jvp() or vjp() follows `x`.
inline bool is_variable(const Tensor& x) { return detail::TensorAccess::variable(x) != 0; }

/// `x`, held constant.
inline Tensor detach(const Tensor& x) { return detail::TensorAccess::with_variable(x, 0); }

/// One call of a view method. For `narrow`, the arguments are the axis, the start and the length.
struct View {
  enum Kind { view, permute, expand, narrow };

  Kind kind;
  Dims arguments;
};

/// Tells the running transform that `result` is `view` of the variable `base`, and returns `result`
/// as a variable. The skeleton layer defines it.
Tensor follow_view(const Tensor& base, const View& view, const Tensor& result);

}  // namespace eaves
