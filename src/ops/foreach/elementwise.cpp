#include "eaves/ops/activation.h"
#include "eaves/ops/foreach.h"
#include "eaves/ops/math.h"
#include "ops/operator.h"
#include "skeleton/each_item.h"

namespace eaves {
namespace {

Tensors one_for_each(const Operands& values, std::size_t count, Site site = EAVES_CALLER) {
  if (values.empty()) return {Tensor(1)};
  if (values.size() > 1 || values[0].rank() == 0) return values;
  require_shape(values[0], static_cast<std::int64_t>(count), "values", "the number of tensors",
                site);
  Tensors items;
  for (std::size_t i = 0; i < count; ++i) items.push_back(values[0].narrow(0, i, 1).view({}));
  return items;
}

}  // namespace

#define EAVES_FOREACH_UNARY(name)                                                     \
  Tensors foreach_##name(const Tensors& tensors) {                                    \
    return for_each_item({{tensors, "tensors"}}, [](auto x) { return name(*x[0]); }); \
  }                                                                                   \
  EAVES_OP(foreach_##name)

#define EAVES_FOREACH_BINARY(name)                                         \
  Tensors foreach_##name(const Tensors& tensors, const Operands& others) { \
    return for_each_item({{tensors, "tensors"}, {others, "others"}},       \
                         [](auto x) { return name(*x[0], *x[1]); });       \
  }                                                                        \
  EAVES_OP(foreach_##name)

EAVES_FOREACH_UNARY(abs);
EAVES_FOREACH_UNARY(neg);
EAVES_FOREACH_UNARY(sign);
EAVES_FOREACH_UNARY(reciprocal);
EAVES_FOREACH_UNARY(sqrt);
EAVES_FOREACH_UNARY(exp);
EAVES_FOREACH_UNARY(expm1);
EAVES_FOREACH_UNARY(log);
EAVES_FOREACH_UNARY(log1p);
EAVES_FOREACH_UNARY(log2);
EAVES_FOREACH_UNARY(log10);
EAVES_FOREACH_UNARY(sin);
EAVES_FOREACH_UNARY(cos);
EAVES_FOREACH_UNARY(tan);
EAVES_FOREACH_UNARY(asin);
EAVES_FOREACH_UNARY(acos);
EAVES_FOREACH_UNARY(atan);
EAVES_FOREACH_UNARY(sinh);
EAVES_FOREACH_UNARY(cosh);
EAVES_FOREACH_UNARY(tanh);
EAVES_FOREACH_UNARY(erf);
EAVES_FOREACH_UNARY(erfc);
EAVES_FOREACH_UNARY(sigmoid);
EAVES_FOREACH_UNARY(round);
EAVES_FOREACH_UNARY(floor);
EAVES_FOREACH_UNARY(ceil);
EAVES_FOREACH_UNARY(trunc);
EAVES_FOREACH_UNARY(frac);
EAVES_FOREACH_BINARY(mul);
EAVES_FOREACH_BINARY(div);
EAVES_FOREACH_BINARY(maximum);
EAVES_FOREACH_BINARY(minimum);

Tensors foreach_add(const Tensors& tensors, const Operands& others,
                    const ForeachAddOptions& options) {
  const AddOptions scaled = {options.alpha};
  return for_each_item({{tensors, "tensors"}, {others, "others"}},
                       [&](auto x) { return add(*x[0], *x[1], scaled); });
}
EAVES_OP(foreach_add);

Tensors foreach_sub(const Tensors& tensors, const Operands& others,
                    const ForeachAddOptions& options) {
  const AddOptions scaled = {options.alpha};
  return for_each_item({{tensors, "tensors"}, {others, "others"}},
                       [&](auto x) { return sub(*x[0], *x[1], scaled); });
}
EAVES_OP(foreach_sub);

Tensors foreach_pow(const Operands& tensors, const Operands& exponents) {
  return for_each_item({{tensors, "tensors"}, {exponents, "exponents"}},
                       [](auto x) { return pow(*x[0], *x[1]); });
}
EAVES_OP(foreach_pow);

Tensors foreach_lerp(const Tensors& tensors, const Tensors& ends, const Operands& weights) {
  return for_each_item({{tensors, "tensors"}, {ends, "ends"}, {weights, "weights"}},
                       [](auto x) { return lerp(*x[0], *x[1], *x[2]); });
}
EAVES_OP(foreach_lerp);

Tensors foreach_addcmul(const Tensors& tensors, const Tensors& tensors1, const Tensors& tensors2,
                        const Operands& values) {
  const Tensors factors = one_for_each(values, tensors.size());
  return for_each_item(
      {{tensors, "tensors"}, {tensors1, "tensors1"}, {tensors2, "tensors2"}, {factors, "values"}},
      [](auto x) { return addcmul(*x[0], *x[1], *x[2], {*x[3]}); });
}
EAVES_OP(foreach_addcmul);

Tensors foreach_addcdiv(const Tensors& tensors, const Tensors& tensors1, const Tensors& tensors2,
                        const Operands& values) {
  const Tensors factors = one_for_each(values, tensors.size());
  return for_each_item(
      {{tensors, "tensors"}, {tensors1, "tensors1"}, {tensors2, "tensors2"}, {factors, "values"}},
      [](auto x) { return addcdiv(*x[0], *x[1], *x[2], {*x[3]}); });
}
EAVES_OP(foreach_addcdiv);

}  // namespace eaves
