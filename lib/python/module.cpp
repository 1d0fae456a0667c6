#include <gpubuf/drain.hpp>
#include <gpubuf/version.hpp>

#include "base/text.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"

NB_MODULE(_core, module) {
  using namespace gpubuf;
  using namespace gpubuf::python;

  nb::set_leak_warnings(false);  // arrays and pools may well outlive the interpreter
  module.attr("__version__") = detail::formatted("{}.{}.{}", GPUBUF_VERSION_MAJOR,
                                                 GPUBUF_VERSION_MINOR, GPUBUF_VERSION_PATCH)
                                   .c_str();
  bind_errors(module);
  bind_pool(module);
  bind_arrays(module);
  bind_copies(module);
  bind_allocators(module);
  bind_tensor_files(module);
  module.def("drain", &drain, nb::call_guard<WithoutGil>(),
             "Waits until the memory of every dropped array is back in its pool.");
}
