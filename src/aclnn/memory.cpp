#include <cstring>

#include "aclnn/blocks.h"
#include "aclnn/devices.h"
#include "aclnn/streams.h"
#include "core/overlap.h"
#include "eaves/context.h"
#include "eaves/ops/conversion.h"
#include "eaves/platform.h"

namespace eaves::acl {
namespace {

constexpr std::size_t kAlignment = 256;

void allocate(void** memory, std::size_t size, Device where, Blocks& blocks) {
  given(memory, "memory");
  expect(size > 0, "size", "at least one byte", 0);
  if (size >= std::size_t{1} << 58) throw std::bad_alloc();
  const ContextScope scope({});
  const Tensor bytes =
      Tensor::empty(static_cast<std::int64_t>(size + kAlignment), DType::uint8, where);
  char* start = static_cast<char*>(bytes.data()) + (-address_of(bytes.data()) & (kAlignment - 1));
  blocks.add(start, size, bytes.owner());
  *memory = start;
}

std::int64_t within(std::size_t count, std::size_t capacity) {
  expect(count <= capacity && count < std::size_t{1} << 58, "count",
         "at most the capacity, " + std::to_string(capacity), std::to_string(count));
  return static_cast<std::int64_t>(count);
}

// One side of a copy.
struct Bytes {
  Tensor tensor;
  bool on_device;
  const char* name;

  Bytes(const void* start, std::int64_t count, bool is_device, const char* argument)
      : tensor(start, DType::uint8, count, is_device ? device() : Device()),
        on_device(is_device),
        name(argument) {
    check();
  }

  void check() const {
    if (tensor.numel() > 0) given(tensor.data(), name);
    if (on_device) expect_on_device(tensor, name);
  }
};

void move(const Bytes& to, const Bytes& from) {
  to.check();
  from.check();
  if (to.tensor.numel() == 0) return;
  const ContextScope scope({});
  if (device().kind == Device::cpu) {
    std::memmove(to.tensor.data(), from.tensor.data(), to.tensor.numel());
  } else {
    copy(to.tensor, overlaps(to.tensor, from.tensor) ? contiguous(from.tensor) : from.tensor);
  }
}

void submit_copy(void* to, std::int64_t count, const void* from, aclrtMemcpyKind kind,
                 aclrtStream stream) {
  expect(kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, "kind", "an aclrtMemcpyKind", static_cast<int>(kind));
  const bool both = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  const Bytes target(to, count, both || kind == ACL_MEMCPY_HOST_TO_DEVICE, "to");
  Bytes source(from, count, both || kind == ACL_MEMCPY_DEVICE_TO_HOST, "from");
  if (is_capturing(stream) && !source.on_device) {
    const ContextScope scope({});
    source.tensor = contiguous(source.tensor);
  }
  submit(stream, [target, source] { move(target, source); });
}

}  // namespace
}  // namespace eaves::acl

using namespace eaves;
using namespace eaves::acl;

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return guarded([&] { allocate(memory, size, device(), client_memory().allocated); });
}

// A GPU frees in the order of its stream, after the work that is waiting there.
aclError aclrtFree(void* memory) {
  return guarded([&] { client_memory().allocated.remove(memory, "memory"); });
}

aclError aclrtMallocHost(void** memory, size_t size) {
  return guarded([&] { allocate(memory, size, Device(), client_memory().on_host); });
}

aclError aclrtFreeHost(void* memory) {
  return guarded([&] { client_memory().on_host.remove(memory, "memory"); });
}

aclError aclrtGetMemInfo(aclrtMemAttr /*kind*/, size_t* free_bytes, size_t* total_bytes) {
  return guarded([&] {
    given(total_bytes, "total_bytes");
    const MemoryInfo info = memory_info(device());
    *given(free_bytes, "free_bytes") = info.free;
    *total_bytes = info.total;
  });
}

aclError aclrtMemset(void* memory, size_t capacity, int32_t byte, size_t count) {
  return guarded([&] {
    const ContextScope scope({});
    copy(Bytes(memory, within(count, capacity), true, "memory").tensor, byte & 0xFF);
  });
}

aclError aclrtMemcpy(void* to, size_t capacity, const void* from, size_t count,
                     aclrtMemcpyKind kind) {
  return guarded([&] { submit_copy(to, within(count, capacity), from, kind, nullptr); });
}

aclError aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return guarded([&] { submit_copy(to, within(count, capacity), from, kind, stream); });
}
