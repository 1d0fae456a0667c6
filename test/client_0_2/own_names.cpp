// The headers of release 0.1 leave the later names free for a program's own use.
#include <gpubuf/format.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>
#include <gpubuf/sim.hpp>
#include <gpubuf/thrust.hpp>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#if DLPACK_MAJOR_VERSION == 1
#include <gpubuf/dlpack.hpp>
#endif

using namespace gpubuf;

namespace {

// Each would be ambiguous below if namespace gpubuf had it too, as a type or as a function.
// clang-format off
enum Own {
  Dtype, ExportedMemory, File, FileOptions, FileRange, Graph, GraphMemory, Growable, IoMode, Label,
  LoadOptions, Managed, OutOfMemoryHandler, ProgressCallback, Shareable, SleepOptions, Snapshot,
  Tensor, TensorInfo, Tensors, TensorShape, TensorView, Transfer, append, export_memory, host_span,
  import_memory, on_out_of_memory, prefetch_async, snapshot, start_copy, to_html, to_json, count
};
constexpr Own own[] = {
  Dtype, ExportedMemory, File, FileOptions, FileRange, Graph, GraphMemory, Growable, IoMode, Label,
  LoadOptions, Managed, OutOfMemoryHandler, ProgressCallback, Shareable, SleepOptions, Snapshot,
  Tensor, TensorInfo, Tensors, TensorShape, TensorView, Transfer, append, export_memory, host_span,
  import_memory, on_out_of_memory, prefetch_async, snapshot, start_copy, to_html, to_json
};
// clang-format on
static_assert(std::size(own) == count);

}  // namespace
