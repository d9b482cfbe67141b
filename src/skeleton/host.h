#pragma once

#include "eaves/tensor.h"

namespace eaves {

/// Whether the caller's threads do a device's work. Its values can then be read without waiting,
/// and a few long tasks suit it better than many short ones.
constexpr bool is_host(Device device) { return device.kind == Device::cpu; }

}  // namespace eaves
