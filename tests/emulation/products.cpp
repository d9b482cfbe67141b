// cuBLASLt's product as its manual describes it: column-major, with its rules for sizes and types.
#include <cublasLt.h>

#include <vector>

#include "math/convert.h"

namespace {

using eaves::DType;
using Layout = cublasLtMatrixLayoutOpaque_t;
using Operation = cublasLtMatmulDescOpaque_t;
using Preference = cublasLtMatmulPreferenceOpaque_t;

template <class F>
auto visit_type(cudaDataType_t type, F f) {
  constexpr DType kTypes[] = {DType::float16, DType::bfloat16, DType::float32, DType::float64};
  return eaves::math::visit_storage(kTypes[type], f);
}

double read(const void* data, cudaDataType_t type, std::int64_t i) {
  return visit_type(type, [&]<class S>(S) {
    return eaves::math::convert<double>(static_cast<const S*>(data)[i]);
  });
}

std::int64_t place(const Layout& x, std::int64_t item, std::int64_t row, std::int64_t column) {
  return item * x.batch[1] + column * x.pitch + row;
}

// With the depth contiguous, which is along its columns if `depth_is_down`.
std::vector<double> lines_of(const void* data, const Layout& x, std::int64_t item,
                             bool depth_is_down) {
  std::vector<double> lines(x.rows * x.columns);
  for (std::int64_t j = 0; j < x.columns; ++j) {
    for (std::int64_t i = 0; i < x.rows; ++i) {
      lines[depth_is_down ? j * x.rows + i : i * x.columns + j] =
          read(data, x.type, place(x, item, i, j));
    }
  }
  return lines;
}

__attribute__((no_sanitize("address", "undefined"))) double dot(const double* a, const double* b,
                                                                std::int64_t count) {
  double sums[4] = {};
  for (std::int64_t k = 0; k < count; ++k) sums[k % 4] += a[k] * b[k];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

cublasStatus_t valid(bool ok) { return ok ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE; }

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit(Layout* layout, cudaDataType_t type, std::int64_t rows,
                                        std::int64_t columns, std::int64_t pitch) {
  *layout = {type, rows, columns, pitch, {1, 0}};
  return valid(rows > 0 && columns > 0 && pitch >= rows);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(Layout* layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  std::memcpy(&layout->batch[attribute], value, bytes);
  return valid(bytes == (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? 4 : 8) &&
               layout->batch[attribute] >= 0);
}

cublasStatus_t cublasLtMatmulDescInit(Operation* operation, cublasComputeType_t compute,
                                      cudaDataType_t scale) {
  *operation = {compute, scale, {}};
  return valid(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
}

cublasStatus_t cublasLtMatmulDescSetAttribute(Operation* operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  std::memcpy(&operation->attributes[attribute], value, bytes);
  return valid(bytes == (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8 : 4));
}

cublasStatus_t cublasLtMatmulPreferenceInit(Preference* preference) {
  *preference = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference* preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  std::memcpy(&preference->attributes[attribute], value, bytes);
  return valid(bytes == (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              const Operation* operation, const Layout* a,
                                              const Layout* b, const Layout* c, const Layout* d,
                                              const Preference* preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const bool turns_a = operation->attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  const bool turns_b = operation->attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  if (a->batch[0] != d->batch[0] || b->batch[0] != d->batch[0] ||
      (turns_a ? a->columns : a->rows) != d->rows ||
      (turns_b ? b->rows : b->columns) != d->columns ||
      (turns_a ? a->rows : a->columns) != (turns_b ? b->columns : b->rows)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool types_agree = a->type == b->type && c->type == d->type &&
                           (d->type == a->type || d->type == operation->scale) &&
                           (a->type == CUDA_R_64F) == (operation->scale == CUDA_R_64F);
  // The real library lacks some kernels too. This takes the tests through what eaves does then.
  const bool lacks = operation->attributes[CUBLASLT_MATMUL_DESC_EPILOGUE] != 0 && d->rows % 2 == 1;
  *results = {*preference, 0};
  *found = types_agree && !lacks ? 1 : 0;
  return *found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, const Operation* operation,
                              const void* alpha, const void* a, const Layout* a_layout,
                              const void* b, const Layout* b_layout, const void* beta,
                              const void* c, const Layout* c_layout, void* d,
                              const Layout* d_layout, const Preference* algo, void* /*workspace*/,
                              std::size_t /*workspace_bytes*/, cudaStream_t stream) {
  const void* const pointers[] = {a, b, c, d};
  for (int i = 0; i < 4; ++i) {
    if (reinterpret_cast<std::uintptr_t>(pointers[i]) % algo->attributes[i] != 0)
      return CUBLAS_STATUS_INVALID_VALUE;
  }
  const double scale = read(alpha, operation->scale, 0);
  const double kept = read(beta, operation->scale, 0);
  const auto multiply = [=, how = *operation, left = *a_layout, right = *b_layout, old = *c_layout,
                         out = *d_layout](std::int64_t item) {
    const bool turns_a = how.attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
    const std::vector<double> rows = lines_of(a, left, item, turns_a);
    const std::vector<double> columns =
        lines_of(b, right, item, how.attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N);
    const std::int64_t depth = turns_a ? left.rows : left.columns;
    const auto* bias =
        eaves::math::bits_as<const void*>(how.attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
    for (std::int64_t j = 0; j < out.columns; ++j) {
      for (std::int64_t i = 0; i < out.rows; ++i) {
        double sum = scale * dot(&rows[i * depth], &columns[j * depth], depth);
        if (kept != 0) sum += kept * read(c, old.type, place(old, item, i, j));
        if (bias != nullptr) sum += read(bias, out.type, i);
        visit_type(out.type, [&]<class S>(S) {
          static_cast<S*>(d)[place(out, item, i, j)] = eaves::math::convert<S>(sum);
        });
      }
    }
  };
  emulation::enqueue(stream, [multiply, count = d_layout->batch[0]] {
    for (std::int64_t item = 0; item < count; ++item) multiply(item);
  });
  return CUBLAS_STATUS_SUCCESS;
}
