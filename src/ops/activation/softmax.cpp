#include "eaves/ops/activation.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Softmax {
  static constexpr bool kMayOverflow = false;

  EAVES_FN auto operator()(Row auto x) const {
    const auto [e, total] = keep(exp(x - peak(x)));
    return e * (1 / total);
  }

  // The Jacobian is symmetric.
  EAVES_FN auto backward(Row auto g, Row auto x) const { return tangent((*this)(dual(x, g))); }
};

struct SoftmaxBackward {
  static constexpr int kActivations = 2;
  static constexpr bool kMayOverflow = false;

  EAVES_FN auto operator()(Row auto g, Row auto y) const { return y * (g - sum(g * y)); }

  EAVES_FN auto backward(Row auto h, Row auto g, Row auto y) const {
    const auto hy = sum(h * y);
    return pack(y * (h - hy), h * (g - sum(g * y)) - g * hy);
  }
};

struct LogSoftmax {
  static constexpr bool kMayOverflow = false;

  EAVES_FN auto operator()(Row auto x) const {
    const auto shifted = x - peak(x);
    return shifted - log(sum(exp(shifted)));
  }

  EAVES_FN auto backward(Row auto g, Row auto x) const {
    const auto [e, total] = keep(exp(x - peak(x)));
    return g - e * (sum(g) / total);
  }
};

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) {
  return row(Softmax{}, dim, {x}, {.contiguous = true});
}
EAVES_OP(softmax);

Tensor softmax_backward(const Tensor& grad, const Tensor& y, std::int64_t dim) {
  require_shape(grad, y.shape(), "grad", "y's");
  return row(SoftmaxBackward{}, dim, {grad, y}, {.contiguous = true});
}
EAVES_OP(softmax_backward);

Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  return row(LogSoftmax{}, dim, {x}, {.contiguous = true});
}
EAVES_OP(log_softmax);

}  // namespace eaves
