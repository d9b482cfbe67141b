// The aclnn runtime. tests/python/test_aclnn.py has the operators.
#include <gtest/gtest.h>
#include <malloc.h>

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "eaves_aclnn.h"

#ifdef __SANITIZE_ADDRESS__
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

#define OK(call) EXPECT_EQ(call, ACL_SUCCESS) << aclGetRecentErrMsg()
#define FAILS(call, status, words) \
  EXPECT_EQ(call, status);         \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, aclGetRecentErrMsg())

namespace {

using Floats = std::array<float, 4>;

aclTensor* vector_at(void* data, int64_t size = 4, int64_t offset = 0, int64_t stride = 1) {
  return aclCreateTensor(&size, 1, ACL_FLOAT, &stride, offset, ACL_FORMAT_ND, nullptr, 0, data);
}

// Four floats on the device, and a stream.
class Bench {
 public:
  Bench() {
    OK(aclrtCreateStream(&stream));
    OK(aclrtMalloc(&memory, sizeof(Floats), ACL_MEM_MALLOC_HUGE_FIRST));
    write({1, 2, 3, 4});
    x = vector_at(memory);
  }
  ~Bench() {
    OK(aclDestroyTensor(x));
    OK(aclrtFree(memory));
    OK(aclrtDestroyStream(stream));
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  void write(Floats values) const {
    OK(aclrtMemcpyAsync(memory, 16, values.data(), 16, ACL_MEMCPY_HOST_TO_DEVICE, stream));
  }

  Floats read() const {
    Floats values = {};
    OK(aclrtMemcpy(values.data(), 16, memory, 16, ACL_MEMCPY_DEVICE_TO_HOST));
    return values;
  }

  aclnnStatus prepare(const aclTensor* t) {
    return aclnnNegGetWorkspaceSize(t, t, &size, &executor);
  }
  aclnnStatus launch() const { return aclnnNeg(nullptr, 0, executor, stream); }

  // What the first phase says of a tensor, which is then destroyed.
  aclnnStatus verdict(aclTensor* t) {
    const aclnnStatus status = prepare(t);
    if (status == ACL_SUCCESS) aclDestroyAclOpExecutor(executor);
    aclDestroyTensor(t);
    return status;
  }

  aclrtStream stream = nullptr;
  void* memory = nullptr;
  aclTensor* x = nullptr;
  uint64_t size = 0;
  aclOpExecutor* executor = nullptr;
};

TEST(Aclnn, AnExecutorRunsOnceAndOutlivesItsDescriptors) {
  Bench b;
  aclTensor* x = vector_at(b.memory);
  OK(b.prepare(x));
  OK(aclDestroyTensor(x));
  FAILS(aclnnAbs(nullptr, 0, b.executor, b.stream), EAVES_ACL_BAD_HANDLE, "got one of aclnnNeg");
  FAILS(aclnnNeg(nullptr, 0, b.executor, b.x), EAVES_ACL_BAD_HANDLE, "expected an aclrtStream");
  OK(b.launch());
  FAILS(b.launch(), EAVES_ACL_BAD_HANDLE, "aclnnNeg: executor: expected an executor that has not");
  FAILS(aclnnNeg(nullptr, 0, nullptr, b.stream), EAVES_ACL_NULL_POINTER, "executor");
  EXPECT_EQ(b.read(), (Floats{-1, -2, -3, -4}));

  FAILS(b.prepare(x), EAVES_ACL_BAD_HANDLE, "x: expected an aclTensor");
  FAILS(aclDestroyTensor(x), EAVES_ACL_BAD_HANDLE, "aclDestroyTensor: ");
  FAILS(aclnnNegGetWorkspaceSize(b.x, b.x, nullptr, &b.executor), EAVES_ACL_NULL_POINTER, "size");
  FAILS(aclnnNegGetWorkspaceSize(b.x, b.x, &b.size, nullptr), EAVES_ACL_NULL_POINTER, "executor");
}

TEST(Aclnn, TensorsLieWithinDeviceMemory) {
  Bench b;
  Floats host = {};
  OK(b.verdict(vector_at(b.memory, 4, 3, -1)));
  OK(b.verdict(vector_at(b.memory, 1, 3, INT64_MIN)));
  OK(b.verdict(vector_at(nullptr, 0)));
  FAILS(b.verdict(vector_at(b.memory, 4, 1)), EAVES_ACL_BAD_VALUE, "16 bytes, which run past");
  FAILS(b.verdict(vector_at(b.memory, 4, 2, -1)), EAVES_ACL_BAD_VALUE, "another address");
  FAILS(b.verdict(vector_at(host.data())), EAVES_ACL_BAD_VALUE, "x: expected memory from aclrt");
  EXPECT_NE(b.verdict(vector_at(nullptr)), ACL_SUCCESS);

  void* gone = nullptr;
  OK(aclrtMalloc(&gone, 16, ACL_MEM_MALLOC_HUGE_FIRST));
  aclTensor* stale = vector_at(gone);
  OK(b.prepare(stale));
  OK(aclrtFree(gone));
  FAILS(b.launch(), EAVES_ACL_BAD_VALUE, "another address");
  FAILS(aclrtFree(gone), EAVES_ACL_BAD_VALUE, "a live address from aclrtMalloc");
  OK(aclDestroyTensor(stale));
}

TEST(Aclnn, BadDescriptorsAreNull) {
  const std::vector<int64_t> huge(13, INT64_MAX);
  const auto make = [](const int64_t* dims, uint64_t rank, aclDataType dtype, int64_t offset) {
    return aclCreateTensor(dims, rank, dtype, nullptr, offset, ACL_FORMAT_ND, nullptr, 0, nullptr);
  };
  FAILS(make(huge.data(), 13, ACL_FLOAT, 0), nullptr, "aclCreateTensor: rank");
  FAILS(make(huge.data(), 3, ACL_FLOAT, 0), nullptr, "2^59");
  FAILS(make(nullptr, 1, ACL_FLOAT, 0), nullptr, "dims");
  FAILS(make(nullptr, 0, ACL_DT_UNDEFINED, 0), nullptr, "ACL_DT_UNDEFINED");
  FAILS(Bench().prepare(nullptr), EAVES_ACL_NULL_POINTER, "got null; earlier, aclCreateTensor: ");
  FAILS(make(nullptr, 0, ACL_FLOAT, INT64_MIN), nullptr, "offset");
  FAILS(make(nullptr, 0, ACL_INT4, 0), nullptr, "whole bytes");
  FAILS(vector_at(nullptr, -1), nullptr, "shape");
  FAILS(aclCreateScalar(nullptr, ACL_FLOAT), nullptr, "value");
  FAILS(aclCreateIntArray(nullptr, 2), nullptr, "values");
  FAILS(aclCreateIntArray(huge.data(), UINT64_MAX), nullptr, "count");
}

TEST(Aclnn, CopiesAreChecked) {
  const Bench b;
  Floats host = {};
  void* memory = nullptr;
  FAILS(aclrtMemcpy(host.data(), 8, b.memory, 16, ACL_MEMCPY_DEVICE_TO_HOST), EAVES_ACL_BAD_VALUE,
        "capacity");
  FAILS(aclrtMemcpy(host.data(), 16, b.memory, 16, ACL_MEMCPY_HOST_TO_DEVICE), EAVES_ACL_BAD_VALUE,
        "to: ");
  FAILS(aclrtMemcpy(b.memory, 16, nullptr, 16, ACL_MEMCPY_HOST_TO_DEVICE), EAVES_ACL_NULL_POINTER,
        "from");
  FAILS(aclrtMemset(b.memory, 32, 0, 32), EAVES_ACL_BAD_VALUE, "past its end");
  FAILS(aclrtMalloc(&memory, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), EAVES_ACL_NO_MEMORY,
        "out of memory");
  FAILS(aclrtFreeHost(b.memory), EAVES_ACL_BAD_VALUE, "aclrtMallocHost");
  FAILS(aclrtSetDevice(1), EAVES_ACL_BAD_VALUE, "the only device");
  OK(aclrtMemcpy(static_cast<float*>(b.memory) + 1, 12, b.memory, 12, ACL_MEMCPY_DEVICE_TO_DEVICE));
  OK(aclrtMemset(b.memory, 16, 0, 4));
  OK(aclrtResetDevice(0));
  EXPECT_EQ(b.read(), (Floats{0, 1, 2, 3}));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(b.memory) % 256, 0U);

