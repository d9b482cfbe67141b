// The sizes of the machine's cache and memory.
#include <cstdlib>
#include <fstream>
#include <string>

#include "core/check.h"
#include "eaves/platform.h"
#include "platform/loader.h"
#include "platform/optional_jobs.h"

namespace eaves {

std::int64_t cache_bytes() {
  static const std::int64_t bytes = [] {
    if (const char* given = std::getenv("EAVES_CACHE_BYTES")) {
      char* end = nullptr;
      const std::int64_t size = std::strtoll(given, &end, 10);
      require(size > 0 && *end == '\0', "EAVES_CACHE_BYTES", "a positive integer", given,
              "environment");
      return size;
    }
    // sysconf adds up the caches of all core complexes on some CPUs; a core reaches only its own.
    for (const std::string level : {"3", "2"}) {
      std::int64_t kib = 0;
      std::ifstream("/sys/devices/system/cpu/cpu0/cache/index" + level + "/size") >> kib;
      if (kib > 0) return kib << 10;
    }
    return std::int64_t{32} << 20;
  }();
  return bytes;
}

MemoryInfo memory_info(Device device) {
  MemoryInfo info = {};
  if (device.kind != Device::cpu) {
    static KernelSlot slot = {"", &typeid(MemoryKernel)};
    Plan plan;
    plan.device = device.index;
    const MemoryKernel job = {&info.free, &info.total};
    find_kernel(slot, device.kind)(plan, &job);
    return info;
  }
  // Unlike sysconf's figure, this counts the file cache as free.
  std::ifstream file("/proc/meminfo");
  std::string field;
  for (std::int64_t kib = 0; file >> field >> kib; file.ignore(64, '\n')) {
    if (field == "MemTotal:") info.total = kib << 10;
    if (field == "MemAvailable:") info.free = kib << 10;
  }
  if (info.total == 0) throw Error(Error::Kind::unsupported, "could not read /proc/meminfo");
  return info;
}

}  // namespace eaves
