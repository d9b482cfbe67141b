/* RMSNorm through the aclnn C API. docs/aclnn.md shows how to build it. */
#include <acl/acl.h>
#include <aclnnop/aclnn_rms_norm.h>
#include <stdio.h>
#include <stdlib.h>

static void check(aclError status) {
  if (status == ACL_SUCCESS) return;
  fprintf(stderr, "%s\n", aclGetRecentErrMsg());
  exit(1);
}

/* A failure gives null, which the operator reports. */
static aclTensor* floats(float* data, const int64_t* dims, const int64_t* strides, uint64_t rank) {
  return aclCreateTensor(dims, rank, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, dims, rank, data);
}

int main(void) {
  /* x is [2, 2] and the gain is [2]. After them come y and rstd. */
  float host[12] = {3, 4, 5, -5, 1, 10};
  const int64_t dims[] = {2, 2};
  const int64_t strides[] = {2, 1};
  aclrtStream stream = NULL;
  void* memory = NULL;
  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  check(aclrtMalloc(&memory, sizeof host, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMemcpy(memory, sizeof host, host, sizeof host, ACL_MEMCPY_HOST_TO_DEVICE));

  float* device = (float*)memory;
  aclTensor* x = floats(device, dims, strides, 2);
  aclTensor* gain = floats(device + 4, dims + 1, strides + 1, 1);
  aclTensor* y = floats(device + 6, dims, strides, 2);
  aclTensor* rstd = floats(device + 10, dims, strides + 1, 1);

  uint64_t size = 0;
  aclOpExecutor* executor = NULL;
  void* workspace = NULL;
  check(aclnnRmsNormGetWorkspaceSize(x, gain, 1e-6, y, rstd, &size, &executor));
  if (size > 0) check(aclrtMalloc(&workspace, size, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclnnRmsNorm(workspace, size, executor, stream));
  check(aclrtSynchronizeStream(stream));
  check(aclrtMemcpy(host, sizeof host, memory, sizeof host, ACL_MEMCPY_DEVICE_TO_HOST));
  printf("%.3f %.3f\n%.3f %.3f\n", host[6], host[7], host[8], host[9]);

  check(aclDestroyTensor(x));
  check(aclDestroyTensor(gain));
  check(aclDestroyTensor(y));
  check(aclDestroyTensor(rstd));
  if (size > 0) check(aclrtFree(workspace));
  check(aclrtFree(memory));
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return 0;
}
