// Turns a typed operator into the registry's untyped form.
#pragma once

#include <optional>
#include <tuple>
#include <type_traits>

#include "core/registry.h"

namespace eaves::boxing {

using detail::Parameter;
using detail::Value;

/// References to the members of an aggregate, such as an operator's options.
template <class T>
auto members(T& x) {
  using U = std::remove_const_t<T>;
  // clang-format off
#define EAVES_TIE(...) { auto& [__VA_ARGS__] = x; return std::tie(__VA_ARGS__); }
  if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l, m)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k, l)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j, k)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i, j)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h, i)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g, h)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f, g)
  else if constexpr (requires { U{{}, {}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e, f)
  else if constexpr (requires { U{{}, {}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d, e)
  else if constexpr (requires { U{{}, {}, {}, {}}; }) EAVES_TIE(a, b, c, d)
  else if constexpr (requires { U{{}, {}, {}}; }) EAVES_TIE(a, b, c)
  else if constexpr (requires { U{{}, {}}; }) EAVES_TIE(a, b)
  else EAVES_TIE(a)
#undef EAVES_TIE
  // clang-format on
}

template <class T>
void describe(std::vector<Parameter>& out, const T& initial, bool is_option) {
  if constexpr (std::is_aggregate_v<T>) {
    std::apply([&](auto&... m) { (describe(out, m, true), ...); }, members(initial));
  } else if constexpr (requires { initial.has_value(); }) {
    describe(out, initial.value_or(typename T::value_type{}), is_option);
    if (!initial) out.back().initial = std::monostate{};
  } else {
    const Value value(std::in_place_type<T>, initial);
    out.push_back({static_cast<Parameter::Type>(value.index()), value});
    out.back().keyword_only = is_option;
  }
}

template <class T>
void unbox(T& out, const Value*& next) {
  if constexpr (std::is_aggregate_v<T>) {
    std::apply([&](auto&... m) { (unbox(m, next), ...); }, members(out));
  } else if (next->index() == 0) {
    out = T();
    ++next;
  } else if constexpr (requires { out.has_value(); }) {
    unbox(out.emplace(), next);
  } else {
    out = std::get<T>(*next++);
  }
}

/// It is compiled once for all the operators of a file that have one signature.
template <class Result, class... Args>
struct Boxed {
  static std::vector<Parameter> parameters() {
    std::vector<Parameter> out;
    (describe(out, std::decay_t<Args>{}, false), ...);
    return out;
  }

  static std::vector<Tensor> call(Definition::Function erased, std::span<const Value> values) {
    const auto f = reinterpret_cast<Result (*)(Args...)>(erased);
    std::tuple<std::decay_t<Args>...> arguments;
    const Value* next = values.data();
    std::apply([&](auto&... a) { (unbox(a, next), ...); }, arguments);
    if constexpr (std::is_void_v<Result>) {
      std::apply(f, arguments);
      return {};
    } else if constexpr (std::is_same_v<Result, Tensors>) {
      return std::apply(f, arguments);
    } else if constexpr (std::is_aggregate_v<Result>) {
      Result result = std::apply(f, arguments);
      Tensors all = std::apply([](auto&... m) { return Tensors{m...}; }, members(result));
      while (!all.back().defined())
        all.pop_back();  // Results that these arguments do not call for.
      return all;
    } else {
      return {std::apply(f, arguments)};
    }
  }
};

template <class Result, class... Args>
Definition define(const char* name, Result (*f)(Args...)) {
  using Box = Boxed<Result, Args...>;
  return {name, reinterpret_cast<Definition::Function>(f), Box::parameters, Box::call};
}

}  // namespace eaves::boxing

/// Registers an operator.
#define EAVES_OP(op)                                      \
  [[maybe_unused]] static const bool op##_is_registered = \
      ::eaves::register_operator(boxing::define(#op, &(op)))
