// Every operator, callable by name. The doors other than C++ are built on this.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves::detail {

/// An argument. std::monostate leaves an optional one out.
using Value = std::variant<std::monostate, Tensor, bool, std::int64_t, double, std::string, DType,
                           Dims, std::vector<double>, Tensors, std::vector<std::int64_t>>;

struct Parameter {
  /// The alternatives of Value, in order.
  enum Type { tensor = 1, boolean, integer, real, string, dtype, dims, reals, tensors, integers };

  Type type;
  Value initial = {};
  std::string name = {};
  bool required = false;
  bool keyword_only = false;  ///< A member of the options aggregate.
  bool changed = false;       ///< A Target, or Targets.
  bool takes_one = false;     ///< Operands: one tensor may stand for the list.
};

struct Operator {
  std::string name;
  std::string family;
  std::string doc;
  std::vector<Parameter> parameters;
  std::string result_type;           ///< "Tensor", "Tensors", "void" or a struct's name.
  std::vector<std::string> results;  ///< The members of that struct.

  /// Takes a value for each parameter.
  std::function<Tensors(std::span<const Value> arguments)> call;
};

/// In order of name.
const std::vector<Operator>& operators();

/// `op` for lists of these lengths, with a tensor parameter such as "tensors[2]" for each item.
/// Doors then need no other handling of lists.
Operator with_lists(const Operator& op, const std::vector<std::size_t>& lengths);

}  // namespace eaves::detail
#pragma GCC visibility pop

namespace eaves {

/// What an operator's definition tells the registry; its declaration tells the rest.
struct Definition {
  using Function = void (*)();

  const char* name;
  Function function;
  std::vector<detail::Parameter> (*parameters)();
  std::vector<Tensor> (*call)(Function, std::span<const detail::Value>);
};

bool register_operator(const Definition& definition);

/// For messages: the name of the operator's `index`th tensor parameter.
std::string tensor_parameter_name(std::string_view op, int index);

}  // namespace eaves
