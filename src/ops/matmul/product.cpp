#include "eaves/ops/matmul.h"
#include "ops/operator.h"
#include "skeleton/gemm.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

struct Blend {
  double beta;
  double alpha;
  EAVES_FN auto operator()(auto x, auto product) const { return beta * x + alpha * product; }
};

void require_matrix(const Tensor& x, int least_rank, std::string_view argument, Site site) {
  require_floating(x, argument, site);
  require(x.rank() >= least_rank, argument, least_rank == 1 ? "at least one axis" : "a matrix",
          x.shape(), site);
}

// Checks `b`, which `argument` names, against `a`.
Dims product_shape(const Tensor& a, const Tensor& b, std::string_view argument, Site site) {
  require(b.size(-2) == a.size(-1), argument, text(a.size(-1)) + " rows", b.shape(), site);
  Dims shape = batch_shape(a, 2);
  require(broadcast(shape, batch_shape(b, 2)), argument,
          "batch axes that broadcast with " + text(batch_shape(a, 2)), b.shape(), site);
  shape.push_back(a.size(-2));
  shape.push_back(b.size(-1));
  return shape;
}

}  // namespace

Tensor matmul(const Tensor& x, const Tensor& other) {
  require_matrix(x, 1, "x", "matmul");
  require_matrix(other, 1, "other", "matmul");
  Tensor a = x.rank() == 1 ? unsqueezed(x, 0) : x;
  const Tensor b = other.rank() == 1 ? unsqueezed(other, 1) : other;
  const Dims full = product_shape(a, b, "other", "matmul");
  const int last = full.size() - 1;
  const Axes added = (x.rank() == 1 ? 1U << (last - 1) : 0) | (other.rank() == 1 ? 1U << last : 0);
  // One tall product reads `b` once.
  if (b.rank() == 2) a = flat_rows(a);
  return reshape(gemm(a, b, promote(x.dtype(), other.dtype())), reduced_shape(full, added, false));
}
EAVES_OP(matmul);

Tensor bmm(const Tensor& x, const Tensor& mat2) {
  require_floating(x, "x");
  require_floating(mat2, "mat2");
  require(x.rank() == 3, "x", "three axes", x.shape());
  require_shape(mat2, {x.size(0), x.size(2), mat2.rank() > 0 ? mat2.size(-1) : 1}, "mat2",
                "x's batch and columns");
  return gemm(x, mat2, promote(x.dtype(), mat2.dtype()));
}
EAVES_OP(bmm);

Tensor addmm(const Tensor& x, const Tensor& mat1, const Tensor& mat2, const AddmmOptions& options) {
  require_floating(x, "x");
  require_matrix(mat1, 2, "mat1", "addmm");
  require_matrix(mat2, 2, "mat2", "addmm");
  require_broadcasts(x, product_shape(mat1, mat2, "mat2", "addmm"), "x");
  const DType dtype = result_type(x, mat1, mat2);
  const auto [beta, alpha] = options;
  if (alpha == 1 && (beta == 0 || beta == 1)) {
    return gemm(mat1, mat2, dtype, beta == 0 ? Tensor() : x);
  }
  const Tensor product = gemm(mat1, mat2, compute_type(dtype));
  return map(Blend{beta, alpha}, {beta == 0 ? Tensor(0) : x, product},
             {.dtype = dtype, .contiguous = true});
}
EAVES_OP(addmm);

}  // namespace eaves
