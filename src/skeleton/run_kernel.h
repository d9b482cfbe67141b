#pragma once

#include "core/check.h"
#include "core/memory.h"
#include "eaves/platform.h"
#include "platform/loader.h"

namespace eaves {

/// Completes the plan from the context, and runs it. Errors are given the operator's name.
inline void run_kernel(KernelSlot& slot, Plan& plan, const void* functor, Site site, Device device,
                       const Context& now) {
  plan.threads = now.threads;
  plan.cache_bytes = cache_bytes();
  plan.device = device.index;
  plan.stream = now.stream;
  plan.site = site;
  plan.scratch = [](std::size_t bytes, int gpu) {
    return scratch_memory(bytes, {Device::cuda, gpu});
  };
  Kernel kernel = slot.found[device.kind].load(std::memory_order_acquire);
  if (kernel == nullptr) kernel = find_kernel(slot, device.kind);
  try {
    kernel(plan, functor);
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::memory, text(site) + ": out of memory for scratch");
  } catch (const Error& error) {
    throw Error(error.kind(), text(site) + ": " + error.what());
  }
}

}  // namespace eaves
