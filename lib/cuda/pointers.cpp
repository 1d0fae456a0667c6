#include "cuda/pointers.hpp"

#include <array>
#include <gpubuf/detail/checks.hpp>

#include "base/text.hpp"
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

PointerInfo pointer_info(const void* pointer) {
  refuse_if_forked();
  unsigned type = 0;
  unsigned managed = 0;
  PointerInfo info{PointerKind::pageable, 0};
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, attributes.size()> values{&type, &managed, &info.device};
  check(driver().pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                    reinterpret_cast<CUdeviceptr>(pointer)),
        "cuPointerGetAttributes");
  if (managed != 0) {
    info.kind = PointerKind::managed;
  } else if (type != 0) {
    info.kind = type == CU_MEMORYTYPE_HOST ? PointerKind::pinned : PointerKind::device;
  }
  return info;
}

PointerKind kind_of_host_memory(const void* data, std::size_t bytes) {
  const PointerInfo info = pointer_info(data);
  if (info.kind != PointerKind::device) return info.kind;
  refuse("the host range of {} bytes at {} is memory of device {}; pass it through borrow()", bytes,
         data, info.device);
}

void check_host_memory(const void* data, std::size_t bytes) {
  static thread_local std::array<std::uintptr_t, 8> host_units{};
  const std::uintptr_t unit = unit_of(data);
  std::uintptr_t& known = host_units[unit % host_units.size()];
  if (known != unit) kind_of_host_memory(data, bytes);
  known = unit;
}

}  // namespace gpubuf::detail
