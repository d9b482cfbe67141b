#include "core/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "core/check.h"
#include "core/thread_state.h"

namespace eaves {
namespace {

// Streaming stores write whole cache lines.
constexpr std::size_t kAlignment = 64;

thread_local ThreadState state;

// malloc maps a block this large anew each time, and a fault for each small page would then take
// several times as long as the kernel that fills it.
void ask_for_huge_pages([[maybe_unused]] const Tensor& x) {
#ifdef MADV_HUGEPAGE
  constexpr std::int64_t kHugePage = 2 << 20;
  const std::int64_t bytes = x.numel() * size_of(x.dtype());
  if (bytes < 16 * kHugePage || x.device().kind != Device::cpu) return;
  const std::int64_t skip = -reinterpret_cast<std::intptr_t>(x.data()) & (kHugePage - 1);
  madvise(static_cast<char*>(x.data()) + skip, (bytes - skip) & -kHugePage, MADV_HUGEPAGE);
#endif
}

Tensor from_scratch(const Tensor& like) {
  const auto bytes = static_cast<std::size_t>(like.numel()) * size_of(like.dtype());
  const std::shared_ptr<void> memory = scratch_memory(bytes, like.device());
  if (memory == nullptr) {
    throw Error(Error::Kind::memory, "out of memory for a " + text(like.dtype()) +
                                         " tensor of shape " + text(like.shape()));
  }
  return {memory.get(), like.dtype(), like.shape(), like.strides(), like.device(), memory};
}

}  // namespace

ThreadState& thread_state() { return state; }

const Context& context() { return state.context; }

ContextScope::ContextScope(const Context& next) : previous_(state.context) {
  require(next.threads >= 0, "threads", "zero or more", next.threads, "Context");
  state.context = next;
}

ContextScope::~ContextScope() { state.context = previous_; }

Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) {
  Tensor description(nullptr, dtype, shape, strides, device);
  const Context& now = state.context;
  if (now.shape_only) return description;
  Tensor x = now.allocator != nullptr ? now.allocator->allocate(shape, strides, dtype, device)
                                      : from_scratch(description);
  const bool as_asked = x.shape() == shape && x.strides() == strides && x.dtype() == dtype &&
                        x.device() == device && (x.data() != nullptr || x.numel() == 0);
  require(as_asked, "result", "memory with the layout asked for", "another tensor", "Allocator");
  ask_for_huge_pages(x);
  return x;
}

std::shared_ptr<void> scratch_memory(std::size_t bytes, Device device) {
  const Context& now = state.context;
  if (device.kind == Device::cpu) {
    return {std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment), std::free};
  }
  std::shared_ptr<void> memory;
  if (now.allocator != nullptr) memory = now.allocator->scratch(bytes, device);
  return memory != nullptr ? memory : allocate_on_device(bytes, device, now.stream);
}

Tensor ScratchAllocator::allocate(const Dims& shape, const Dims& strides, DType dtype,
                                  Device device) {
  return from_scratch({nullptr, dtype, shape, strides, device});
}

std::shared_ptr<void> ScratchAllocator::scratch(std::size_t bytes, Device device) {
  return parent_ != nullptr ? parent_->scratch(bytes, device) : nullptr;
}

}  // namespace eaves
