#include "platform/cuda/library.h"

#include <cublasLt.h>

#include <bit>
#include <map>
#include <mutex>
#include <string>

#include "eaves/error.h"

namespace eaves::cuda {
namespace {

constexpr std::uint64_t kWorkspaceBytes = 32 << 20;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? Error::Kind::memory : Error::Kind::device,
              std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
}

// Threads may share one.
cublasLtHandle_t handle_of(int device) {
  static std::mutex lock;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock held(lock);
  cublasLtHandle_t& handle = handles[device];
  if (handle == nullptr) check(cublasLtCreate(&handle));
  return handle;
}

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
  if (dtype == DType::float16) return CUDA_R_16F;
  return dtype == DType::float32 ? CUDA_R_32F : CUDA_R_64F;
}

std::uint32_t alignment_of(const Matrix& x) {
  const std::uint64_t bits =
      reinterpret_cast<std::uintptr_t>(x.data) | (x.pitch | x.batch_step) * size_of(x.dtype) | 256;
  return 1U << std::countr_zero(bits);
}

// The library's matrices are column-major, so it sees each of these as its transpose.
struct Shape : cublasLtMatrixLayoutOpaque_t {
  Shape(const Matrix& x, std::int64_t height, std::int64_t width, std::int64_t batch) {
    check(cublasLtMatrixLayoutInit(this, type_of(x.dtype), x.transposed ? height : width,
                                   x.transposed ? width : height, x.pitch));
    if (batch == 1) return;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(this, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_step);
  }
};

Matrix transposed(Matrix x) {
  x.transposed = !x.transposed;
  return x;
}

}  // namespace

// What the library is asked for is transposed(c) = transposed(b) @ transposed(a).
bool multiply(const Plan& plan, const Product& p) {
  if (p.c.transposed) {
    return multiply(plan, {p.columns, p.rows, p.depth, p.batch, transposed(p.b), transposed(p.a),
                           transposed(p.c), p.narrows, p.adds});
  }
  const DeviceScope scope(plan.device);
  const bool is_double = p.a.dtype == DType::float64;
  cublasLtMatmulDescOpaque_t operation = {};
  const auto single = p.narrows ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check(cublasLtMatmulDescInit(&operation, is_double ? CUBLAS_COMPUTE_64F : single,
                               is_double ? CUDA_R_64F : CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (p.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
  }

  cublasLtMatmulPreferenceOpaque_t preference = {};
  check(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other ways of splitting the depth round partial sums to the output's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p.c));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.c));

  Shape left(p.b, p.depth, p.columns, p.batch);
  Shape right(p.a, p.rows, p.depth, p.batch);
  Shape result(p.c, p.rows, p.columns, p.batch);
  cublasLtHandle_t handle = handle_of(plan.device);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, &operation, &left, &right, &result, &result, &preference, 1, &choice, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || found == 0) return false;

  const Scratch workspace = choice.workspaceSize > 0
                                ? Scratch(plan, static_cast<std::int64_t>(choice.workspaceSize))
                                : Scratch();
  const auto run = [&](auto alpha) {
    const decltype(alpha) beta = p.adds ? 1 : 0;
    check(cublasLtMatmul(handle, &operation, &alpha, p.b.data, &left, p.a.data, &right, &beta,
                         p.c.data, &result, p.c.data, &result, &choice.algo, workspace.get(),
                         choice.workspaceSize, stream_of(plan)));
  };
  is_double ? run(1.0) : run(1.0F);
  return true;
}

}  // namespace eaves::cuda
