#include "distributed/named_groups.h"

namespace eaves {
namespace {

Group (*find_group)(const std::string&) = nullptr;

}  // namespace

void detail::find_groups_with(Group (*find)(const std::string&)) { find_group = find; }

void describe(std::vector<detail::Parameter>& out, const Group& /*initial*/, bool is_option) {
  out.push_back({.type = detail::Parameter::string, .keyword_only = is_option});
}

void unbox(Group& out, const detail::Value*& next) {
  const auto* name = std::get_if<std::string>(next++);
  out = find_group != nullptr ? find_group(name != nullptr ? *name : "") : Group();
}

}  // namespace eaves
