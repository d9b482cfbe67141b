// What aclTensor, aclScalar and the arrays hold.
#pragma once

#include <vector>

#include "aclnn/handles.h"

namespace eaves::acl {

struct TensorDescriptor {
  static constexpr const char* kWhat = "an aclTensor";

  /// For int4, the bytes that hold it, as uint8.
  Tensor tensor;
  /// For int4, the axis along which those hold two elements each. Otherwise -1.
  int packed_axis;
};

struct ScalarDescriptor {
  static constexpr const char* kWhat = "an aclScalar";
  Tensor number;
};

template <class T>
struct Array {
  static constexpr const char* kWhat = "an array or list of the declared type";
  std::vector<T> items;
};

DType to_dtype(aclDataType dtype, std::string_view argument);

}  // namespace eaves::acl
