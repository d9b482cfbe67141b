// The host, and lists of integers to and from it.
#pragma once

#include <vector>

#include "core/check.h"

namespace eaves {

/// Whether the caller's threads do a device's work. Its values can then be read without waiting,
/// and a few long tasks suit it better than many short ones.
constexpr bool is_host(Device device) { return device.kind == Device::cpu; }

/// The values of an integer tensor. It waits for a GPU.
std::vector<std::int64_t> read_integers(const Tensor& x, Site site);

/// An int64 tensor of `values`. They may be missing in shape-only mode.
Tensor tensor_of(const std::vector<std::int64_t>& values, const Dims& shape, Device device,
                 Site site);

}  // namespace eaves
