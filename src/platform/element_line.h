#pragma once

#include "platform/elements.h"

namespace eaves {

/// The elements of an input of for_each_index along one axis, for a body that loops over them.
class ElementLine {
 public:
  /// The line through `index`, whose item for `axis` is ignored.
  EAVES_FN ElementLine(const Elements& x, const std::int64_t* index, int axis)
      : data_(x.operand->data), step_(x.operand->stride[axis]), dtype_(x.operand->dtype) {
    for (int i = 0; i < x.rank; ++i) data_ += i == axis ? 0 : index[i] * x.operand->stride[i];
  }

  template <class T>
  EAVES_FN T at(std::int64_t i) const {
    return math::visit_storage(dtype_, [&](auto value) {
      memcpy(&value, data_ + i * step_, sizeof value);
      return math::convert<T>(value);
    });
  }

 private:
  const char* data_;
  std::int64_t step_;
  DType dtype_;
};

}  // namespace eaves
