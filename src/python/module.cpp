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
#include "eaves/transform.h"
#include "python/arrays.h"

namespace eaves::python {
namespace {

using detail::Operator;
using detail::Parameter;
using detail::Value;

std::int64_t to_integer(nb::handle x, const Place& place) {
  if (PyIndex_Check(x.ptr()) == 0 || PyBool_Check(x.ptr())) place.fail("an integer", x);
  const std::int64_t value = PyLong_AsLongLong(x.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    place.fail("an integer that fits in 64 bits", x);
  }
  return value;
}

double to_real(nb::handle x, const Place& place) {
  const double value = PyFloat_AsDouble(x.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    place.fail("a number", x);
  }
  return value;
}

// One call from Python: its arguments, and the context that it runs in.
class Call {
 public:
  Call(const Operator& op, const Kind& kind, const nb::tuple& arguments)
      : op_(op),
        arrays_(kind, arguments.size() > 8 ? 2 * arguments.size() : 3),
        scope_({.allocator = arrays_.allocates() ? &arrays_ : nullptr,
                .stream = kind.stream,
                .shape_only = kind.shape_only}) {
    if (arguments.size() != op.parameters.size()) throw nb::type_error("wrong number of arguments");
    values_.reserve(arguments.size());
    for (const Parameter& parameter : op.parameters) {
      values_.push_back(to_value(parameter, arguments[values_.size()]));
    }
  }

  nb::object results() {
    return to_python(released([&] { return op_.call(values_); }));
  }

  // A single result is not put in a list. None if an array is not in the CPU's memory.
  nb::object plain_results() {
    if (!arrays_.are_on_cpu()) return nb::none();
    const Tensors results = released([&] { return op_.call(values_); });
    return results.size() == 1 ? arrays_.to_python(results[0]) : to_python(results);
  }

  void results_into(const nb::tuple& outs) {
    Tensors targets;
    for (const nb::handle out : outs) targets.push_back(arrays_.read(out, {op_.name, "out"}, true));
    released([&] { return into(targets, [&] { return op_.call(values_); }), 0; });
  }

  nb::object jvp(const std::vector<int>& chosen, const nb::tuple& tangents, bool values) {
    const Tensors seeds = to_tensors(tangents, "tangents");
    const Tensors inputs = inputs_at(chosen);
    const Jvp both =
        released([&] { return eaves::jvp(function_of(chosen), inputs, seeds, {values}); });
    return nb::make_tuple(to_python(both.values), to_python(both.tangents));
  }

  nb::object vjp(const std::vector<int>& chosen, const nb::tuple& grads) {
    const Tensors seeds = to_tensors(grads, "grads");
    const Tensors inputs = inputs_at(chosen);
    return to_python(released([&] { return eaves::vjp(function_of(chosen), inputs, seeds); }));
  }

 private:
  Tensor to_tensor(nb::handle x, const Place& place, bool writable = false) {
    if (x.is_none()) return {};
    if (PyBool_Check(x.ptr())) return x.is(Py_True);
    if (PyLong_Check(x.ptr())) return to_integer(x, place);
    if (PyFloat_Check(x.ptr())) return to_real(x, place);
    Tensor tensor = arrays_.read(x, place, writable);
    work_ *= static_cast<double>(tensor.numel());
    return tensor;
  }

  Tensors to_tensors(const nb::tuple& items, std::string_view argument) {
    Tensors tensors;
    for (const nb::handle item : items) tensors.push_back(to_tensor(item, {op_.name, argument}));
    return tensors;
  }

  Value to_value(const Parameter& parameter, nb::handle x) {
    const Place place = {op_.name, parameter.name};
    if (x.is_none() && !parameter.required && parameter.initial.index() == 0) return {};
    switch (parameter.type) {
      case Parameter::tensor:
        return to_tensor(x, place, parameter.changed);
      case Parameter::boolean:
        if (!PyBool_Check(x.ptr())) place.fail("True or False", x);
        return x.is(Py_True);
      case Parameter::integer:
        return to_integer(x, place);
      case Parameter::real:
        return to_real(x, place);
      case Parameter::string:
        if (!nb::isinstance<nb::str>(x)) place.fail("a string", x);
        return nb::cast<std::string>(x);
      case Parameter::dtype:
        return to_dtype(x, place);
      case Parameter::reals:
        return to_list(x, place, to_real);
      case Parameter::integers:
        return to_list(x, place, to_integer);
      default:
        return to_dims(x, place);
    }
  }

  template <class T>
  static std::vector<T> to_list(nb::handle x, const Place& place,
                                T (*convert)(nb::handle, const Place&)) {
    if (!PyTuple_Check(x.ptr()) && !PyList_Check(x.ptr())) return {convert(x, place)};
    std::vector<T> items;
    for (const nb::handle item : x) items.push_back(convert(item, place));
    return items;
  }

  static Dims to_dims(nb::handle x, const Place& place) {
    if (!PyTuple_Check(x.ptr()) && !PyList_Check(x.ptr())) return to_integer(x, place);
    if (nb::len(x) > kMaxRank) place.fail("at most " + std::to_string(kMaxRank) + " integers", x);
    Dims dims;
    for (const nb::handle item : x) dims.push_back(to_integer(item, place));
    return dims;
  }

  Tensors inputs_at(const std::vector<int>& chosen) const {
    Tensors inputs;
    for (const int i : chosen) {
      const auto* x = std::get_if<Tensor>(&values_.at(i));
      if (x == nullptr || !x->defined() || x->is_number() || !has_derivative(x->dtype())) {
        Place{op_.name, op_.parameters[i].name}.fail("a floating array to differentiate", "none");
      }
      inputs.push_back(*x);
    }
    return inputs;
  }

  Function function_of(const std::vector<int>& chosen) const {
    return [&](const Tensors& inputs) {
      std::vector<Value> values = values_;
      for (std::size_t i = 0; i < chosen.size(); ++i) values[chosen[i]] = inputs[i];
      return op_.call(values);
    };
  }

  // Tiny calls keep the GIL: getting it back from a busy thread would take far longer than they do.
  template <class F>
  std::invoke_result_t<F> released(const F& f) {
    std::optional<nb::gil_scoped_release> release;
    if (work_ >= 16384) release.emplace();
    try {
      auto results = f();
      arrays_.wait();
      return results;
    } catch (const Error& error) {
      // Python users called the operator, not the transform around it.
      const std::string_view message = error.what();
      const std::string_view site = message.substr(0, message.find(':'));
      if (site != "into" && site != "jvp" && site != "vjp") throw;
      throw Error(error.kind(), op_.name + std::string(message.substr(site.size())));
    }
  }

  nb::list to_python(const Tensors& tensors) const {
    nb::list items;
    for (const Tensor& x : tensors) items.append(arrays_.to_python(x));
    return items;
  }

  const Operator& op_;
  Arrays arrays_;
  ContextScope scope_;
  std::vector<Value> values_;
  double work_ = 1;  // A bound on the size of what the arguments broadcast to.
};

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
  return call->plain_results();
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
  return arrays.are_on_cpu();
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
      .def("call_into",
           [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
              const nb::tuple& outs) { Call(op, Kind(kind), arguments).results_into(outs); })
      .def("jvp",
           [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
              const std::vector<int>& chosen, const nb::tuple& tangents, bool values) {
             return Call(op, Kind(kind), arguments).jvp(chosen, tangents, values);
           })
      .def("vjp", [](const Operator& op, nb::handle kind, const nb::tuple& arguments,
                     const std::vector<int>& chosen, const nb::tuple& grads) {
        return Call(op, Kind(kind), arguments).vjp(chosen, grads);
      });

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
