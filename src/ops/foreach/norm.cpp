#include "ops/reduction/norm.h"

#include "eaves/ops/foreach.h"
#include "ops/operator.h"

namespace eaves {

Tensor foreach_norm(const Tensors& tensors, double ord, std::optional<DType> dtype) {
  require(!tensors.empty(), "tensors", "at least one", "none");
  DType common = DType::boolean;
  for (const Tensor& x : tensors) {
    require_array(x, "tensors");
    require_floating(x, "tensors");
    common = promote(common, x.dtype());
  }
  common = dtype.value_or(common);
  if (!is_floating(common)) {
    fail(Error::Kind::type, "foreach_norm", "dtype", "a floating dtype", name(common));
  }
  std::vector<Piece> norms;
  for (const Tensor& x : tensors) {
    norms.push_back(
        {norm_over(x, ord, axes({}, x.rank()), false, common).view(1), std::ssize(norms)});
  }
  return assemble(norms, std::ssize(norms), contiguous_order(1));
}
EAVES_OP(foreach_norm);

}  // namespace eaves
