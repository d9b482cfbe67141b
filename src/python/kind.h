// What `_core` needs of a class from eaves/_kinds.py.
#pragma once

#include <nanobind/nanobind.h>

namespace eaves::python {

namespace nb = nanobind;

/// The attributes that every call uses. eaves/_kinds.py says what they mean.
struct Kind {
  explicit Kind(nb::handle described);

  nb::object self;
  nb::object empty_on_cpu;
  nb::object empty_on_gpu;
  nb::object dtypes;
  nb::object stream_of;
  bool shape_only;
};

/// Whether an argument is plainly not an array.
bool is_option(nb::handle value);

inline bool is_sequence(nb::handle x) { return PyTuple_Check(x.ptr()) || PyList_Check(x.ptr()); }

/// Lets arrays of exactly this type, which are of `kind`, be plain.
void add_plain_type(nb::handle type, nb::handle kind);

/// The kind of the arrays among `arguments`, if they have one and it calls them plain. Else null.
const Kind* plain_kind(const nb::tuple& arguments);

/// The same for many `arrays`, of which `targets` will be written.
const Kind* plain_kind(const nb::list& arrays, const nb::list& targets);

}  // namespace eaves::python
