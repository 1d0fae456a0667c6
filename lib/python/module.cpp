// The module, and the library's exceptions as Python's. nanobind knows the standard ones but for
// system_error.
#include <cstring>
#include <gpubuf/drain.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/version.hpp>
#include <system_error>

#include "python/bindings.hpp"

using namespace gpubuf;
using namespace gpubuf::python;

namespace {

// Never released, since an error may be raised until the interpreter ends.
nb::handle cuda_error;
nb::handle out_of_memory;

nb::handle add_error(nb::module_& module, const char* name, PyObject* base, const char* doc) {
  const nb::handle type = PyErr_NewExceptionWithDoc(name, doc, base, nullptr);
  if (!type) throw nb::python_error();
  module.attr(std::strchr(name, '.') + 1) = type;
  return type;
}

void set_error(const nb::object& error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const CudaError& error) {
    const nb::object raised = cuda_error(decoded(error.what()));
    raised.attr("code") = static_cast<int>(error.code());
    set_error(raised);
  } catch (const OutOfMemory& error) {
    const nb::object raised = out_of_memory(decoded(error.what()));
    raised.attr("requested_bytes") = error.requested_bytes();
    set_error(raised);
  } catch (const std::system_error& error) {
    set_error(nb::handle(PyExc_OSError)(error.code().value(), decoded(error.what())));
  } catch (const std::runtime_error& error) {
    set_error(nb::handle(PyExc_RuntimeError)(decoded(error.what())));
  }
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // arrays and pools may well outlive the interpreter
  module.attr("__version__") = decoded(
      joined(std::array{GPUBUF_VERSION_MAJOR, GPUBUF_VERSION_MINOR, GPUBUF_VERSION_PATCH}, "."));
  cuda_error = add_error(module, "gpubuf.CudaError", PyExc_RuntimeError,
                         "A CUDA call failed. `code` is the cudaError_t.");
  out_of_memory = add_error(module, "gpubuf.OutOfMemory", PyExc_MemoryError,
                            "A pool or its device has no room for `requested_bytes`.");
  nb::register_exception_translator(translate);
  bind_pool(module);
  bind_arrays(module);
  bind_allocators(module);
  bind_tensor_files(module);
  module.def("drain", &drain, Unlocked(),
             "Waits until the memory of every dropped array is back in its pool.");
}
