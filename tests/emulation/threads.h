#pragma once

#include <cuda_runtime.h>

namespace emulation {

inline constexpr std::size_t kSharedBytes = 48 << 10;
inline constexpr unsigned kMostThreads = 1024;

/// Runs every thread of a launch. False if one failed an assertion.
bool run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulation
