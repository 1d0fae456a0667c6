// Device memory that other processes can map.
#pragma once

#include <cstddef>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/stream.hpp>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

/// Each buffer gets whole pages of its own, outside any pool, that can be exported and are fit for
/// RDMA and for NCCL's registration. Freeing does not wait.
struct Shareable {
  /// Lets the kernels of this process's other GPUs reach the memory, where the hardware can.
  bool peer_access = false;

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;
};

template <>
inline constexpr detail::UnorderedUser detail::unordered_user_of<Shareable> =
    detail::UnorderedUser::importer_after_free;

/// Owns a file descriptor that stands for a buffer's memory, and keeps that memory alive. No member
/// calls CUDA.
class ExportedMemory {
public:
  ExportedMemory() noexcept = default;
  /// Takes over a descriptor that came some other way than by receive_memory.
  ExportedMemory(int fd, std::size_t size_bytes) noexcept : fd_(fd), size_bytes_(size_bytes) {}
  ExportedMemory(ExportedMemory&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), size_bytes_(std::exchange(other.size_bytes_, 0)) {}
  ExportedMemory& operator=(ExportedMemory other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(size_bytes_, other.size_bytes_);
    return *this;
  }
  ~ExportedMemory();

  /// -1 for an empty buffer.
  [[nodiscard]] int fd() const noexcept { return fd_; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }

  /// Leaves the descriptor for you to close.
  [[nodiscard]] int release() noexcept {
    size_bytes_ = 0;
    return std::exchange(fd_, -1);
  }

private:
  int fd_ = -1;
  std::size_t size_bytes_ = 0;
};

/// One message on a connected Unix socket of any type. Both block as the socket does. They throw
/// std::system_error, with std::errc::bad_message for a message that is cut short or is not ours.
void send_memory(int unix_socket, const ExportedMemory& memory);
[[nodiscard]] ExportedMemory receive_memory(int unix_socket);

namespace detail {

ExportedMemory export_bytes(const Ticket& ticket, RawView memory);
SharedBuffer<std::byte> import_bytes(const ExportedMemory& memory, std::size_t element_bytes,
                                     const Stream& stream);

}  // namespace detail
}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf {

/// Waits for nothing, and orders nothing: whoever imports it sees the bytes as they change. The
/// descriptor is closed on exec. From then on the buffer can be resized only within a capacity that
/// was reserved. Throws std::invalid_argument if that capacity has pages beyond the size.
template <detail::Element T>
[[nodiscard]] ExportedMemory export_memory(const DeviceBuffer<T, Owning, Shareable>& buffer) {
  return detail::export_bytes(detail::BufferAccess::ticket(buffer), buffer.raw_view());
}

/// Maps the memory for the stream's device, until the last copy of the result is gone and the work
/// on it is done. `memory` is not needed afterwards. Throws std::invalid_argument unless the size
/// suits T, and CudaError if the descriptor is not GPU memory of that size.
template <detail::Element T>
[[nodiscard]] SharedBuffer<T> import_memory(const ExportedMemory& memory, const Stream& stream) {
  return detail::import_bytes(memory, sizeof(T), stream).template reinterpret_as<T>();
}

}  // namespace gpubuf
