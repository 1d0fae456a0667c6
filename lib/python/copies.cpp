// Copies between memory that other libraries own, given by address.
#include <bit>
#include <gpubuf/copy.hpp>

#include "base/host_memory.hpp"
#include "lifetime/sleepers.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using namespace detail;

std::byte* at(std::uintptr_t address) noexcept { return std::bit_cast<std::byte*>(address); }

void upload(std::uintptr_t from, std::uintptr_t to, std::size_t bytes, int device,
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

void bind_copies(nb::module_& module) {
  module.def("upload", upload, nb::call_guard<WithoutGil>());
  module.def("download_to_fresh", download_to_fresh, nb::call_guard<WithoutGil>());
  module.def("any_asleep", &Sleeper::any);
  module.def("refuse_sleeping", [](std::uintptr_t address) {
    if (Sleeper::any()) Sleeper::refuse(at(address));
  });
}

}  // namespace gpubuf::python
