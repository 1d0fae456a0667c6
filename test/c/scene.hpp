// Handles of the C interface for its tests, released when they go out of scope.
#pragma once

#include <gpubuf/gpubuf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <concepts>
#include <numeric>
#include <string>
#include <vector>

#include "support/messages.hpp"
#include "support/runtime.hpp"

#define REQUIRE_OK(...) REQUIRE(gpubuf::test::c::outcome(__VA_ARGS__) == "GPUBUF_OK")
#define CHECK_FAILS(status, matcher, ...) \
  CHECK_THAT(gpubuf::test::c::outcome(__VA_ARGS__), gpubuf::test::Mentions(#status) && (matcher))

namespace gpubuf::test::c {

inline std::string outcome(gpubuf_status status) {
  const std::string name = gpubuf_status_name(status);
  return status == GPUBUF_OK ? name : name + ": " + gpubuf_last_error();
}

template <class T, gpubuf_status (*release)(T*)>
requires std::is_class_v<T>
class Handle {
public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { CHECK(reset() == GPUBUF_OK); }

  gpubuf_status reset() { return release(std::exchange(handle_, nullptr)); }
  [[nodiscard]] T** out() { return &handle_; }
  [[nodiscard]] T* get() const { return handle_; }
  operator T*() const { return handle_; }

private:
  T* handle_ = nullptr;
};

using CStream = Handle<gpubuf_stream, gpubuf_stream_release>;
using CPool = Handle<gpubuf_pool, gpubuf_pool_release>;
using CBuffer = Handle<gpubuf_buffer, gpubuf_buffer_release>;
using CPinnedPool = Handle<gpubuf_pinned_pool, gpubuf_pinned_pool_release>;
using CPinnedBuffer = Handle<gpubuf_pinned_buffer, gpubuf_pinned_buffer_release>;
using CFile = Handle<gpubuf_file, gpubuf_file_release>;
using CTransfer = Handle<gpubuf_transfer, gpubuf_transfer_release>;
using CSnapshot = Handle<gpubuf_snapshot, gpubuf_snapshot_release>;
using CLabel = Handle<gpubuf_label, gpubuf_label_release>;

inline constexpr int here = GPUBUF_CURRENT_DEVICE;
using Bytes = std::vector<unsigned char>;

/// Its period is prime, so a copy from a wrong offset shows.
inline Bytes numbered(std::size_t size) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<unsigned char>(i % 251);
  return bytes;
}

/// A struct that is all zero but for its size.
template <std::default_initializable Struct>
Struct sized() {
  Struct result{};
  result.struct_size = sizeof(Struct);
  return result;
}

/// One of each kind of memory. `x` holds `data`, and the file is empty.
struct Scene {
  explicit Scene(std::size_t bytes = 4096) : size(bytes) {
    auto options = sized<gpubuf_pool_options>();
    options.backing = GPUBUF_BACKING_VIRTUAL_MEMORY;
    REQUIRE_OK(gpubuf_pool_create(here, &options, pool.out()));
    REQUIRE_OK(gpubuf_stream_create(here, nullptr, home.out()));
    REQUIRE_OK(gpubuf_stream_create(here, nullptr, other.out()));
    REQUIRE_OK(gpubuf_buffer_create(pool, size, home, x.out()));
    REQUIRE_OK(gpubuf_upload_async(data.data(), x, 0, size, home));
    REQUIRE_OK(gpubuf_stream_synchronize(home));
    REQUIRE_OK(gpubuf_pinned_pool_create(nullptr, pinned_pool.out()));
    REQUIRE_OK(gpubuf_pinned_buffer_create(pinned_pool, size, pinned.out()));
    REQUIRE_OK(gpubuf_pinned_buffer_data(pinned, &pinned_data));
    const int descriptor = memfd_create("gpubuf", 0);
    REQUIRE_OK(gpubuf_file_from_descriptor(descriptor, nullptr, file.out()));
    close(descriptor);
  }

  Bytes read(gpubuf_buffer* buffer) const {
    std::size_t bytes = 0;
    REQUIRE_OK(gpubuf_buffer_size(buffer, &bytes));
    Bytes seen(bytes);
    REQUIRE_OK(gpubuf_download_async(buffer, 0, seen.data(), bytes, home));
    return seen;
  }
  [[nodiscard]] Bytes pinned_bytes() const {
    const auto* const first = static_cast<const unsigned char*>(pinned_data);
    return {first, first + size};
  }
  [[nodiscard]] gpubuf_pool_stats stats() const {
    auto stats = sized<gpubuf_pool_stats>();
    REQUIRE_OK(gpubuf_pool_get_stats(pool, &stats));
    return stats;
  }

  const std::size_t size;
  const Bytes data = numbered(size);
  CPool pool;
  CStream home;
  CStream other;
  CBuffer x;
  CPinnedPool pinned_pool;
  CPinnedBuffer pinned;
  void* pinned_data = nullptr;
  CFile file;
};

}  // namespace gpubuf::test::c
