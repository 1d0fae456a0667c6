// What the functions of <gpubuf/safetensors.hpp> take and give.
#pragma once

#include <cstddef>
#include <functional>
#include <gpubuf/detail/layout_tags.hpp>
#include <gpubuf/detail/safetensors_dtype.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/file.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace gpubuf {

/// The format's own limit, in bytes. It holds for an index too.
inline constexpr std::size_t max_safetensors_header = 100'000'000;
inline constexpr std::size_t max_tensor_dimensions = 64;

/// Row-major. A scalar has no dimension.
using TensorShape = std::vector<std::size_t>;
using TensorMetadata = std::map<std::string, std::string, std::less<>>;

namespace detail {

// These throw std::invalid_argument.
void require_dtype(Dtype actual, Dtype wanted);
/// The shape, or one dimension if there is none.
TensorShape fitting_shape(std::optional<TensorShape> shape, Dtype dtype, std::size_t bytes);

[[noreturn]] void throw_no_tensor(std::string_view name, std::size_t count);

}  // namespace detail
}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf {

/// A tensor as a file describes it.
struct TensorInfo {
  Dtype dtype = Dtype::u8;
  TensorShape shape;
  std::size_t size_bytes = 0;

  friend bool operator==(const TensorInfo&, const TensorInfo&) = default;
};

/// A tensor on the device. Copies share its memory.
struct Tensor {
  Dtype dtype = Dtype::u8;
  TensorShape shape;
  SharedBuffer<std::byte> data;

  /// Throws std::invalid_argument unless the shape has the buffer's number of elements.
  template <detail::TensorElement T>
  requires(!std::is_const_v<T>) [[nodiscard]] static Tensor
      of(const SharedBuffer<T>& buffer, std::optional<TensorShape> shape = {}) {
    constexpr Dtype type = *dtype_of<T>;
    return {type, detail::fitting_shape(std::move(shape), type, buffer.size_bytes()),
            buffer.template reinterpret_as<std::byte>()};
  }

  /// Throws std::invalid_argument unless T is the tensor's type, or std::byte. Nothing is
  /// converted.
  template <detail::TensorElement T>
  [[nodiscard]] SharedBuffer<T> as() const {
    if constexpr (!std::same_as<const T, const std::byte>) {
      detail::require_dtype(dtype, *dtype_of<std::remove_const_t<T>>);
    }
    return data.reinterpret_as<T>();
  }
};

/// A tensor to be saved, in memory that something else owns.
struct TensorView {
  Dtype dtype = Dtype::u8;
  TensorShape shape;
  DeviceView<const std::byte> data;

  /// Throws like Tensor::of.
  template <DeviceRange Buffer>
  requires detail::Lasting<Buffer> && detail::TensorElement<detail::ValueOf<Buffer>>
  [[nodiscard]] static TensorView of(Buffer&& buffer, std::optional<TensorShape> shape = {}) {
    constexpr Dtype type = *dtype_of<detail::ValueOf<Buffer>>;
    return {type, detail::fitting_shape(std::move(shape), type, buffer.size_bytes()),
            buffer.view().template reinterpret_as<const std::byte>()};
  }
};

/// A std::map by name, with the file's metadata.
template <std::copyable Entry>
class TensorMap : public std::map<std::string, Entry, std::less<>> {
  using Map = std::map<std::string, Entry, std::less<>>;

public:
  using Map::Map;

  /// Throws a std::out_of_range that names the tensor.
  [[nodiscard]] const Entry& at(std::string_view name) const {
    const auto found = this->find(name);
    if (found == this->end()) detail::throw_no_tensor(name, this->size());
    return found->second;
  }
  [[nodiscard]] Entry& at(std::string_view name) {
    return const_cast<Entry&>(std::as_const(*this).at(name));
  }

  TensorMetadata metadata;
};

using Tensors = TensorMap<Tensor>;
using TensorViews = TensorMap<TensorView>;
using TensorInfos = TensorMap<TensorInfo>;

struct LoadOptions {
  /// The tensors to load; all if it is empty. One that is missing is a std::out_of_range.
  std::vector<std::string> names{};
  /// If given, only those of them for which it is true.
  std::function<bool(const std::string& name)> filter{};
  Pooled pool{};
  IoMode io_mode = IoMode::automatic;
  /// Counts the bytes of all the chosen tensors together. It runs on the calling thread.
  ProgressCallback progress{};
};

}  // namespace gpubuf
