// A DeviceArray as a DLPack capsule.
#pragma once

#include <memory>

#include "python/bindings.hpp"
#include "python/device_array.hpp"

namespace gpubuf::python {

enum class CapsuleKind { unversioned, versioned, versioned_copy };

/// The tensor shares the array. Its deleter touches nothing of Python, so it needs no GIL, and may
/// run after the interpreter has ended.
[[nodiscard]] nb::object to_capsule(std::shared_ptr<const DeviceArray> array, CapsuleKind kind);

}  // namespace gpubuf::python
