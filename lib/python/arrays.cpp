// What to_device, to_host and DeviceArray stand on, for arrays with no gaps.
#include <nanobind/stl/string.h>

#include <bit>
#include <gpubuf/copy.hpp>
#include <gpubuf/device_pool.hpp>

#include "base/host_memory.hpp"
#include "base/text.hpp"
#include "copy/route.hpp"
#include "cuda/context.hpp"
#include "python/bindings.hpp"
#include "python/dlpack.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

/// Held by a shared_ptr, which its exports share. It is used and destroyed on any thread, with the
/// GIL or without.
class DeviceArray {
public:
  /// Its maker fills it on own_stream, and waits, so that no consumer has anything to wait for.
  DeviceArray(Layout layout, const DevicePool& pool)
      : layout_(std::move(layout)), pool_(pool), home_(own_stream(pool.device())) {
    const std::size_t size = layout_.size_bytes();
    bytes_ = borrow<std::byte>(pool_.allocate(size, home_), size, pool_.device());
  }

  ~DeviceArray() {
    is_exported_ ? pool_.deallocate(bytes_.data()) : pool_.deallocate(bytes_.data(), home_);
  }

  /// From now on its uses are unknown: DLPack names one stream, but a consumer is not bound to it.
  void note_export() {
    refuse_if(pool_.asleep(), "an array cannot be exported while its pool is asleep");
    is_exported_ = true;
  }

  /// A stream of this thread, once all that consumers have queued is done.
  [[nodiscard]] Stream after_consumers() const {
    if (is_exported_) Context::of(device()).await_device();
    return own_stream(device());
  }

  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] DeviceView<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] const DevicePool& pool() const noexcept { return pool_; }
  [[nodiscard]] int device() const noexcept { return pool_.device(); }

private:
  Layout layout_;
  DevicePool pool_;
  Stream home_;
  DeviceView<std::byte> bytes_;
  std::atomic<bool> is_exported_ = false;
};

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
  if (!host.empty() && !classify(operand(host)).pageable) barrier_on_all_devices();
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
      std::make_shared<DeviceArray>(Layout{nb::dtype<std::uint8_t>(), {bytes}}, pool);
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
  return nb::module_::import_("numpy").attr("empty")(shape_of(layout), layout.type_name());
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_TypeError)) throw;
  throw nb::type_error(
      formatted("gpubuf: NumPy has no {}: import ml_dtypes, or give to_host such a tensor as `out`",
                layout.type_name())
          .c_str());
}

nb::object download_into(nb::object out, const Layout& layout, DeviceView<const std::byte> source,
                         const Stream& stream) {
  const bool is_fresh = out.is_none();
  if (is_fresh) out = new_host_array(layout);
  ForeignArray destination = ForeignArray::on_host(out, ForeignArray::Access::write);
  if (destination.layout != layout) {
    refuse("the tensor is {}, but `out` is {}", layout.description(),
           destination.layout.description());
  }
  const WithoutGil unlocked;
  if (is_fresh) {
    copy_to_fresh(operand(source), operand(destination.bytes), stream);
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
  return to_capsule(self.array, self.array->layout(), self.array->bytes(), is_versioned, is_copy);
}

// Between memory that other libraries own, given by address.

std::byte* at(std::uintptr_t address) noexcept { return std::bit_cast<std::byte*>(address); }

void upload_to(std::uintptr_t from, std::uintptr_t to, std::size_t bytes, int device,
               std::uintptr_t stream) {
  copy_sync(std::span(at(from), bytes), borrow(at(to), bytes, device),
            stream_numbered(stream, device));
}

void download_to_fresh(std::uintptr_t from, std::uintptr_t to, std::size_t bytes, int device,
                       std::uintptr_t stream) {
  const DeviceView<std::byte> source = borrow(at(from), bytes, device);
  const std::span destination(at(to), bytes);
  ask_for_huge_pages(at(to), bytes);
  copy_to_fresh(operand(source), operand(destination), stream_numbered(stream, source.device()));
}

}  // namespace

void bind_arrays(nb::module_& module) {
  using Self = const ArrayHandle&;
  nb::class_<ArrayHandle>(module, "Array")
      .def_prop_ro("shape", [](Self self) { return shape_of(self.array->layout()); })
      .def_prop_ro("dtype", [](Self self) { return self.array->layout().type_name(); })
      .def_prop_ro("nbytes", [](Self self) { return self.array->bytes().size(); })
      .def_prop_ro("device", [](Self self) { return self.array->device(); })
      .def_prop_ro("address",
                   [](Self self) { return detail::to_address(self.array->bytes().data()); })
      .def("clone", clone, Unlocked())
      .def("note_export", [](Self self) { self.array->note_export(); })
      .def("to_capsule", export_array);

  module.def("to_device", upload);
  module.def("to_host", download, "tensor"_a, "out"_a.none());
  module.def("empty", make_empty, Unlocked());
  const auto wait_at = [](std::uintptr_t address) {
    wait_for_work_on({at(address), address != 0});
  };
  module.def("wait_for_work_on", wait_at, Unlocked());
  module.def("upload", upload_to, Unlocked());
  module.def("download_to_fresh", download_to_fresh, Unlocked());
  module.def("any_asleep", &Sleeper::any);
  module.def("refuse_sleeping",
             [](std::uintptr_t address) { Sleeper::require_awake(at(address)); });
}

}  // namespace gpubuf::python
