// Stands in for the part of cuDNN that eaves uses. See convolutions.cpp.
#pragma once

#include <cuda_runtime.h>

enum cudnnStatus_t {
  CUDNN_STATUS_SUCCESS,
  CUDNN_STATUS_BAD_PARAM = 2000,
  CUDNN_STATUS_NOT_SUPPORTED = 3000,
  CUDNN_STATUS_ALLOC_FAILED = 4003,
};
enum cudnnTensorFormat_t { CUDNN_TENSOR_NHWC };
enum cudnnDataType_t { CUDNN_DATA_FLOAT };
enum cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION };
enum cudnnMathType_t { CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH };
enum cudnnConvolutionFwdAlgo_t { CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM };
enum cudnnConvolutionBwdDataAlgo_t { CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 };
enum cudnnConvolutionBwdFilterAlgo_t { CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 };

namespace emulation {

/// With sizes of 1 after the first `rank`.
struct Sizes {
  int rank = 0;
  int sizes[5] = {1, 1, 1, 1, 1};
};

struct Filter : Sizes {};

struct Convolution {
  int padding[3] = {};
  int stride[3] = {1, 1, 1};
  int dilation[3] = {1, 1, 1};
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct Convolver {
  cudaStream_t stream = nullptr;
};

enum class Unknown { image, weight, result };

struct Operands {
  const Sizes* x;
  const Filter* w;
  const Sizes* y;
  const Convolution* how;
};

cudnnStatus_t find_workspace(const Operands& operands, std::size_t* bytes);
cudnnStatus_t convolve(const Convolver* handle, Unknown unknown, const Operands& operands,
                       const void* x, const void* w, const void* y, const void* alpha,
                       const void* beta, void* workspace, std::size_t bytes);
cudnnStatus_t set_sizes(Sizes* to, int rank, const int* sizes);

template <class T>
cudnnStatus_t create(T** made) {
  *made = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T* made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace emulation

using cudnnHandle_t = emulation::Convolver*;
using cudnnTensorDescriptor_t = emulation::Sizes*;
using cudnnFilterDescriptor_t = emulation::Filter*;
using cudnnConvolutionDescriptor_t = emulation::Convolution*;

inline constexpr auto cudnnCreate = emulation::create<emulation::Convolver>;
inline constexpr auto cudnnCreateTensorDescriptor = emulation::create<emulation::Sizes>;
inline constexpr auto cudnnCreateFilterDescriptor = emulation::create<emulation::Filter>;
inline constexpr auto cudnnCreateConvolutionDescriptor = emulation::create<emulation::Convolution>;
inline constexpr auto cudnnDestroyTensorDescriptor = emulation::destroy<emulation::Sizes>;
inline constexpr auto cudnnDestroyFilterDescriptor = emulation::destroy<emulation::Filter>;
inline constexpr auto cudnnDestroyConvolutionDescriptor =
    emulation::destroy<emulation::Convolution>;

inline const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a bad parameter"; }

inline cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t x,
                                                  cudnnTensorFormat_t /*format*/,
                                                  cudnnDataType_t /*type*/, int rank,
                                                  const int* sizes) {
  return emulation::set_sizes(x, rank, sizes);
}

inline cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t w, cudnnDataType_t /*type*/,
                                                cudnnTensorFormat_t /*format*/, int rank,
                                                const int* sizes) {
  return emulation::set_sizes(w, rank, sizes);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int axes,
                                              const int* padding, const int* stride,
                                              const int* dilation, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type);

inline cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t how, int groups) {
  how->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t how,
                                                 cudnnMathType_t math) {
  how->math = math;
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t how, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t /*algorithm*/, std::size_t* bytes) {
  return emulation::find_workspace({x, w, y, how}, bytes);
}

inline cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* xs,
                                             cudnnFilterDescriptor_t w, const void* ws,
                                             cudnnConvolutionDescriptor_t how,
                                             cudnnConvolutionFwdAlgo_t /*algorithm*/,
                                             void* workspace, std::size_t bytes, const void* beta,
                                             cudnnTensorDescriptor_t y, void* ys) {
  return emulation::convolve(handle, emulation::Unknown::result, {x, w, y, how}, xs, ws, ys, alpha,
                             beta, workspace, bytes);
}

inline cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t how, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t /*algorithm*/, std::size_t* bytes) {
  return emulation::find_workspace({x, w, y, how}, bytes);
}

inline cudnnStatus_t cudnnConvolutionBackwardData(
    cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t w, const void* ws,
    cudnnTensorDescriptor_t y, const void* ys, cudnnConvolutionDescriptor_t how,
    cudnnConvolutionBwdDataAlgo_t /*algorithm*/, void* workspace, std::size_t bytes,
    const void* beta, cudnnTensorDescriptor_t x, void* xs) {
  return emulation::convolve(handle, emulation::Unknown::image, {x, w, y, how}, xs, ws, ys, alpha,
                             beta, workspace, bytes);
}

inline cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t how, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t /*algorithm*/, std::size_t* bytes) {
  return emulation::find_workspace({x, w, y, how}, bytes);
}

inline cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x, const void* xs,
    cudnnTensorDescriptor_t y, const void* ys, cudnnConvolutionDescriptor_t how,
    cudnnConvolutionBwdFilterAlgo_t /*algorithm*/, void* workspace, std::size_t bytes,
    const void* beta, cudnnFilterDescriptor_t w, void* ws) {
  return emulation::convolve(handle, emulation::Unknown::weight, {x, w, y, how}, xs, ws, ys, alpha,
                             beta, workspace, bytes);
}
