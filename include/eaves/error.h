#pragma once

#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace eaves {

/// What every eaves function throws. The message names the operator and the argument, what was
/// expected and what came. Outputs are untouched when it is thrown.
class Error : public std::runtime_error {
 public:
  enum class Kind {
    value,        ///< A bad shape, size or option.
    type,         ///< A bad dtype, or a missing argument.
    index,        ///< An axis or index out of range.
    memory,       ///< An allocation failed.
    unsupported,  ///< Valid, but not implemented here.
    device,       ///< The GPU failed, perhaps in an earlier call. Outputs are then unspecified.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace eaves
#pragma GCC visibility pop
