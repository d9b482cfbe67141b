#pragma once

#include "ops/operator.h"

/// Defines and registers the operator that applies the numbers' function of the same name.
#define EAVES_FUNCTION_OP(name)                                   \
  namespace {                                                     \
  struct Map_##name : Listed {                                    \
    EAVES_FN auto operator()(auto x) const { return name(x); }    \
  };                                                              \
  }                                                               \
  Tensor name(const Tensor& x) { return map(Map_##name{}, {x}); } \
  EAVES_OP(name)
