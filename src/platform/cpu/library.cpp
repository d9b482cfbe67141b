#include "platform/cpu/library.h"

#include <omp.h>

#include <stdexcept>

#ifdef EAVES_HAS_DNNL
#include <dnnl.h>
#endif

namespace eaves::cpu {

#ifdef EAVES_HAS_DNNL

bool has_library() { return true; }

void library_multiply(Matrix<float> c, Matrix<float> a, Matrix<float> b, const ProductSize& size) {
  struct Form {
    char transpose;
    std::int64_t spacing;
  };
  const auto form = [](Matrix<float> x, std::int64_t rows, std::int64_t columns) {
    if (x.column_step == 1 && (rows == 1 || x.row_step >= columns))
      return Form{'N', std::max(x.row_step, columns)};
    return Form{'T', std::max(x.column_step, rows)};
  };
  const Form left = form(a, size.rows, size.depth);
  const Form right = form(b, size.depth, size.columns);
  // The caller has shared out the work already.
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl_status_t status = dnnl_sgemm(
      left.transpose, right.transpose, size.rows, size.columns, size.depth, 1, a.data, left.spacing,
      b.data, right.spacing, size.fresh ? 0.0F : 1.0F, c.data, std::max(c.row_step, size.columns));
  omp_set_num_threads(threads);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw std::runtime_error("oneDNN refused a matrix product");
}

#else

bool has_library() { return false; }

void library_multiply(Matrix<float> /*c*/, Matrix<float> /*a*/, Matrix<float> /*b*/,
                      const ProductSize& /*size*/) {
  throw std::runtime_error("this build has no oneDNN");
}

#endif

}  // namespace eaves::cpu
