// Python's json module as the JSON library of the safetensors code.
#pragma once

#include <gpubuf/detail/safetensors_io.hpp>

namespace gpubuf::python {

/// Its functions need the GIL.
extern const detail::JsonLibrary python_json;

}  // namespace gpubuf::python
