#pragma once

#include <cuda_runtime.h>

namespace emulation {

inline constexpr std::size_t kSharedBytes = 99 << 10;  ///< The least that a GPU can give.
inline constexpr unsigned kMostThreads = 1024;

/// Runs every thread of a launch. False if one failed an assertion.
bool run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulation
