// Attention on gemm, map and reduce, for platforms without a kernel for it. The scores of a block
// of queries go through memory.
#pragma once

#include "platform/optional_jobs.h"

namespace eaves {

/// Takes the kernel's operands, as `[batch..., key heads, their query heads, tokens, channels]`.
void attend_in_steps(const AttentionKernel& job, DType wide, Tensors in, const Tensors& out);

}  // namespace eaves
