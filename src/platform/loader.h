// Inside libeaves: loads the kernel modules and finds kernels in them.
#pragma once

#include <atomic>

#include "eaves/tensor.h"
#include "platform/plan.h"

namespace eaves {

/// Names a kernel, and remembers where each kind of device has it.
struct KernelSlot {
  const char* unit;
  const std::type_info* type;
  std::atomic<Kernel> found[2] = {};
};

/// Throws if the device's module is missing, or lacks the kernel.
Kernel find_kernel(KernelSlot& slot, Device::Kind kind);

}  // namespace eaves
