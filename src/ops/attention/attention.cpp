#include "eaves/ops/attention.h"

#include "ops/norm/weights.h"
#include "skeleton/linear_attention.h"
#include "skeleton/rotate.h"

namespace eaves {
namespace {

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, double eps,
              Site site = EAVES_CALLER) {
  require_floating(q, "q", site);
  require_floating(k, "k", site);
  require_floating(v, "v", site);
  require(q.rank() >= 2, "q", "a channel axis and a token axis", q.shape(), site);
  require_shape(k, with_item(q.shape(), q.rank() - 1, k.size(-1)), "k", "q's, but for the tokens",
                site);
  require_shape(v, with_item(k.shape(), k.rank() - 2, v.rank() < 2 ? 1 : v.size(-2)), "v",
                "k's, but for the channels", site);
  require_eps(eps, site);
  return attend_linearly(q, k, v, eps, site);
}

}  // namespace

Tensor linear_attention(const Tensor& q, const Tensor& k, const Tensor& v, double eps) {
  return attend(q, k, v, eps);
}
EAVES_OP(linear_attention);

Tensor quadratic_attention(const Tensor& q, const Tensor& k, const Tensor& v, double eps) {
  return attend(q, k, v, eps);
}
EAVES_OP(quadratic_attention);

Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved) {
  require_floating(x, "x");
  require_floating(cos, "cos");
  require_floating(sin, "sin");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const std::int64_t width = cos.size(-1);
  require(width % 2 == 0 && width <= x.size(-1), "cos", "an even width of at most x's",
          cos.shape());
  require_broadcasts(cos, with_item(x.shape(), x.rank() - 1, width), "cos");
  require_shape(sin, cos.shape(), "sin", "cos's");
  return rotate(x, cos, sin, interleaved);
}
EAVES_OP(rope);

}  // namespace eaves
