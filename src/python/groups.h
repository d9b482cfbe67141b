// Groups whose engine is a Python object: see eaves/torch/engine.py.
#pragma once

#include <nanobind/nanobind.h>

namespace eaves::python {

/// Defines `_core.Group`, and lets the registry find groups through `eaves._groups`.
void define_groups(nanobind::module_& m);

}  // namespace eaves::python
