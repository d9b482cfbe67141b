// Streams all share one queue: the calling thread on the CPU, and CUDA's default stream on a GPU.
#pragma once

#include <functional>

#include "aclnn/status.h"

namespace eaves::acl {

using Work = std::function<void()>;

/// Throws unless `stream` is null or live.
bool is_capturing(aclrtStream stream);

/// Runs `work` now, or if the stream is capturing, whenever its graph runs.
void submit(aclrtStream stream, Work work);

}  // namespace eaves::acl
