// What gpubuf.torch and gpubuf.cupy allocate with.
#include <bit>
#include <gpubuf/device_buffer.hpp>

#include "python/bindings.hpp"
#include "python/gil.hpp"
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
    return std::bit_cast<std::uintptr_t>(buffer_.data());
  }

private:
  nb::object stream_owner_;  // first, since the stream must outlive the buffer
  DeviceBuffer<std::byte> buffer_;
};

}  // namespace

void bind_allocators(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Block>(module, "Block")
      .def(nb::init<const DevicePool&, std::size_t, std::uintptr_t, nb::object>(), "pool"_a,
           "nbytes"_a, "stream"_a, "stream_owner"_a)
      .def_prop_ro("address", &Block::address);

  nb::class_<TorchAllocator>(module, "TorchAllocator")
      .def(nb::init<const DevicePool&>(), "pool"_a)
      .def_prop_ro("functions", [](const TorchAllocator& self) {
        return nb::make_tuple(std::bit_cast<std::uintptr_t>(self.allocate_function()),
                              std::bit_cast<std::uintptr_t>(&TorchAllocator::free));
      });
}

}  // namespace gpubuf::python
