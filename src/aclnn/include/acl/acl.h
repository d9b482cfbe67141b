/* Devices, memory, streams, events and graphs for aclnn programs, on eaves.
 *
 * This is an independent implementation, compatible in source only. Every function may be called
 * from any thread. One that fails changes nothing, and leaves its reason for aclGetRecentErrMsg. */
#ifndef EAVES_ACL_H
#define EAVES_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define EAVES_ACL_API extern "C" __attribute__((visibility("default")))
#else
#define EAVES_ACL_API extern
#endif

/* Each enum ends with a value that makes it four bytes wide, whatever the compiler's flags. */
#define EAVES_ACL_WIDE(name) EAVES_ACL_WIDE_##name = 0x7fffffff

typedef int aclError;

enum {
  ACL_SUCCESS = 0,
  EAVES_ACL_NULL_POINTER = 1,
  EAVES_ACL_BAD_HANDLE = 2, /* Destroyed, launched already, of another type, or never made. */
  EAVES_ACL_BAD_VALUE = 3,  /* A shape, size, address or option. */
  EAVES_ACL_BAD_DTYPE = 4,
  EAVES_ACL_BAD_INDEX = 5, /* An axis or an index. */
  EAVES_ACL_NO_MEMORY = 6,
  EAVES_ACL_UNSUPPORTED = 7,
  EAVES_ACL_DEVICE_FAILED = 8,
  EAVES_ACL_INTERNAL = 9
};

typedef enum aclDataType {
  ACL_DT_UNDEFINED = -1,
  ACL_BOOL,
  ACL_UINT8,
  ACL_UINT16,
  ACL_UINT32,
  ACL_UINT64,
  ACL_INT8,
  ACL_INT16,
  ACL_INT32,
  ACL_INT64,
  ACL_FLOAT16,
  ACL_BF16,
  ACL_FLOAT,
  ACL_DOUBLE,
  ACL_INT4, /* Two's complement, low bits first. Strides and offsets count halves of a byte. */
  EAVES_ACL_WIDE(DT)
} aclDataType;

/* Only a label: every tensor is read by its strides. */
typedef enum aclFormat {
  ACL_FORMAT_NCHW,
  ACL_FORMAT_NHWC,
  ACL_FORMAT_ND, /* A caller relies on this being 2. */
  ACL_FORMAT_NCL,
  ACL_FORMAT_NCDHW,
  ACL_FORMAT_FRACTAL_NZ,
  EAVES_ACL_WIDE(FORMAT)
} aclFormat;

/* The calling thread's last failure, or "". It lasts until that thread's next failure. */
EAVES_ACL_API const char* aclGetRecentErrMsg(void);

/* Devices. There is one, numbered 0: the CPU, or the GPU that the environment variable
 * EAVES_ACL_DEVICE names, as in "cuda" or "cuda:1". Nothing has to be set up or given back, so
 * aclFinalize and aclrtResetDevice only wait for it. */

EAVES_ACL_API aclError aclInit(const char* config_path);
EAVES_ACL_API aclError aclFinalize(void);
EAVES_ACL_API aclError aclrtGetDeviceCount(uint32_t* count);
EAVES_ACL_API aclError aclrtSetDevice(int32_t device);
EAVES_ACL_API aclError aclrtGetDevice(int32_t* device);
EAVES_ACL_API aclError aclrtResetDevice(int32_t device);
EAVES_ACL_API aclError aclrtSynchronizeDevice(void);
EAVES_ACL_API const char* aclrtGetSocName(void);
EAVES_ACL_API aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t device, int32_t peer);
EAVES_ACL_API aclError aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags);

/* Streams and events. All work runs in the order of its calls, whichever stream it names. A null
 * stream is the default one. */

typedef void* aclrtStream;
typedef void* aclrtEvent;

EAVES_ACL_API aclError aclrtCreateStream(aclrtStream* stream);
EAVES_ACL_API aclError aclrtDestroyStream(aclrtStream stream);
EAVES_ACL_API aclError aclrtSynchronizeStream(aclrtStream stream);
EAVES_ACL_API aclError aclrtCreateEvent(aclrtEvent* event);
EAVES_ACL_API aclError aclrtDestroyEvent(aclrtEvent event);
EAVES_ACL_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
EAVES_ACL_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
EAVES_ACL_API aclError aclrtSynchronizeEvent(aclrtEvent event);

