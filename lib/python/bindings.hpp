// The parts of the module gpubuf._core. gpubuf/_core.pyi declares what they add.
#pragma once

#include <nanobind/nanobind.h>

namespace gpubuf::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_copies(nb::module_& module);
void bind_allocators(nb::module_& module);
void bind_tensor_files(nb::module_& module);

}  // namespace gpubuf::python
