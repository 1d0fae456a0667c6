// The kinds of C handle, and the C++ object behind each.
#pragma once

#include <gpubuf/gpubuf.h>

#include <gpubuf/device_buffer.hpp>
#include <gpubuf/file.hpp>
#include <gpubuf/pinned_buffer.hpp>
#include <gpubuf/snapshot.hpp>
#include <gpubuf/transfer.hpp>
#include <memory>
#include <string>

#include "c/arguments.hpp"
#include "c/object_table.hpp"

namespace gpubuf::detail {

/// One of the two is empty.
struct OwnedOrBorrowed {
  DeviceBuffer<std::byte> owned{};
  DeviceView<std::byte> borrowed{};

  [[nodiscard]] bool is_owned() const noexcept { return owned.device() >= 0; }
  [[nodiscard]] DeviceView<std::byte> view() noexcept {
    return is_owned() ? owned.view() : borrowed;
  }
};

/// Each text is empty until it is asked for.
struct SnapshotWithTexts {
  Snapshot snapshot;
  std::string json{};
  std::string html{};
};

/// The tags of handles. No address of a program's has these in its top byte.
enum class HandleKind : std::uint8_t {
  stream = 0xc0,
  pool,
  buffer,
  pinned_pool,
  pinned_buffer,
  file,
  transfer,
  snapshot,
  label,
};

template <HandleKind tag, class T>
struct Binding {
  using Object = T;
  static constexpr HandleKind kind = tag;
  static inline constinit ObjectTable<T, static_cast<std::uint64_t>(tag)> table{};
};

// Only their types are used.
Binding<HandleKind::stream, Stream> binding_of(gpubuf_stream*);
Binding<HandleKind::pool, DevicePool> binding_of(gpubuf_pool*);
Binding<HandleKind::buffer, OwnedOrBorrowed> binding_of(gpubuf_buffer*);
Binding<HandleKind::pinned_pool, PinnedPool> binding_of(gpubuf_pinned_pool*);
Binding<HandleKind::pinned_buffer, PinnedBuffer<std::byte>> binding_of(gpubuf_pinned_buffer*);
Binding<HandleKind::file, File> binding_of(gpubuf_file*);
Binding<HandleKind::transfer, Transfer> binding_of(gpubuf_transfer*);
Binding<HandleKind::snapshot, SnapshotWithTexts> binding_of(gpubuf_snapshot*);
Binding<HandleKind::label, std::unique_ptr<Label>> binding_of(gpubuf_label*);

template <class H>
using BindingOf = decltype(binding_of(H()));

/// Refuses null unless `bytes` is 0, and a handle, which C converts to void* in silence.
void check_address(const void* pointer, std::size_t bytes, const char* name);

/// Says what the handle is instead of a live one of that kind.
[[noreturn]] void throw_bad_handle(const void* handle, HandleKind wanted, const char* name);

template <class H>
typename BindingOf<H>::Object& object_of(H handle, const char* name) {
  auto* const object = BindingOf<H>::table.find(reinterpret_cast<std::uintptr_t>(handle));
  if (object == nullptr) throw_bad_handle(handle, BindingOf<H>::kind, name);
  return *object;
}

// These two are the whole body of a C function.

template <class H, std::invocable Make>
gpubuf_status make_handle(H* result, const char* name, Make make,
                          const char* function = __builtin_FUNCTION()) noexcept {
  const auto body = [&] {
    required(result, name) = nullptr;
    *result = reinterpret_cast<H>(BindingOf<H>::table.add(make));
  };
  return status_of(body, function);
}

template <class H>
gpubuf_status release_handle(H handle, const char* name,
                             const char* function = __builtin_FUNCTION()) noexcept {
  const auto body = [&] {
    if (handle != nullptr && !BindingOf<H>::table.remove(reinterpret_cast<std::uintptr_t>(handle)))
      throw_bad_handle(handle, BindingOf<H>::kind, name);
  };
  return status_of(body, function);
}

}  // namespace gpubuf::detail
