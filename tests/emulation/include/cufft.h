// Stands in for the part of cuFFT that eaves uses. See transforms.cpp.
#pragma once

#include <cuda_runtime.h>

enum cufftResult { CUFFT_SUCCESS, CUFFT_INVALID_PLAN, CUFFT_ALLOC_FAILED, CUFFT_INVALID_VALUE = 4 };
enum cufftType { CUFFT_R2C, CUFFT_D2Z };

using cufftHandle = int;

struct alignas(8) cufftComplex {
  float x, y;
};

struct alignas(16) cufftDoubleComplex {
  double x, y;
};

cufftResult cufftCreate(cufftHandle* plan);
cufftResult cufftDestroy(cufftHandle plan);
cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates);
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* sizes, long long* in_embed,
                                long long in_stride, long long in_distance, long long* out_embed,
                                long long out_stride, long long out_distance, cufftType type,
                                long long batch, std::size_t* workspace);
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream);
cufftResult cufftSetWorkArea(cufftHandle plan, void* workspace);
cufftResult cufftExecR2C(cufftHandle plan, float* in, cufftComplex* out);
cufftResult cufftExecD2Z(cufftHandle plan, double* in, cufftDoubleComplex* out);
