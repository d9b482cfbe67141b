#pragma once

#include "aclnn/status.h"

namespace eaves::acl {

/// What device 0 is in this process.
Device device();

void expect_device(std::int64_t id, std::string_view argument);

/// Waits for all work so far.
void finish();

}  // namespace eaves::acl
