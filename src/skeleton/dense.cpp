#include "skeleton/dense.h"

#include "core/layout.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"

namespace eaves {

Tensor dense_input(const Tensor& x, DType dtype, Device device) {
  const bool is_alike = x.dtype() == dtype && x.device() == device && !x.is_number();
  if (is_alike && x.is_contiguous()) return detach(x);
  const Aside aside;
  if (is_alike) return arranged(detach(x));
  Tensor copy = Tensor::empty(x.shape(), dtype, device);
  assign(copy, detach(x));
  return copy;
}

Tensor dense_output(Launch& launch, int index, const Dims& shape, DType dtype) {
  Tensor out = launch.exact_output(index, shape, contiguous_order(shape.size()), dtype);
  return out.is_contiguous() ? out : Tensor::empty(shape, dtype, launch.device());
}

Tensor dense_scratch(const Dims& shape, DType dtype, Device device) {
  const Aside aside;
  return Tensor::empty(shape, dtype, device);
}

}  // namespace eaves
