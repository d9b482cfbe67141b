// Physical memory is a file in memory, so that it keeps its contents between mappings.
#include <sys/mman.h>
#include <unistd.h>

#include "aclnn/blocks.h"
#include "aclnn/devices.h"

namespace eaves::acl {
namespace {

constexpr std::size_t kGranularity = 2 << 20;
constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Physical {
  static constexpr const char* kWhat = "an aclrtDrvMemHandle";
  std::shared_ptr<const int> file;
  std::size_t size;
};

// Checking a range and then changing it is one step.
std::mutex mapping_lock;

void expect_cpu() {
  expect_supported(device().kind == Device::cpu, "EAVES_ACL_DEVICE", "cpu for virtual memory");
}

void expect_properties(const aclrtPhysicalMemProp* properties) {
  expect_cpu();
  expect_device(given(properties, "properties")->location.id, "location.id");
}

void expect_granular(std::size_t bytes, std::size_t least, std::string_view argument) {
  expect(bytes % kGranularity == 0 && bytes >= least && bytes < std::size_t{1} << 58, argument,
         "a multiple of the granularity, " + std::to_string(kGranularity), std::to_string(bytes));
}

void* mapped(void* address, std::size_t size, int access, int flags, int file = -1,
             std::size_t offset = 0) {
  void* start = mmap(address, size, access, flags, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) throw std::bad_alloc();
  return start;
}

}  // namespace
}  // namespace eaves::acl

using namespace eaves::acl;

aclError aclrtMemGetAllocationGranularity(const aclrtPhysicalMemProp* properties,
                                          aclrtMemGranularityOptions /*option*/,
                                          size_t* granularity) {
  return guarded([&] {
    expect_properties(properties);
    *given(granularity, "granularity") = kGranularity;
  });
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                             const aclrtPhysicalMemProp* properties, uint64_t /*flags*/) {
  return guarded([&] {
    given(handle, "handle");
    expect_properties(properties);
    expect_granular(size, 1, "size");
    const auto closed = [](const int* file) { close(*file), delete file; };
    const std::shared_ptr<const int> file(new int(memfd_create("eaves", MFD_CLOEXEC)), closed);
    if (ftruncate(*file, static_cast<off_t>(size)) != 0) throw std::bad_alloc();
    *handle = Handles<Physical>::add({file, size});
  });
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  return guarded([&] { Handles<Physical>::take(handle, "handle"); });
}

aclError aclrtReserveMemAddress(void** base, size_t size, size_t alignment, void* wanted,
                                uint64_t /*flags*/) {
  return guarded([&] {
    given(base, "base");
    expect_cpu();
    expect(size > 0 && size < size_t{1} << 58, "size", "from 1 to 2^58", std::to_string(size));
    expect_supported(wanted == nullptr, "wanted", "null");
    expect_supported(alignment == 0 || kGranularity % alignment == 0, "alignment",
                     "0, or a divisor of the granularity");
    const size_t rounded = (size + kGranularity - 1) / kGranularity * kGranularity;
    const size_t room = rounded + kGranularity;
    const std::shared_ptr<void> range(mapped(nullptr, room, PROT_NONE, kReserved),
                                      [room](void* start) { munmap(start, room); });
    char* start = static_cast<char*>(range.get()) + (-address_of(range.get()) & (kGranularity - 1));
    client_memory().reserved.add(start, rounded, range);
    *base = start;
  });
}

aclError aclrtReleaseMemAddress(void* base) {
  return guarded([&] {
    const std::scoped_lock held(mapping_lock);
    ClientMemory& memory = client_memory();
    const size_t size = memory.reserved.size_at(base);
    expect(size == 0 || !memory.mapped.meet(address_of(base), size), "base",
           "a range without mappings", "one that has some");
    memory.reserved.remove(base, "base");
  });
}

aclError aclrtMapMem(void* address, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t /*flags*/) {
  return guarded([&] {
    const auto physical = Handles<Physical>::find(handle, "handle");
    const std::uintptr_t start = address_of(given(address, "address"));
    expect_granular(start, 0, "address");
    expect_granular(size, 1, "size");
    expect_granular(offset, 0, "offset");
    expect(offset + size <= physical->size, "size", "a part of the handle's memory",
           std::to_string(size));
    const std::scoped_lock held(mapping_lock);
    ClientMemory& memory = client_memory();
    expect(memory.reserved.cover(start, size) && !memory.mapped.meet(start, size), "address",
           "a range that is reserved, and not yet mapped", "another");
    mapped(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, *physical->file, offset);
    memory.mapped.add(address, size);
  });
}

aclError aclrtUnmapMem(void* address) {
  return guarded([&] {
    const std::scoped_lock held(mapping_lock);
    const size_t size = client_memory().mapped.size_at(address);
    client_memory().mapped.remove(address, "address");
    mapped(address, size, PROT_NONE, kReserved | MAP_FIXED);
  });
}
