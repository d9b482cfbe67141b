#include "python/kind.h"

#include <algorithm>
#include <deque>
#include <vector>

namespace eaves::python {
namespace {

struct PlainType {
  nb::object type;
  Kind kind;
  nb::object is_plain;
};

// Never destroyed, since the interpreter is gone by then. Items keep their places as it grows.
auto& plain_types = *new std::deque<PlainType>;

// Makes `first` the type of the first array. False for an array of no plain type, or another kind.
bool joins(const PlainType*& first, nb::handle array) {
  if (first != nullptr && first->type.is(array.type())) return true;
  const auto found = std::ranges::find_if(
      plain_types, [&](const PlainType& p) { return p.type.is(array.type()); });
  if (found == plain_types.end()) return false;
  if (first == nullptr) first = &*found;
  return found->kind.self.is(first->kind.self);
}

}  // namespace

bool is_option(nb::handle value) {
  PyObject* x = value.ptr();
  return x == Py_None || PyLong_CheckExact(x) || PyFloat_CheckExact(x) || PyBool_Check(x) ||
         PyUnicode_CheckExact(x) || PyTuple_Check(x) || PyList_CheckExact(x);
}

Kind::Kind(nb::handle described) : self(nb::borrow(described)) {
  static const nb::handle names[] = {
      PyUnicode_InternFromString("empty_on_gpu"), PyUnicode_InternFromString("empty_on_cpu"),
      PyUnicode_InternFromString("dtypes"), PyUnicode_InternFromString("stream_of"),
      PyUnicode_InternFromString("shape_only")};
  empty_on_gpu = nb::getattr(self, names[0]);
  empty_on_cpu = nb::getattr(self, names[1]);
  dtypes = nb::getattr(self, names[2]);
  stream_of = nb::getattr(self, names[3]);
  shape_only = nb::getattr(self, names[4]).is(Py_True);
}

void add_plain_type(nb::handle type, nb::handle kind) {
  plain_types.push_back({nb::borrow(type), Kind(kind), kind.attr("is_plain")});
}

const Kind* plain_kind(const nb::tuple& arguments) {
  PyObject* few[16];
  std::vector<PyObject*> many(arguments.size() > std::size(few) ? arguments.size() : 0);
  PyObject** const arrays = many.empty() ? few : many.data();
  std::size_t count = 0;
  const PlainType* first = nullptr;
  for (const nb::handle x : arguments) {
    if (is_option(x)) continue;
    if (!joins(first, x)) return nullptr;
    arrays[count++] = x.ptr();
  }
  if (first == nullptr) return nullptr;
  const auto answer = nb::steal(PyObject_Vectorcall(first->is_plain.ptr(), arrays, count, nullptr));
  if (!answer.is_valid()) throw nb::python_error();
  return answer.is(Py_True) ? &first->kind : nullptr;
}

const Kind* plain_kind(const nb::list& arrays, const nb::list& targets) {
  const PlainType* first = nullptr;
  for (const nb::handle x : arrays) {
    if (!joins(first, x)) return nullptr;
  }
  if (first == nullptr) return nullptr;
  return first->kind.self.attr("are_plain")(arrays, targets).is(Py_True) ? &first->kind : nullptr;
}

}  // namespace eaves::python
