// eaves._core: the registry, and calls by way of it. It names no operator.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "core/promotion.h"
#include "core/registry.h"
#include "eaves/error.h"
#include "eaves/platform.h"
#include "python/call.h"
#include "python/groups.h"

namespace eaves::python {
namespace {

using detail::Operator;
using detail::Parameter;

// Most calls need nothing of their kind's Python code, which takes longer than a small kernel.
// None for the others.
nb::object call_plain(const Operator& op, const nb::tuple& arguments) {
  const Kind* kind = plain_kind(arguments);
  if (kind == nullptr) return nb::none();
  std::optional<Call> call;
  try {
    call.emplace(op, *kind, arguments);
  } catch (const Error&) {
    return nb::none();  // The kind may know arrays that cannot be read, such as PyTorch's meta.
  }
  return call->has_values() ? call->plain_results() : nb::none();
}

// The same for an operator with lists, which need not be taken apart in Python, and with `out` or
// changed arguments. It gives a sequence of the results.
nb::object call_plain_lists(const Operator& op, const nb::tuple& given, nb::handle out) {
  nb::list arrays;
  nb::list targets;
  const auto add = [&](nb::handle x, bool is_target) {
    if (is_target) targets.append(x);
    if (is_target || !is_option(x)) arrays.append(x);
  };
  const auto add_all = [&](nb::handle items, bool is_target) {
    for (const nb::handle x : items) add(x, is_target);
  };
  bool has_out = out.is_none();
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    const nb::handle x = given[i];
    if (x.is_none()) continue;
    if (parameter.type == Parameter::tensors && is_sequence(x)) {
      add_all(x, parameter.changed || x.is(out));
      has_out = has_out || x.is(out);
    } else {
      add(x, parameter.changed);
    }
  }
  if (!out.is_none() && !is_sequence(out)) return nb::none();
  if (!has_out) add_all(out, true);
  const bool writes = !out.is_none() || op.result_type == "void";
  const Kind* kind = writes && nb::len(targets) == 0 ? nullptr : plain_kind(arrays, targets);
  if (kind == nullptr) return nb::none();
  std::optional<Call> call;
  try {
    call.emplace(op, *kind, given, arrays.size(), out.is_none() ? nb::handle() : out);
    if (!out.is_none()) call->read_outs(out);
  } catch (const Error&) {
    return nb::none();
  }
  if (!call->has_values()) return nb::none();
  nb::object results = out.is_none() ? call->results() : (call->fill_outs(), nb::borrow(out));
  if (writes) kind->self.attr("mark_changed")(targets);
  return results;
}

// Whether call_plain would take these values.
bool are_plain(const nb::tuple& values) {
  const Kind* kind = plain_kind(values);
  if (kind == nullptr) return false;
  Arrays arrays(*kind, values.size());
  try {
    for (const nb::handle x : values) {
      if (!is_option(x)) arrays.read(x, {});
    }
  } catch (const Error&) {
    return false;
  }
  return arrays.have_values();
}

nb::object default_of(const Parameter& parameter) {
  return std::visit(
      []<class T>(const T& x) -> nb::object {
        if constexpr (std::is_same_v<T, Tensor>) {
          if (!x.is_number()) return nb::none();
          if (is_floating(x.dtype())) return nb::cast(*x.template data<double>());
          return nb::cast(*x.template data<std::int64_t>());
        } else if constexpr (std::is_same_v<T, DType>) {
          return nb::cast(name(x));
        } else if constexpr (std::is_same_v<T, Dims>) {
          return nb::tuple(nb::cast(std::vector(x.begin(), x.end())));
        } else if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, Tensors>) {
          return nb::none();
        } else {
          return nb::cast(x);
        }
      },
      parameter.initial);
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* const types[] = {PyExc_ValueError,  PyExc_TypeError,           PyExc_IndexError,
                               PyExc_MemoryError, PyExc_NotImplementedError, PyExc_RuntimeError};
    PyErr_SetString(types[static_cast<int>(error.kind())], error.what());
  }
}

void define(nb::module_& m) {
  nb::register_exception_translator(translate);
  // PyTorch keeps replaced kernels, and so the operators that they call, past the interpreter's
  // end.
  nb::set_leak_warnings(false);

  nb::class_<Parameter>(m, "Parameter")
      .def_ro("name", &Parameter::name)
      .def_ro("required", &Parameter::required)
      .def_ro("keyword_only", &Parameter::keyword_only)
      .def_ro("changed", &Parameter::changed)
      .def_ro("takes_one", &Parameter::takes_one)
      .def_prop_ro("default", default_of)
      .def_prop_ro("type", [](const Parameter& parameter) {
        constexpr const char* kNames[] = {"",      "tensor", "bool",   "int",     "float", "str",
                                          "dtype", "dims",   "floats", "tensors", "ints"};
        return kNames[parameter.type];
      });

  nb::class_<Operator>(m, "Operator")
      .def_ro("name", &Operator::name)
      .def_ro("family", &Operator::family)
      .def_ro("doc", &Operator::doc)
      .def_ro("parameters", &Operator::parameters)
      .def_ro("result_type", &Operator::result_type)
      .def_ro("results", &Operator::results)
      .def("with_lists", &detail::with_lists, nb::keep_alive<0, 1>())
      .def("call",
           [](const Operator& op, nb::handle kind, const nb::tuple& arguments) {
             return Call(op, Kind(kind), arguments).results();
           })
      .def("call_plain", call_plain)
      .def("call_plain_lists", call_plain_lists, nb::arg(), nb::arg().none())
      .def("call_into",
           [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
              const nb::tuple& outs) {
             const Kind known(kind);
             Call call(op, known, arguments);
             call.read_outs(outs);
             call.fill_outs();
           })
      .def("jvp",
           [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
              const std::vector<int>& chosen, const nb::tuple& tangents, bool values) {
             return Call(op, Kind(kind), arguments).jvp(chosen, tangents, values);
           })
      .def("vjp", [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
                     const std::vector<int>& chosen, const nb::tuple& grads) {
        return Call(op, Kind(kind), arguments).vjp(chosen, grads);
      });

  define_groups(m);
  m.def("operators", &detail::operators, nb::rv_policy::reference);
  m.def("add_plain_type", &add_plain_type);
  m.def("are_plain", &are_plain);
  m.def("version", &version);
  m.def("platform", &platform);
  m.def("platforms", &platforms);
  m.def("cache_bytes", &cache_bytes);
}

}  // namespace
}  // namespace eaves::python

NB_MODULE(_core, m) { eaves::python::define(m); }
