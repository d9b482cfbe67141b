#include "skeleton/tiled.h"

#include <algorithm>

namespace eaves {

tiles::Array array_of(const Tensor& x, tiles::Packing packing) {
  if (!x.defined()) return {};
  tiles::Array array = {static_cast<char*>(x.data()), x.dtype(), packing};
  for (int i = 0; i < x.rank(); ++i)
    array.stride[x.rank() - 1 - i] = x.shape()[i] == 1 ? 0 : x.strides()[i] * size_of(x.dtype());
  return array;
}

tiles::Batch batch_of(const Dims& shape) {
  tiles::Batch batch = {shape.size()};
  std::reverse_copy(shape.begin(), shape.end(), batch.size);
  return batch;
}

}  // namespace eaves
