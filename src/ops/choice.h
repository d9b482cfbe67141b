#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/check.h"

namespace eaves {

/// The place of `given` among `names`, which must have it.
inline int choice_of(std::string_view given, std::initializer_list<std::string_view> names,
                     std::string_view argument, Site site = EAVES_CALLER) {
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string listed;
  for (const std::string_view& name : names) {
    if (!listed.empty()) listed += &name + 1 == names.end() ? " or " : ", ";
    listed += name;
  }
  fail(Error::Kind::value, site, argument, listed, given);
}

}  // namespace eaves
