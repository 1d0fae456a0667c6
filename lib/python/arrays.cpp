// What to_device, to_host and DeviceArray stand on, for arrays with no gaps.
#include <nanobind/stl/string.h>

#include <bit>
#include <gpubuf/copy.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "copy/route.hpp"
#include "cuda/context.hpp"
#include "python/dlpack_export.hpp"
#include "python/foreign_array.hpp"
#include "python/gil.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using detail::formatted;
using namespace nb::literals;

/// What Python holds. A shared_ptr from nanobind would need the GIL for its release.
struct ArrayHandle {
  std::shared_ptr<DeviceArray> array;
};

nb::tuple shape_of(const Layout& layout) {
  nb::list extents;
  for (const std::int64_t extent : layout.shape) extents.append(extent);
  return nb::tuple(extents);
}

// No protocol tells what an array's library has queued on pinned memory, or on which stream.
void wait_for_work_on(std::span<const std::byte> host) {
  if (!host.empty() && !detail::classify(detail::operand(host)).pageable)
    detail::barrier_on_all_devices();
}

ArrayHandle upload(nb::handle array, const DevicePool& pool) {
  const ForeignArray source = ForeignArray::on_host(array, ForeignArray::Access::read);
  const WithoutGil unlocked;
  wait_for_work_on(source.bytes);
  const auto result = std::make_shared<DeviceArray>(source.layout, pool);
  copy_sync(source.bytes, result->bytes(), own_stream(pool.device()));
  return {result};
}

ArrayHandle make_empty(std::int64_t bytes, const DevicePool& pool) {
  const auto result =
      std::make_shared<DeviceArray>(Layout{{dlpack::Code::natural, 8}, {bytes}}, pool);
  own_stream(pool.device()).synchronize();
  return {result};
}

ArrayHandle clone(const ArrayHandle& self) {
  const auto result = std::make_shared<DeviceArray>(self.array->layout(), self.array->pool());
  copy_sync(self.array->bytes(), result->bytes(), self.array->after_consumers());
  return {result};
}

// NumPy knows bfloat16 and the 8-bit floats once ml_dtypes has been imported.
nb::object new_host_array(const Layout& layout) try {
  return nb::module_::import_("numpy").attr("empty")(shape_of(layout), name_of(layout.type));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_TypeError)) throw;
  throw nb::type_error(
      formatted("gpubuf: NumPy has no {}: import ml_dtypes, or give to_host such a tensor as `out`",
                name_of(layout.type))
          .c_str());
}

nb::object download_into(nb::object out, const Layout& layout, DeviceView<const std::byte> source,
                         const Stream& stream) {
  const bool is_fresh = out.is_none();
  if (is_fresh) out = new_host_array(layout);
  ForeignArray destination = ForeignArray::on_host(out, ForeignArray::Access::write);
  if (destination.layout != layout) {
    throw std::invalid_argument(formatted("gpubuf: the tensor is {}, but `out` is {}",
                                          layout.description(), destination.layout.description()));
  }
  const WithoutGil unlocked;
  if (is_fresh) {
    detail::copy_to_fresh(detail::operand(source), detail::operand(destination.bytes), stream);
  } else {
    wait_for_work_on(destination.bytes);
    copy_sync(source, destination.bytes, stream);
  }
  return out;
}

nb::object download(nb::handle tensor, nb::object out) {
  Stream stream;
  if (nb::isinstance<ArrayHandle>(tensor)) {
    const DeviceArray& array = *nb::cast<const ArrayHandle&>(tensor).array;
    {
      const WithoutGil unlocked;
      stream = array.after_consumers();
    }
    return download_into(std::move(out), array.layout(), array.bytes(), stream);
  }
  const ForeignArray source = ForeignArray::on_device(tensor, stream);
  const auto view = borrow<const std::byte>(source.bytes.data(), source.bytes.size());
  return download_into(std::move(out), source.layout, view, stream);
}

nb::object export_array(const ArrayHandle& self, bool is_versioned, bool is_copy) {
  self.array->note_export();
  if (!is_versioned) return to_capsule(self.array, CapsuleKind::unversioned);
  return to_capsule(self.array, is_copy ? CapsuleKind::versioned_copy : CapsuleKind::versioned);
}

}  // namespace

void bind_arrays(nb::module_& module) {
  using Self = const ArrayHandle&;
  using Unlocked = nb::call_guard<WithoutGil>;
  nb::class_<ArrayHandle>(module, "Array")
      .def_prop_ro("shape", [](Self self) { return shape_of(self.array->layout()); })
      .def_prop_ro("dtype", [](Self self) { return name_of(self.array->layout().type); })
      .def_prop_ro("nbytes", [](Self self) { return self.array->bytes().size(); })
      .def_prop_ro("device", [](Self self) { return self.array->device(); })
      .def_prop_ro(
          "address",
          [](Self self) { return std::bit_cast<std::uintptr_t>(self.array->bytes().data()); })
      .def("clone", clone, Unlocked())
      .def("note_export", [](Self self) { self.array->note_export(); })
      .def("to_capsule", export_array);

  module.def("to_device", upload);
  module.def("to_host", download, "tensor"_a, "out"_a.none());
  module.def("empty", make_empty, Unlocked());
  module.def(
      "wait_for_work_on",
      [](std::uintptr_t address) {
        wait_for_work_on({std::bit_cast<const std::byte*>(address), address == 0 ? 0U : 1U});
      },
      Unlocked());
}

}  // namespace gpubuf::python
