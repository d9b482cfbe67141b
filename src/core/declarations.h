// Reads the operator headers, which the build embeds. They are the one place that states an
// operator's argument names, defaults and documentation.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace eaves {

struct Header {
  std::string_view family;
  std::string_view source;
};

/// include/eaves/ops/*.h. Defined in a generated file.
std::span<const Header> operator_headers();

struct Declaration {
  struct Field {
    std::string_view type;
    std::string_view name;
    std::string_view initial;  ///< The default as written, or empty.
  };

  std::string_view family;
  std::string_view name;
  std::string_view result;  ///< The return type; empty for a struct.
  std::string doc;
  std::vector<Field> fields;  ///< Parameters or members.
};

/// The functions and structs of a header. Each starts a line, a function's doc is the `///` lines
/// above it, and no type or default holds a comma or a semicolon.
std::vector<Declaration> parse_declarations(const Header& header);

}  // namespace eaves