/* Graphs. A capture records a stream's work without running it. A graph runs that work again on
 * the same addresses. */

typedef void* aclmdlRI;

typedef enum aclmdlRICaptureMode {
  ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
  EAVES_ACL_WIDE(CAPTURE_MODE)
} aclmdlRICaptureMode;

EAVES_ACL_API aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);
EAVES_ACL_API aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph);
EAVES_ACL_API aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream);
EAVES_ACL_API aclError aclmdlRIDestroy(aclmdlRI graph);

/* Memory. Blocks are aligned to 256 bytes. Tensors, and the device's side of a copy, must lie
 * within device memory, even where the device is the CPU. */

typedef enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST,
  EAVES_ACL_WIDE(MALLOC)
} aclrtMemMallocPolicy;

typedef enum aclrtMemAttr { ACL_HBM_MEM, ACL_HBM_MEM_HUGE, EAVES_ACL_WIDE(MEM) } aclrtMemAttr;

typedef enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  EAVES_ACL_WIDE(MEMCPY)
} aclrtMemcpyKind;

EAVES_ACL_API aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy policy);
EAVES_ACL_API aclError aclrtFree(void* memory);
EAVES_ACL_API aclError aclrtMallocHost(void** memory, size_t size);
EAVES_ACL_API aclError aclrtFreeHost(void* memory);
EAVES_ACL_API aclError aclrtGetMemInfo(aclrtMemAttr kind, size_t* free_bytes, size_t* total_bytes);
EAVES_ACL_API aclError aclrtMemset(void* memory, size_t capacity, int32_t byte, size_t count);
EAVES_ACL_API aclError aclrtMemcpy(void* to, size_t capacity, const void* from, size_t count,
                                   aclrtMemcpyKind kind);
/* A source on the host is read before this returns. */
EAVES_ACL_API aclError aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t count,
                                        aclrtMemcpyKind kind, aclrtStream stream);

/* Virtual memory, on the CPU only. Mappings start and end at multiples of the granularity. */

typedef void* aclrtDrvMemHandle;

typedef enum aclrtMemHandleType {
  ACL_MEM_HANDLE_TYPE_NONE,
  EAVES_ACL_WIDE(HANDLE_TYPE)
} aclrtMemHandleType;

typedef enum aclrtMemAllocationType {
  ACL_MEM_ALLOCATION_TYPE_PINNED,
  EAVES_ACL_WIDE(ALLOCATION_TYPE)
} aclrtMemAllocationType;

typedef enum aclrtMemLocationType {
  ACL_MEM_LOCATION_TYPE_DEVICE,
  EAVES_ACL_WIDE(LOCATION_TYPE)
} aclrtMemLocationType;

typedef enum aclrtMemGranularityOptions {
  ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
  EAVES_ACL_WIDE(GRANULARITY)
} aclrtMemGranularityOptions;

typedef struct aclrtMemLocation {
  uint32_t id;
  aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtPhysicalMemProp {
  aclrtMemHandleType handleType;
  aclrtMemAllocationType allocationType;
  aclrtMemAttr memAttr;
  aclrtMemLocation location;
  uint64_t reserve;
} aclrtPhysicalMemProp;

EAVES_ACL_API aclError aclrtMemGetAllocationGranularity(const aclrtPhysicalMemProp* properties,
                                                        aclrtMemGranularityOptions option,
                                                        size_t* granularity);
EAVES_ACL_API aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                                           const aclrtPhysicalMemProp* properties, uint64_t flags);
EAVES_ACL_API aclError aclrtFreePhysical(aclrtDrvMemHandle handle);
/* `alignment` is 0 or divides the granularity, and `wanted` is null. */
EAVES_ACL_API aclError aclrtReserveMemAddress(void** base, size_t size, size_t alignment,
                                              void* wanted, uint64_t flags);
EAVES_ACL_API aclError aclrtReleaseMemAddress(void* base);
EAVES_ACL_API aclError aclrtMapMem(void* address, size_t size, size_t offset,
                                   aclrtDrvMemHandle handle, uint64_t flags);
EAVES_ACL_API aclError aclrtUnmapMem(void* address);

#endif
