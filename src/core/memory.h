#pragma once

#include <cstddef>
#include <memory>

#include "eaves/context.h"

namespace eaves {

/// A tensor from the context's allocator, or one without data in shape-only mode.
Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device);

/// Memory that is no result: from the heap, or on a GPU the allocator's scratch or else the pool.
std::shared_ptr<void> scratch_memory(std::size_t bytes, Device device);

/// Makes every tensor from the scratch of `parent`, which may be null.
class ScratchAllocator : public Allocator {
 public:
  explicit ScratchAllocator(Allocator* parent) : parent_(parent) {}

  Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) override;
  std::shared_ptr<void> scratch(std::size_t bytes, Device device) override;

 private:
  Allocator* parent_;
};

/// Memory from a GPU's stream-ordered pool. The platform layer defines it.
std::shared_ptr<void> allocate_on_device(std::size_t bytes, Device device, void* stream);

}  // namespace eaves
