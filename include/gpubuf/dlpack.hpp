// Zero-copy exchange with PyTorch, CuPy, JAX and others through DLPack 1.x. It uses your dlpack.h.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/dlpack_device.hpp>
#include <gpubuf/detail/dlpack_layout.hpp>
#include <gpubuf/detail/dlpack_type.hpp>
#include <gpubuf/detail/pitched_range.hpp>
#include <gpubuf/device_buffer.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace gpubuf {

namespace detail {

/// What can give a tensor a share in its memory: a SharedBuffer, or an owner that is moved in.
template <class B>
concept Exportable = DeviceRange<B> &&
    DlpackElement<typename std::remove_cvref_t<B>::element_type> &&
    (std::convertible_to<B, SharedBuffer<typename std::remove_cvref_t<B>::element_type>> ||
     requires(B && owner) { std::forward<B>(owner).share(); });

template <DlpackElement T>
struct ExportedTensor {
  DLManagedTensorVersioned managed{};
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  SharedBuffer<T> buffer;

  void describe(T* data, DLDevice device) noexcept {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<ExportedTensor*>(self->manager_ctx);
    };
    managed.flags = std::is_const_v<T> ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;

    DLTensor& tensor = managed.dl_tensor;
    tensor.data = const_cast<std::remove_const_t<T>*>(data);
    tensor.device = device;
    tensor.ndim = static_cast<std::int32_t>(shape.size());
    tensor.dtype = dlpack_type<std::remove_const_t<T>>;
    tensor.shape = shape.data();
    tensor.strides = strides.data();
  }
};

inline DLDevice dlpack_device(MemoryKind kind, int device) noexcept {
  if (kind == MemoryKind::device) return {kDLCUDA, device};
  return {kind == MemoryKind::pinned ? kDLCUDAHost : kDLCUDAManaged, 0};
}

/// Owns nothing until `tensor` is set, which is the last step of an import.
struct ImportedTensor {
  DLManagedTensorVersioned* tensor = nullptr;

  ImportedTensor() = default;
  ImportedTensor(const ImportedTensor&) = delete;
  ImportedTensor& operator=(const ImportedTensor&) = delete;
  ~ImportedTensor() {
    if (tensor != nullptr && tensor->deleter != nullptr) tensor->deleter(tensor);
  }
};

inline void check_import(const DLManagedTensorVersioned* managed, DLDataType wanted, bool writes) {
  const auto refuse = [](const std::string& why) {
    throw std::invalid_argument("from_dlpack: the tensor " + why);
  };
  if (managed == nullptr) return refuse("is null");
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    refuse("has DLPack version " + std::to_string(managed->version.major) + ", not 1");
  }
  const DLTensor& tensor = managed->dl_tensor;
  if (const DLDeviceType type = tensor.device.device_type;
      type != kDLCUDA && type != kDLCUDAManaged && type != kDLCUDAHost) {
    refuse("is not on a CUDA device: its device type is " +
           std::to_string(tensor.device.device_type));
  }
  if (name_of(tensor.dtype) != name_of(wanted)) {
    refuse("holds " + name_of(tensor.dtype) + ", not " + name_of(wanted));
  }
  if (writes && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    refuse("is read-only: import it with a const element type");
  }
}

/// `buffer` is a SharedBuffer or an owner, which keeps the elements at `data` alive.
template <DlpackElement T, class Buffer>
DLManagedTensorVersioned* export_tensor(Buffer&& buffer, T* data, std::vector<std::int64_t> shape,
                                        std::vector<std::int64_t> strides, const Stream& consumer) {
  auto exported = std::make_unique<ExportedTensor<T>>();
  exported->shape = std::move(shape);
  exported->strides = std::move(strides);
  const int device = buffer.device() >= 0 ? buffer.device() : consumer.device();

  auto kind = MemoryKind::device;
  if (data != nullptr) {
    kind = memory_kind(data, device);
    const auto announce = [&](const Stream& stream) {
      announce_consumer(BufferAccess::ticket(buffer), stream);
      // That waits for the home stream only the first time.
      if (buffer.stream() != stream) stream.wait(buffer.stream());
    };
    announce(consumer);
    if (const Stream own = tensor_stream(consumer, device); own != consumer) announce(own);
  }
  if constexpr (std::convertible_to<Buffer, SharedBuffer<T>>) {
    exported->buffer = std::forward<Buffer>(buffer);
  } else {
    exported->buffer = std::forward<Buffer>(buffer).share();
  }
  exported->describe(data, dlpack_device(kind, device));
  return &exported.release()->managed;
}

