#include "runtime/pointers.hpp"

#include <array>

#include "runtime/driver.hpp"
#include "runtime/errors.hpp"
#include "runtime/process.hpp"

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

}  // namespace gpubuf::detail
