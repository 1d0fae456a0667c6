#include "c/handles.hpp"

#include "base/bytes.hpp"

namespace gpubuf::detail {
namespace {

// Null if the tag is none of HandleKind's.
const char* type_name(std::uint64_t tag) noexcept {
  static constexpr std::array names{"gpubuf_stream",      "gpubuf_pool",          "gpubuf_buffer",
                                    "gpubuf_pinned_pool", "gpubuf_pinned_buffer", "gpubuf_file",
                                    "gpubuf_transfer",    "gpubuf_snapshot",      "gpubuf_label"};
  const std::uint64_t index = tag - static_cast<std::uint64_t>(HandleKind::stream);
  return index < names.size() ? names[index] : nullptr;
}

}  // namespace

void check_address(const void* pointer, std::size_t bytes, const char* name) {
  if (bytes != 0) required(static_cast<const char*>(pointer), name);
  if (const char* const given = type_name(HandleBits::tag(to_address(pointer)))) {
    refuse("`{}` ({}) must be an address, and is the handle of a {}", name, pointer, given);
  }
}

void throw_bad_handle(const void* handle, HandleKind wanted, const char* name) {
  required(static_cast<const char*>(handle), name);
  const char* const type = type_name(static_cast<std::uint64_t>(wanted));
  const char* const given = type_name(HandleBits::tag(to_address(handle)));
  throw std::invalid_argument(
      given == type
          ? formatted("gpubuf: `{}` ({}) is a {} that has been released", name, handle, type)
          : formatted("gpubuf: `{}` ({}) must be a {}, and is {}{}", name, handle, type,
                      given != nullptr ? "a " : "no handle at all", given != nullptr ? given : ""));
}

}  // namespace gpubuf::detail