/// A PitchedBuffer that is moved in.
template <class B>
concept PitchedOwner = Pitched<B> && requires(B&& owner) {
  std::forward<B>(owner).share();
};

}  // namespace detail

/// A row-major tensor that keeps the memory alive until its deleter is called, once, on any thread.
///
/// `consumer` waits for all that is queued on the buffer's home stream. The memory is not reused
/// under its work, and it need not outlive the call. A default stream also stands for that of the
/// buffer's device. Const elements make a read-only tensor. If this throws, an owner has not been
/// moved from.
template <detail::Exportable Buffer>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Buffer&& buffer, std::vector<std::int64_t> shape,
                                                  const Stream& consumer) {
  typename std::remove_cvref_t<Buffer>::element_type* const data =
      buffer.empty() ? nullptr : buffer.data();
  std::vector<std::int64_t> strides = detail::row_major_strides(shape, buffer.size());
  return detail::export_tensor(std::forward<Buffer>(buffer), data, std::move(shape),
                               std::move(strides), consumer);
}

/// A tensor with the extents and strides of `part`, which must be a view of `buffer`.
template <class Buffer, detail::DlpackElement T, std::size_t Rank>
requires detail::Exportable<Buffer> || detail::PitchedOwner<Buffer>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Buffer&& buffer, PitchedView<T, Rank> part,
                                                  const Stream& consumer) {
  using detail::BufferAccess;
  if (BufferAccess::ticket(part) != BufferAccess::ticket(buffer))
    throw std::invalid_argument("to_dlpack: the view has ended, or is not one of that buffer");
  const PitchedExtents<Rank> extents = part.extents();
  const PitchedExtents<Rank> strides = part.strides();
  return detail::export_tensor(std::forward<Buffer>(buffer), part.empty() ? nullptr : part.data(),
                               {extents.values, extents.values + Rank},
                               {strides.values, strides.values + Rank}, consumer);
}

/// The whole of a PitchedBuffer.
template <detail::PitchedOwner Buffer>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Buffer&& buffer, const Stream& consumer) {
  const auto whole = buffer.view();
  return to_dlpack(std::forward<Buffer>(buffer), whole, consumer);
}

/// With one dimension.
template <detail::Exportable Buffer>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Buffer&& buffer, const Stream& consumer) {
  const auto size = static_cast<std::int64_t>(buffer.size());
  return to_dlpack(std::forward<Buffer>(buffer), {size}, consumer);
}

/// Takes over a contiguous row-major tensor that its producer has ordered on `stream`; a default
/// stream is that of the tensor's device. The tensor,
/// and so its shape, stays readable while the buffer lives; its deleter is then called as a foreign
/// owner is released. If this throws, the tensor is still yours.
template <detail::DlpackElement T>
[[nodiscard]] SharedBuffer<T> from_dlpack(DLManagedTensorVersioned* managed, const Stream& stream) {
  detail::check_import(managed, dlpack_type<std::remove_const_t<T>>, !std::is_const_v<T>);
  const DLTensor& tensor = managed->dl_tensor;
  const std::size_t count = detail::compact_count(tensor.ndim, tensor.shape, tensor.strides);
  void* const data = count == 0 || tensor.data == nullptr
                         ? nullptr
                         : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;

  // CUDA is asked for the device, since libraries need not number devices alike.
  const auto owner = std::make_shared<detail::ImportedTensor>();
  const DeviceView<T> memory = borrow<T>(data, count);
  const Stream home = count == 0 || tensor.device.device_type != kDLCUDA
                          ? stream
                          : detail::tensor_stream(stream, memory.device());
  SharedBuffer<T> buffer = detail::make_foreign(owner, memory, home);
  detail::keep_deleter(reinterpret_cast<void (*)()>(managed->deleter));
  owner->tensor = managed;
  return buffer;
}

}  // namespace gpubuf
