// One copyable handle for every kind of CUDA stream.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <gpubuf/detail/current_device.hpp>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/event.hpp>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

class Stream;

struct StreamOptions {
  int device = current_device;
  int priority = 0;  ///< lower runs first; CUDA clamps it to the device's range
  /// Like cudaStreamNonBlocking: its work is not ordered against that of the legacy stream.
  bool non_blocking = false;
};

namespace detail {

enum class ZeroStream : bool { legacy, per_thread };

// Used as a default argument, so that the caller's source file decides what stream 0 means.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static constexpr ZeroStream zero_stream = ZeroStream::per_thread;
#else
static constexpr ZeroStream zero_stream = ZeroStream::legacy;
#endif

template <class S>
concept OtherClass =
    std::is_class_v<std::remove_cvref_t<S>> && !std::derived_from<std::remove_cvref_t<S>, Stream>;

template <class S>
concept ConvertsToStream = OtherClass<S> && std::constructible_from<cudaStream_t, S&>;

template <class S>
concept HoldsStream = OtherClass<S> && !ConvertsToStream<S> && requires(S & stream) {
  { stream.get() } -> std::convertible_to<cudaStream_t>;
};

}  // namespace detail

class Stream {
public:
  /// Empty. Where a stream is needed, it stands for the current device's legacy stream.
  Stream() noexcept = default;

  /// Does not own `raw`, which must outlive the buffers made on it. 0, cudaStreamLegacy and
  /// cudaStreamPerThread are bound to the current device and thread here.
  Stream(cudaStream_t raw, detail::ZeroStream zero = detail::zero_stream) : handle_(raw) {
    if (raw == nullptr || raw == cudaStreamLegacy || raw == cudaStreamPerThread) bind(zero);
  }
  // NOLINTBEGIN(bugprone-forwarding-reference-overload): the concepts leave Stream out
  template <detail::ConvertsToStream S>
  Stream(S&& other, detail::ZeroStream zero = detail::zero_stream)
      : Stream(static_cast<cudaStream_t>(other), zero) {}
  template <detail::HoldsStream S>
  Stream(S&& other, detail::ZeroStream zero = detail::zero_stream)
      : Stream(static_cast<cudaStream_t>(other.get()), zero) {}
  // NOLINTEND(bugprone-forwarding-reference-overload)

  /// Like cudaStreamCreate. The stream lives until its last handle and its last buffer are gone.
  [[nodiscard]] static Stream create(const StreamOptions& options = {});
  /// Takes `raw` over and counts it like a created stream. If this throws, `raw` is still yours.
  [[nodiscard]] static Stream adopt(cudaStream_t raw);
  [[nodiscard]] static Stream legacy();
  /// The calling thread's stream. Other threads reach it through the legacy stream, which CUDA
  /// orders against it.
  [[nodiscard]] static Stream per_thread();

  Stream(const Stream& other) noexcept : handle_(other.handle_), state_(other.state_) {
    if (state_ != nullptr) retain();
  }
  Stream(Stream&& other) noexcept { swap(other); }
  Stream& operator=(Stream other) noexcept {
    swap(other);
    return *this;
  }
  ~Stream() {
    if (state_ != nullptr) release();
  }
  void swap(Stream& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(state_, other.state_);
  }
  friend void swap(Stream& a, Stream& b) noexcept { a.swap(b); }

  [[nodiscard]] cudaStream_t get() const noexcept {
    return handle_ == cudaStreamPerThread ? handle_on_this_thread() : handle_;
  }
  operator cudaStream_t() const& noexcept { return get(); }
  /// A temporary could take the stream with it.
  operator cudaStream_t() const&& = delete;

  [[nodiscard]] int device() const;
  [[nodiscard]] Event record() const;

  /// Later work on this stream waits; the host does not.
  void wait(const Event& event) const;
  void wait(const Stream& other) const;

  /// Blocks. Throws std::invalid_argument while the stream is being captured.
  void synchronize() const;

  /// Whether both name the same stream.
  template <std::same_as<Stream> S>
  friend bool operator==(const S& a, const S& b) noexcept {
    const bool is_default = a.handle_ == cudaStreamLegacy || a.handle_ == cudaStreamPerThread;
    return a.handle_ == b.handle_ && (!is_default || a.state_ == b.state_);
  }

private:
  friend class detail::StreamState;

  void bind(detail::ZeroStream zero);
  void retain() const noexcept;
  void release() const noexcept;
  [[nodiscard]] cudaStream_t handle_on_this_thread() const noexcept;

  cudaStream_t handle_ = nullptr;
  detail::StreamState* state_ = nullptr;  // null for a raw handle, which is looked up on each use
};

}  // namespace gpubuf

#pragma GCC visibility pop
