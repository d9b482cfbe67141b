#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// The library's version, such as "0.1.0".
std::string_view version();

/// The CPU platform in use: "avx512", "avx2", "neon" or "baseline". It is the best that the CPU
/// has, unless the environment variable EAVES_PLATFORM names another.
std::string_view platform();

/// The CPU platforms that this build has and this CPU can run, best first.
std::vector<std::string_view> platforms();

/// The size of the CPU's last-level cache, or the environment variable EAVES_CACHE_BYTES. Larger
/// results are written past the caches.
std::int64_t cache_bytes();

struct MemoryInfo {
  std::int64_t free;
  std::int64_t total;
};

/// The bytes of memory that a GPU has, or the host.
MemoryInfo memory_info(Device device);

}  // namespace eaves
#pragma GCC visibility pop
