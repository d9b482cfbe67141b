#include "ops/reduction/norm.h"

#include "eaves/ops/foreach.h"
#include "ops/operator.h"
#include "skeleton/algebra_kernels.h"

namespace eaves {
namespace {

constexpr Site kSite = "foreach_norm";

Tensor one_by_one(const Tensors& tensors, double ord, DType dtype) {
  std::vector<Piece> norms;
  for (const Tensor& x : tensors) {
    norms.push_back(
        {norm_over(x, ord, axes({}, x.rank()), false, dtype, kSite).view(1), std::ssize(norms)});
  }
  return assemble(norms, std::ssize(norms), contiguous_order(1), kSite);
}

}  // namespace

Tensor foreach_norm(const Tensors& tensors, double ord, std::optional<DType> dtype) {
  require(!tensors.empty(), "tensors", "at least one", "none");
  DType common = DType::boolean;
  for (const Tensor& x : tensors) {
    require_array(x, "tensors");
    require_floating(x, "tensors");
    common = promote(common, x.dtype());
  }
  common = dtype.value_or(common);
  require_floating(common, "foreach_norm");
  if (std::ranges::any_of(tensors, is_variable)) return one_by_one(tensors, ord, common);
  std::vector<Input> inputs;
  inputs.reserve(tensors.size());
  for (const Tensor& x : tensors) inputs.emplace_back(x, "tensors");
  Launch launch(kSite, inputs);
  Tensor norms = launch.exact_output(0, std::ssize(tensors), contiguous_order(1), common);
  if (Launch::computes() && try_norms(launch, norms, tensors, ord)) return norms;
  return one_by_one(tensors, ord, common);
}
EAVES_OP(foreach_norm);

}  // namespace eaves
