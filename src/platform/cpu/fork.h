#pragma once

#include <omp.h>
#include <pthread.h>

namespace eaves::cpu {

/// Comes before any use of OpenMP's threads. A child of fork() has none of them, and libgomp would
/// wait for them for ever.
inline void prepare_for_fork() {
  [[maybe_unused]] static const int handler =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace eaves::cpu
