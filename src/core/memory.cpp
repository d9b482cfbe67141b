#include "core/memory.h"

#include <cstdlib>

#include "core/check.h"
#include "eaves/context.h"

namespace eaves {
namespace {

// Streaming stores write whole cache lines.
constexpr std::size_t kAlignment = 64;

thread_local Context current_context;

}  // namespace

const Context& context() { return current_context; }

ContextScope::ContextScope(const Context& next) : previous_(current_context) {
  require(next.threads >= 0, "threads", "zero or more", next.threads, "Context");
  current_context = next;
}

ContextScope::~ContextScope() { current_context = previous_; }

Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) {
  Tensor description(nullptr, dtype, shape, strides, device);
  const Context& now = current_context;
  if (now.shape_only) return description;
  if (now.allocator != nullptr) {
    Tensor x = now.allocator->allocate(shape, strides, dtype, device);
    const bool as_asked = x.shape() == shape && x.strides() == strides && x.dtype() == dtype &&
                          x.device() == device && (x.data() != nullptr || x.numel() == 0);
    require(as_asked, "result", "memory with the layout asked for", "another tensor", "Allocator");
    return x;
  }
  const auto bytes = static_cast<std::size_t>(description.numel()) * size_of(dtype);
  std::shared_ptr<void> memory;
  if (device.kind != Device::cpu) {
    memory = allocate_on_device(bytes, device, now.stream);
  } else if (void* p = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment)) {
    memory.reset(p, std::free);
  } else {
    throw Error(Error::Kind::memory,
                "out of memory for a " + text(dtype) + " tensor of shape " + text(shape));
  }
  return {memory.get(), dtype, shape, strides, device, memory};
}

}  // namespace eaves
