// What gpubuf.torch and gpubuf.cupy allocate with.
#include <bit>
#include <gpubuf/device_buffer.hpp>

#include "python/bindings.hpp"
#include "python/streams.hpp"
#include "python/torch_allocator.hpp"

namespace gpubuf::python {
namespace {

/// Memory that is allocated and freed in the order of another library's stream.
class Block {
public:
  Block(const DevicePool& pool, std::size_t bytes, std::uintptr_t stream, nb::object stream_owner)
      : stream_owner_(std::move(stream_owner)) {
    const WithoutGil unlocked;
    buffer_ = DeviceBuffer<std::byte>(bytes, stream_numbered(stream, pool.device()), pool);
  }

  [[nodiscard]] std::uintptr_t address() const noexcept {
    return detail::to_address(buffer_.data());
  }

private:
  nb::object stream_owner_;  // first, since the stream must outlive the buffer
  DeviceBuffer<std::byte> buffer_;
};

}  // namespace

void bind_allocators(nb::module_& module) {
  nb::class_<Block>(module, "Block")
      .def(nb::init<const DevicePool&, std::size_t, std::uintptr_t, nb::object>(), "pool"_a,
           "nbytes"_a, "stream"_a, "stream_owner"_a)
      .def_prop_ro("address", &Block::address);

  const auto address = [](auto* function) { return std::bit_cast<std::uintptr_t>(function); };
  nb::class_<SegmentSource>(module, "SegmentSource")
      .def(nb::init<const DevicePool&>(), "pool"_a)
      .def_prop_ro("functions",
                   [=](const SegmentSource& self) {
                     return nb::make_tuple(address(self.allocate_function()),
                                           address(&SegmentSource::free));
                   })
      .def_static("take_refusal", [] { return decoded(SegmentSource::take_refusal()); });

  module.attr("torch_functions") = nb::make_tuple(address(&torch_allocate), address(&torch_free));
  nb::dict hooks;  // by PyTorch's setter
  hooks["set_record_stream_fn"] = address(&torch_record_stream);
  hooks["set_reset_fn"] = address(&torch_empty_cache);
  hooks["set_begin_allocate_to_pool"] = address(&torch_begin_capture);
  hooks["set_end_allocate_to_pool_fn"] = address(&torch_end_capture);
  module.attr("torch_hooks") = hooks;
  module.def("install_for_torch", install_for_torch, "pool"_a, Unlocked());
  module.def("installed_pool", installed_pool, "device"_a, Unlocked());
}

}  // namespace gpubuf::python
