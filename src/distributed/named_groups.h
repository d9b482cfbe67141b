// In the registry a group goes by a name, so that doors and recorded graphs need no type for it.
#pragma once

#include "core/registry.h"
#include "eaves/group.h"

#pragma GCC visibility push(default)
namespace eaves::detail {

/// Sets what gives the group of a name. A group that is left out has the empty name.
void find_groups_with(Group (*find)(const std::string& name));

}  // namespace eaves::detail
#pragma GCC visibility pop

namespace eaves {

// For core/boxing.h.
void describe(std::vector<detail::Parameter>& out, const Group& initial, bool is_option);
void unbox(Group& out, const detail::Value*& next);

}  // namespace eaves
