// DLPack's binary interface, which is fixed for version 1. Declaring it here spares every
// installation the search for dlpack.h.
#pragma once

#include <cstdint>

namespace gpubuf::python::dlpack {

enum class DeviceType : std::int32_t { cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };
enum class Code : std::uint8_t { integer, natural, floating, handle, bfloat, complex, boolean };

struct Type {
  Code code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;

  friend bool operator==(const Type&, const Type&) = default;
};

struct Tensor {
  void* data;
  DeviceType device_type;
  std::int32_t device;
  std::int32_t dimensions;
  Type type;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* capsule_name = "dltensor";

  Tensor tensor{};
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t is_copy = 2;

  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor{};
};

}  // namespace gpubuf::python::dlpack
