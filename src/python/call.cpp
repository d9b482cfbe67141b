#include "python/call.h"

#include <nanobind/stl/string.h>

#include <optional>

#include "core/promotion.h"
#include "eaves/error.h"
#include "skeleton/each_item.h"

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

template <class T>
std::vector<T> to_list(nb::handle x, const Place& place, T (*convert)(nb::handle, const Place&)) {
  if (!is_sequence(x)) return {convert(x, place)};
  std::vector<T> items;
  for (const nb::handle item : x) items.push_back(convert(item, place));
  return items;
}

Dims to_dims(nb::handle x, const Place& place) {
  if (!is_sequence(x)) return to_integer(x, place);
  if (nb::len(x) > kMaxRank) place.fail("at most " + std::to_string(kMaxRank) + " integers", x);
  Dims dims;
  for (const nb::handle item : x) dims.push_back(to_integer(item, place));
  return dims;
}

// Whether it runs one small call for each item of its lists.
bool is_itemwise(const Operator& op) { return op.family == "foreach"; }

}  // namespace

Call::Call(const Operator& op, const Kind& kind, const nb::tuple& arguments, std::size_t arrays,
           nb::handle out)
    : op_(op),
      arrays_(kind, std::max<std::size_t>(
                        2 * std::max(arrays, arguments.size() > 8 ? arguments.size() : 0), 3)),
      shape_only_(kind.shape_only) {
  if (arguments.size() != op.parameters.size()) throw nb::type_error("wrong number of arguments");
  values_.reserve(arguments.size());
  for (const Parameter& parameter : op.parameters) {
    const nb::handle x = PyTuple_GET_ITEM(arguments.ptr(), values_.size());
    values_.push_back(to_value(parameter, x, parameter.changed || x.is(out)));
    if (x.is(out)) outs_ = std::get_if<Tensors>(&values_.back());
  }
}

// Tiny calls keep the GIL: getting it back from a busy thread would take far longer than they do.
// So do short lists, which need it back for each result.
template <class F>
std::invoke_result_t<F> Call::released(const F& f) {
  const ContextScope scope({.allocator = arrays_.allocates() ? &arrays_ : nullptr,
                            .stream = arrays_.stream(),
                            .shape_only = shape_only_});
  std::optional<nb::gil_scoped_release> release;
  if (work_ >= 16384 && (elements_ >= 1 << 22 || !is_itemwise(op_))) release.emplace();
  try {
    auto results = f();
    arrays_.wait();
    return results;
  } catch (const Error& error) {
    // Python users called the operator, not the transform around it or the steps within.
    const std::string_view message = error.what();
    const std::string_view site = message.substr(0, message.find(':'));
    if (site == op_.name) throw;
    const bool is_transform = site == "into" || site == "jvp" || site == "vjp";
    const std::string_view rest = is_transform ? message.substr(site.size() + 2) : message;
    throw Error(error.kind(), op_.name + ": " + std::string(rest));
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::memory, op_.name + ": out of memory for scratch");
  }
}

nb::list Call::results() {
  return to_python(released([&] { return op_.call(values_); }));
}

nb::object Call::plain_results() {
  const Tensors results = released([&] { return op_.call(values_); });
  return results.size() == 1 ? arrays_.to_python(results[0]) : to_python(results);
}

void Call::read_outs(nb::handle outs) {
  if (outs_ != nullptr) return;
  own_outs_.reserve(nb::len(outs));
  for (const nb::handle out : outs) own_outs_.push_back(arrays_.read(out, {op_.name, "out"}, true));
  outs_ = &own_outs_;
}

void Call::fill_outs() {
  const std::function<Tensors()> f = [&] { return op_.call(values_); };
  released([&] {
    if (!is_itemwise(op_) || !try_into_items(*outs_, f, op_.name.c_str())) into(*outs_, f);
    return 0;
  });
}

nb::object Call::jvp(const std::vector<int>& chosen, const nb::tuple& tangents, bool values) {
  const Tensors seeds = to_tensors(tangents, {op_.name, "tangents"});
  const Tensors inputs = inputs_at(chosen);
  const Jvp both =
      released([&] { return eaves::jvp(function_of(chosen), inputs, seeds, {values}); });
  return nb::make_tuple(to_python(both.values), to_python(both.tangents));
}

nb::object Call::vjp(const std::vector<int>& chosen, const nb::tuple& grads) {
  const Tensors seeds = to_tensors(grads, {op_.name, "grads"});
  const Tensors inputs = inputs_at(chosen);
  return to_python(released([&] { return eaves::vjp(function_of(chosen), inputs, seeds); }));
}

Tensor Call::to_tensor(nb::handle x, const Place& place, bool writable) {
  if (x.is_none()) return {};
  if (PyBool_Check(x.ptr())) return x.is(Py_True);
  if (PyLong_Check(x.ptr())) return to_integer(x, place);
  if (PyFloat_Check(x.ptr())) return to_real(x, place);
  return read(x, place, writable);
}

Tensor Call::read(nb::handle array, const Place& place, bool writable) {
  Tensor tensor = arrays_.read(array, place, writable);
  const auto count = static_cast<double>(tensor.numel());
  work_ *= std::max(count, 1.0);
  elements_ += count;
  return tensor;
}

Tensors Call::to_tensors(nb::handle items, const Place& place, bool writable) {
  Tensors tensors;
  tensors.reserve(nb::len(items));
  for (const nb::handle item : items) tensors.push_back(to_tensor(item, place, writable));
  return tensors;
}

Value Call::to_value(const Parameter& parameter, nb::handle x, bool writable) {
  const Place place = {op_.name, parameter.name};
  if (x.is_none() && !parameter.required && parameter.initial.index() == 0) return {};
  switch (parameter.type) {
    case Parameter::tensor:
      return to_tensor(x, place, writable);
    case Parameter::tensors:
      if (is_sequence(x)) return to_tensors(x, place, writable);
      if (!parameter.takes_one || x.is_none()) place.fail("a list of arrays", x);
      return Tensors{to_tensor(x, place, writable)};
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

Tensors Call::inputs_at(const std::vector<int>& chosen) const {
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

Function Call::function_of(const std::vector<int>& chosen) const {
  return [&](const Tensors& inputs) {
    std::vector<Value> values = values_;
    for (std::size_t i = 0; i < chosen.size(); ++i) values[chosen[i]] = inputs[i];
    return op_.call(values);
  };
}

nb::list Call::to_python(const Tensors& tensors) const {
  nb::list items;
  for (const Tensor& x : tensors) items.append(arrays_.to_python(x));
  return items;
}

}  // namespace eaves::python
