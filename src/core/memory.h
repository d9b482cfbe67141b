#pragma once

#include <cstddef>
#include <memory>

#include "eaves/tensor.h"

namespace eaves {

/// A tensor from the context's allocator, or one without data in shape-only mode.
Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device);

/// Memory on a device other than the CPU. The platform layer defines it.
std::shared_ptr<void> allocate_on_device(std::size_t bytes, Device device, void* stream);

}  // namespace eaves
