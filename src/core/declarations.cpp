#include "core/declarations.h"

#include <algorithm>
#include <utility>

namespace eaves {
namespace {

using Text = std::string_view;

Text trim(Text s) {
  s.remove_prefix(std::min(s.find_first_not_of(" \n"), s.size()));
  return s.substr(0, s.find_last_not_of(" \n") + 1);
}

// Removes and returns what stands before the first `end`, and drops that too.
Text take(Text& s, Text end) {
  const Text head = s.substr(0, s.find(end));
  s.remove_prefix(std::min(head.size() + end.size(), s.size()));
  return trim(head);
}

// "const Tensor& x" gives "Tensor" and "x".
std::pair<Text, Text> type_and_name(Text s) {
  const std::size_t gap = s.find_last_of(" \n");
  Text type = trim(s.substr(0, gap));
  if (type.starts_with("const ")) type = type.substr(6, type.size() - 7);
  return {type, s.substr(gap + 1)};
}

std::vector<Declaration::Field> parse_fields(Text list, Text separator) {
  std::vector<Declaration::Field> fields;
  while (!list.empty()) {
    Text item = take(list, separator);
    while (item.starts_with("//")) take(item, "\n"), item = trim(item);
    const auto [type, name] = type_and_name(take(item, "="));
    fields.push_back({type, name, trim(item)});
  }
  return fields;
}

}  // namespace

std::vector<Declaration> parse_declarations(const Header& header) {
  std::vector<Declaration> found;
  std::string doc;
  for (Text rest = header.source; !rest.empty();) {
    if (rest.starts_with("///")) {
      doc += (doc.empty() ? "" : "\n") + std::string(trim(take(rest, "\n").substr(3)));
    } else if (rest.starts_with("struct ")) {
      const Text name = type_and_name(take(rest, "{")).second;
      found.push_back(
          {header.family, name, {}, std::exchange(doc, {}), parse_fields(take(rest, "\n};"), ";")});
    } else if (!doc.empty() && !rest.starts_with("using ")) {
      const auto [result, name] = type_and_name(take(rest, "("));
      found.push_back({header.family, name, result, std::exchange(doc, {}),
                       parse_fields(take(rest, ");"), ",")});
    } else {
      take(rest, "\n");
      doc.clear();
    }
  }
  return found;
}

}  // namespace eaves
