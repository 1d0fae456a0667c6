// to_device, to_host and DeviceArray.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <gpubuf/copy.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "cuda/context.hpp"
#include "python/dlpack_export.hpp"
#include "python/foreign_array.hpp"
#include "python/gil.hpp"
#include "transfer/route.hpp"

namespace gpubuf::python {
namespace {

using detail::formatted;
using Pair = std::pair<int, int>;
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

DevicePool chosen_pool(std::optional<int> device, const DevicePool* pool) {
  if (pool == nullptr) return DevicePool::default_pool(device.value_or(current_device));
  if (device && *device != pool->device()) {
    throw std::invalid_argument(formatted(
        "gpubuf: device {} was asked for, but the pool is on device {}", *device, pool->device()));
  }
  return *pool;
}

// No protocol tells what an array's library has queued on pinned memory, or on which stream.
void wait_for_work_on(std::span<const std::byte> host) {
  if (!host.empty() && !detail::classify(detail::operand(host)).pageable)
    detail::barrier_on_all_devices();
}

ArrayHandle upload(nb::handle array, std::optional<int> device, const DevicePool* pool) {
  const ForeignArray source = ForeignArray::on_host(array, ForeignArray::Access::read);
  const WithoutGil unlocked;
  wait_for_work_on(source.bytes);
  return {std::make_shared<DeviceArray>(source.layout, source.bytes, chosen_pool(device, pool))};
}

nb::object new_host_array(const Layout& layout) {
  if (!numpy_has(layout.type)) {
    throw nb::type_error(
        formatted("gpubuf: NumPy has no {}: give to_host a tensor of that type as `out`",
                  name_of(layout.type))
            .c_str());
  }
  return nb::module_::import_("numpy").attr("empty")(shape_of(layout), name_of(layout.type));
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

Pair place_of(const ArrayHandle& self) {
  return {static_cast<int>(dlpack::DeviceType::cuda), self.array->device()};
}

nb::object export_array(const ArrayHandle& self, std::optional<std::intptr_t> stream,
                        std::optional<Pair> max_version, const std::optional<nb::tuple>& place,
                        std::optional<bool> copy) {
  const bool moves = place && !place->equal(nb::cast(place_of(self)));
  if (moves || copy.value_or(false)) {
    throw nb::buffer_error("gpubuf: a DeviceArray is exported in place; to_host makes a copy");
  }
  if (stream.value_or(0) < -1) {
    throw std::invalid_argument(
        formatted("gpubuf: {} is not the number of a CUDA stream", *stream));
  }
  self.array->note_export();
  const bool is_versioned = max_version && max_version->first >= 1;
  return to_capsule(self.array, is_versioned ? CapsuleKind::versioned : CapsuleKind::unversioned);
}

}  // namespace

void bind_arrays(nb::module_& module) {
  using Self = const ArrayHandle&;
  nb::class_<ArrayHandle>(module, "DeviceArray",
                          "An array on a device. Any library's from_dlpack takes it with no copy.")
      .def_prop_ro("shape", [](Self self) { return shape_of(self.array->layout()); })
      .def_prop_ro("dtype", [](Self self) { return name_of(self.array->layout().type); })
      .def_prop_ro("nbytes", [](Self self) { return self.array->bytes().size(); })
      .def_prop_ro("device", [](Self self) { return self.array->device(); })
      .def_prop_ro(
          "address",
          [](Self self) { return std::bit_cast<std::uintptr_t>(self.array->bytes().data()); })
      .def("__dlpack_device__", place_of)
      .def("__dlpack__", export_array, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](Self self) {
        return formatted("<gpubuf.DeviceArray: {} on device {}>",
                         self.array->layout().description(), self.array->device());
      });

  module.def("to_device", upload, "array"_a, nb::kw_only(), "device"_a = nb::none(),
             "pool"_a = nb::none(),
             "Copies a contiguous host array to a device. The copy is complete on return.");
  module.def("to_host", download, "tensor"_a, nb::kw_only(), "out"_a = nb::none(),
             "Copies a contiguous CUDA tensor, after the work that its library has queued, into a "
             "new NumPy array or into `out`, and returns that.");
}

}  // namespace gpubuf::python
