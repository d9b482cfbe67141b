#include "ops/math/bitwise.h"

#include "eaves/ops/math.h"
#include "math/special.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Bitwise {
  static constexpr bool kIntegers = true;
  static constexpr bool kBitwise = true;
  static constexpr bool kDifferentiable = false;
  std::int64_t one;   // All ones if a bit is set where exactly one operand's is.
  std::int64_t both;  // The same, where both are.

  template <class V>
  EAVES_FN V operator()(V x, V y) const {
    if constexpr (math::Whole<V>) {
      return ((x.raw ^ y.raw) & one) | (x.raw & y.raw & both);
    } else {
      return math::kNan;  // Floating operands are refused.
    }
  }
};

}  // namespace

Tensor combine_bits(const Tensor& x, const Tensor& other, bool one, bool both, Site site) {
  require_dtype(x, !is_floating(x.dtype()), "x", "bool or an integer dtype", site);
  require_dtype(other, !is_floating(other.dtype()), "other", "bool or an integer dtype", site);
  return map(Bitwise{one ? -1 : 0, both ? -1 : 0}, {x, other}, {.compute = DType::int64}, site);
}

Tensor bitwise_and(const Tensor& x, const Tensor& other) {
  return combine_bits(x, other, false, true);
}
EAVES_OP(bitwise_and);

Tensor bitwise_or(const Tensor& x, const Tensor& other) {
  return combine_bits(x, other, true, true);
}
EAVES_OP(bitwise_or);

Tensor bitwise_xor(const Tensor& x, const Tensor& other) {
  return combine_bits(x, other, true, false);
}
EAVES_OP(bitwise_xor);

Tensor bitwise_not(const Tensor& x) {
  return combine_bits(x, x.dtype() == DType::boolean ? Tensor(true) : Tensor(-1), true, false);
}
EAVES_OP(bitwise_not);

}  // namespace eaves
