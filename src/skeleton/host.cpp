#include "skeleton/host.h"

#include "skeleton/copy.h"
#include "skeleton/launch.h"

namespace eaves {

std::vector<std::int64_t> read_integers(const Tensor& x, Site site) {
  const Aside aside;
  std::vector<std::int64_t> values(x.numel());
  copy_into(Tensor(values.data(), x.shape()), x, site);
  return values;
}

Tensor tensor_of(const std::vector<std::int64_t>& values, const Dims& shape, Device device,
                 Site site) {
  Tensor x = Tensor::empty(shape, DType::int64, device);
  if (const Aside aside; Launch::computes()) copy_into(x, Tensor(values.data(), shape), site);
  return x;
}

}  // namespace eaves