  size_t free_bytes = 0;
  size_t total = 0;
  OK(aclrtGetMemInfo(ACL_HBM_MEM, &free_bytes, &total));
  EXPECT_TRUE(free_bytes > 0 && free_bytes <= total);
}

void use_a_graph() {
  Bench b;
  aclmdlRI graph = nullptr;
  FAILS(aclmdlRICaptureEnd(b.stream, &graph), EAVES_ACL_BAD_VALUE, "capturing");
  OK(aclmdlRICaptureBegin(b.stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
  Floats host = {9};
  OK(aclrtMemcpyAsync(b.memory, 16, host.data(), 4, ACL_MEMCPY_HOST_TO_DEVICE, b.stream));
  host[0] = 0;
  OK(b.prepare(b.x));
  OK(b.launch());
  FAILS(aclrtSynchronizeStream(b.stream), EAVES_ACL_BAD_VALUE, "capturing");
  OK(aclmdlRICaptureEnd(b.stream, &graph));
  EXPECT_EQ(b.read(), (Floats{1, 2, 3, 4}));
  OK(aclmdlRIExecuteAsync(graph, b.stream));
  EXPECT_EQ(b.read(), (Floats{-9, -2, -3, -4}));
  OK(aclmdlRIExecuteAsync(graph, b.stream));
  EXPECT_EQ(b.read(), (Floats{-9, 2, 3, 4}));
  OK(aclmdlRIDestroy(graph));
  FAILS(aclmdlRIExecuteAsync(graph, b.stream), EAVES_ACL_BAD_HANDLE, "aclmdlRI");
}

void use_virtual_memory() {
  Bench b;
  const aclrtPhysicalMemProp properties = {};
  size_t page = 0;
  OK(aclrtMemGetAllocationGranularity(&properties, ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
                                      &page));
  aclrtDrvMemHandle handle = nullptr;
  void* base = nullptr;
  FAILS(aclrtMallocPhysical(&handle, 5, &properties, 0), EAVES_ACL_BAD_VALUE, "granularity");
  OK(aclrtMallocPhysical(&handle, 2 * page, &properties, 0));
  OK(aclrtReserveMemAddress(&base, page + 1, 0, nullptr, 1));
  char* second = static_cast<char*>(base) + page;
  OK(aclrtMapMem(base, page, 0, handle, 0));
  FAILS(b.verdict(vector_at(second - 8)), EAVES_ACL_BAD_VALUE, "past its end");
  FAILS(aclrtMapMem(base, page, 0, handle, 0), EAVES_ACL_BAD_VALUE, "not yet mapped");
  FAILS(aclrtMapMem(second, 2 * page, 0, handle, 0), EAVES_ACL_BAD_VALUE, "reserved");
  OK(aclrtMapMem(second, page, page, handle, 0));
  OK(b.verdict(vector_at(second - 8)));
  OK(aclrtMemcpy(second, 16, b.memory, 16, ACL_MEMCPY_DEVICE_TO_DEVICE));
  FAILS(aclrtReleaseMemAddress(base), EAVES_ACL_BAD_VALUE, "without mappings");
  OK(aclrtUnmapMem(base));
  OK(aclrtUnmapMem(second));

  b.write({});
  OK(aclrtMapMem(base, page, page, handle, 0));
  OK(aclrtMemcpy(b.memory, 16, base, 16, ACL_MEMCPY_DEVICE_TO_DEVICE));
  EXPECT_EQ(b.read(), (Floats{1, 2, 3, 4}));
  OK(aclrtUnmapMem(base));
  OK(aclrtFreePhysical(handle));
  OK(aclrtReleaseMemAddress(base));
}

void use_lists_and_events() {
  Bench b;
  const aclTensor* halves[] = {vector_at(b.memory, 2, 2), vector_at(b.memory, 2)};
  aclTensorList* list = aclCreateTensorList(halves, 2);
  FAILS(aclnnCatGetWorkspaceSize(list, 1, b.x, &b.size, &b.executor), EAVES_ACL_BAD_INDEX, "axis");
  OK(aclnnCatGetWorkspaceSize(list, 0, b.x, &b.size, &b.executor));
  OK(aclDestroyTensorList(list));
  EXPECT_EQ(aclDestroyTensor(halves[0]), EAVES_ACL_BAD_HANDLE);
  OK(aclnnCat(nullptr, 0, b.executor, b.stream));

  aclrtEvent event = nullptr;
  OK(aclrtCreateEvent(&event));
  OK(aclrtRecordEvent(event, b.stream));
  OK(aclrtStreamWaitEvent(nullptr, event));
  OK(aclrtSynchronizeEvent(event));
  OK(aclrtDestroyEvent(event));
  FAILS(aclrtRecordEvent(event, b.stream), EAVES_ACL_BAD_HANDLE, "aclrtEvent");
  EXPECT_EQ(b.read(), (Floats{3, 4, 1, 2}));

  const bool flag = true;
  const aclScalar* scalar = aclCreateScalar(&flag, ACL_BOOL);
  OK(aclDestroyScalarList(aclCreateScalarList(&scalar, 1)));
  EXPECT_EQ(aclDestroyScalar(scalar), EAVES_ACL_BAD_HANDLE);
  OK(aclDestroyBoolArray(aclCreateBoolArray(&flag, 1)));
  void* host = nullptr;
  OK(aclrtMallocHost(&host, 100));
  OK(aclrtFreeHost(host));
}

void use_everything() {
  use_a_graph();
  use_virtual_memory();
  use_lists_and_events();
}

std::size_t heap_bytes() {
#ifdef __SANITIZE_ADDRESS__
  return __sanitizer_get_current_allocated_bytes();
#else
  return mallinfo2().uordblks;
#endif
}

// A handle that is never removed stays reachable, so a leak checker would not see it.
TEST(Aclnn, NothingPilesUp) {
  constexpr int kRounds = 500;
  // A leak shows in every stretch. Caches and queues grow once, at a time that the load decides.
  std::int64_t least = INT64_MAX;
  for (int stretch = 0; stretch < 3; ++stretch) {
    const auto before = static_cast<std::int64_t>(heap_bytes());
    for (int i = 0; i < kRounds && !HasFailure(); ++i) use_everything();
    least = std::min(least, static_cast<std::int64_t>(heap_bytes()) - before);
  }
  EXPECT_LT(least, 16 * kRounds);
}

TEST(Aclnn, ThreadsKeepTheirOwnErrors) {
  FAILS(aclrtGetDevice(nullptr), EAVES_ACL_NULL_POINTER, "aclrtGetDevice");
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([] {
        EXPECT_STREQ(aclGetRecentErrMsg(), "");
        for (int i = 0; i < 50; ++i) use_everything();
      });
    }
  }
  EXPECT_STREQ(aclGetRecentErrMsg(), "aclrtGetDevice: device: expected a pointer, got null");
}

}  // namespace
