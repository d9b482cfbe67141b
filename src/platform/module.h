// Inside a kernel module: the list of its kernels.
#pragma once

#include "platform/plan.h"

namespace eaves {

// GCC builds each operator file as a whole program, and would give each a list of its own.
#if __has_attribute(externally_visible)
__attribute__((externally_visible))
#endif
inline Module this_module = {};

/// A static one of these puts a kernel on the list while the module loads.
struct Registration : KernelEntry {
  Registration(const char* source, const std::type_info& tag, Kernel kernel)
      : KernelEntry{source, &tag, kernel, this_module.kernels} {
    this_module.kernels = this;
  }
};

}  // namespace eaves

extern "C" __attribute__((visibility("default"))) const eaves::Module* eaves_module();
