#pragma once

#include "skeleton/launch.h"
#include "skeleton/reduce.h"

namespace eaves {

/// The JVP and backward of reduce().
Rules reduction_rules(const Reduction& reduction);

}  // namespace eaves
