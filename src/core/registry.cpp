#include "core/registry.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <stdexcept>

#include "core/declarations.h"
#include "core/promotion.h"

namespace eaves {
namespace {

using detail::Operator;
using detail::Parameter;
using detail::Value;
using Declarations = std::map<std::string_view, Declaration>;

std::vector<Definition>& definitions() {
  static std::vector<Definition> all;
  return all;
}

template <class T>
T parse_number(std::string_view literal) {
  T value = 0;
  if (std::from_chars(literal.begin(), literal.end(), value).ptr != literal.end()) {
    throw std::logic_error("the default " + std::string(literal) + " is not a plain literal");
  }
  return value;
}

Value parse_default(std::string_view literal, Parameter::Type type) {
  if (literal.empty() || literal == "{}") return {};
  if (type == Parameter::boolean) return literal == "true";
  if (type == Parameter::string) return std::string(literal.substr(1, literal.size() - 2));
  if (type == Parameter::integer) return parse_number<std::int64_t>(literal);
  if (type == Parameter::tensor) return Tensor(parse_number<std::int64_t>(literal));
  if (type == Parameter::real) return parse_number<double>(literal);
  throw std::logic_error("the default " + std::string(literal) + " belongs in the options");
}

void name_after(const Declaration::Field& field, Parameter& parameter) {
  parameter.name = field.name;
  parameter.changed = field.type.starts_with("Target");
  parameter.takes_one = field.type == "Operands";
}

// A launch deep inside an operator may be what refuses a storage dtype. The caller should hear of
// the operator and the argument that it knows.
void blame_storage(const char* name, std::span<const Value> arguments) {
  const Operator& op = *std::ranges::find(detail::operators(), name, &Operator::name);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto check = [&](DType dtype) {
      if (is_storage(dtype)) fail_storage(dtype, op.parameters[i].name, name);
    };
    if (const auto* dtype = std::get_if<DType>(&arguments[i])) check(*dtype);
    if (const auto* x = std::get_if<Tensor>(&arguments[i])) check(x->dtype());
    if (const auto* list = std::get_if<Tensors>(&arguments[i])) {
      for (const Tensor& x : *list) check(x.dtype());
    }
  }
}

Tensors call(const Definition& definition, std::span<const Value> arguments) {
  try {
    return definition.call(definition.function, arguments);
  } catch (const Error& error) {
    const bool is_own = std::string_view(error.what()).starts_with(text(definition.name) + ":");
    if (error.kind() == Error::Kind::type && !is_own) blame_storage(definition.name, arguments);
    throw;
  }
}

Operator describe(const Definition& definition, const Declarations& declared) {
  const auto found = declared.find(definition.name);
  if (found == declared.end()) {
    throw std::logic_error(std::string(definition.name) + " has no documented declaration");
  }
  const Declaration& function = found->second;
  Operator op;
  op.name = function.name;
  op.family = function.family;
  op.doc = function.doc;
  op.parameters = definition.parameters();
  op.result_type = function.result;
  op.call = [definition](std::span<const Value> arguments) { return call(definition, arguments); };

  std::size_t next = 0;
  for (const Declaration::Field& field : function.fields) {
    if (op.parameters.at(next).keyword_only) {
      for (const auto& member : declared.at(field.type).fields) {
        name_after(member, op.parameters.at(next++));
      }
    } else {
      Parameter& parameter = op.parameters[next++];
      name_after(field, parameter);
      parameter.required = field.initial.empty();
      parameter.initial = parse_default(field.initial, parameter.type);
    }
  }
  if (function.result != "Tensor" && function.result != "Tensors" && function.result != "void") {
    for (const auto& member : declared.at(function.result).fields) {
      op.results.emplace_back(member.name);
    }
  }
  return op;
}

std::vector<Operator> describe_all() {
  Declarations declared;
  for (const Header& header : operator_headers()) {
    for (const Declaration& one : parse_declarations(header)) declared[one.name] = one;
  }
  std::vector<Operator> all;
  for (const Definition& definition : definitions()) all.push_back(describe(definition, declared));
  std::ranges::sort(all, {}, &Operator::name);
  return all;
}

}  // namespace

const std::vector<Operator>& detail::operators() {
  static const std::vector<Operator> all = describe_all();
  return all;
}

Operator detail::with_lists(const Operator& op, const std::vector<std::size_t>& lengths) {
  Operator flat = op;
  flat.parameters.clear();
  std::size_t list = 0;
  for (const Parameter& parameter : op.parameters) {
    if (parameter.type != Parameter::tensors) {
      flat.parameters.push_back(parameter);
      continue;
    }
    for (std::size_t i = 0; i < lengths.at(list); ++i) {
      const std::string name = parameter.name + "[" + std::to_string(i) + "]";
      flat.parameters.push_back({Parameter::tensor, {}, name, true, false, parameter.changed});
    }
    ++list;
  }
  flat.call = [&op, lengths](std::span<const Value> arguments) {
    std::vector<Value> grouped;
    auto next = arguments.begin();
    auto length = lengths.begin();
    for (const Parameter& parameter : op.parameters) {
      if (parameter.type != Parameter::tensors) {
        grouped.push_back(*next++);
        continue;
      }
      Tensors items(*length++);
      for (Tensor& item : items) item = std::get<Tensor>(*next++);
      grouped.emplace_back(std::move(items));
    }
    return op.call(grouped);
  };
  return flat;
}

bool register_operator(const Definition& definition) {
  definitions().push_back(definition);
  return true;
}

std::string tensor_parameter_name(std::string_view op, int index) {
  const auto found = std::ranges::find(detail::operators(), op, &Operator::name);
  if (found != detail::operators().end()) {
    int seen = 0;
    for (const Parameter& parameter : found->parameters) {
      if (parameter.type == Parameter::tensor && seen++ == index) return parameter.name;
    }
  }
  return "operand " + std::to_string(index + 1);
}

}  // namespace eaves
