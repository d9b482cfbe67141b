#pragma once

#include "math/convert.h"
#include "platform/plan.h"

namespace eaves {

/// An input of for_each_index: any element, by its own index.
struct Elements {
  const Operand* operand;
  int rank;

  template <class T>
  EAVES_FN T at(const std::int64_t* index) const {
    const char* p = operand->data;
    for (int i = 0; i < rank; ++i) p += index[i] * operand->stride[i];
    return math::visit_storage(operand->dtype, [&](auto value) {
      memcpy(&value, p, sizeof value);
      return math::convert<T>(value);
    });
  }
};

/// Computes and stores element `flat` of an IndexKernel's output.
template <class F, int N>
EAVES_FN void compute_element(const Plan& plan, const F& f, std::int64_t flat) {
  std::int64_t index[kMaxAxes] = {};
  char* target = plan.out[0].data;
  for (int i = plan.rank - 1; i >= 0; --i) {
    index[i] = flat % plan.shape[i];
    flat /= plan.shape[i];
    target += index[i] * plan.out[0].stride[i];
  }
  Elements inputs[N];
  for (int k = 0; k < N; ++k) inputs[k] = {&plan.in[k], plan.rank};
  const auto result = f(index, inputs);
  math::visit_storage(plan.out[0].dtype, [&](auto value) {
    value = math::convert<decltype(value)>(result);
    memcpy(target, &value, sizeof value);
  });
}

}  // namespace eaves
