// Operator files are compiled into libeaves, and again into each platform's module. In libeaves,
// kernel<Tag>() names a kernel to look up. In a module it instantiates and registers that kernel,
// and the linker then drops the operator function around it.
#pragma once

#include "platform/loader.h"

#ifdef EAVES_PLATFORM_HEADER
#include EAVES_PLATFORM_HEADER
#include "platform/module.h"
#endif

// The build names each file that has functors.
#ifndef EAVES_UNIT
#define EAVES_UNIT ""
#endif

namespace eaves {

#ifdef EAVES_PLATFORM_HEADER

template <class Tag>
inline const Registration registration(EAVES_UNIT, typeid(Tag), &Implementation<Tag>::run);

template <class Tag>
KernelSlot* kernel() {
  // Kernels without a functor are in every module already.
  if constexpr (requires { &Implementation<Tag>::run; }) static_cast<void>(&registration<Tag>);
  return nullptr;
}

#else

template <class Tag>
KernelSlot* kernel() {
  static KernelSlot slot = {EAVES_UNIT, &typeid(Tag)};
  return &slot;
}

#endif

}  // namespace eaves
