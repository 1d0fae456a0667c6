// Copies of pageable memory and of files that do not block their caller.
#pragma once

#include <gpubuf/copy.hpp>
#include <gpubuf/file.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace gpubuf {

namespace detail {

class TransferState;

/// What a transfer does about its source.
struct KeptSource {
  std::shared_ptr<const void> source;  // is kept until the copy has run; may be null
  bool can_be_dropped = false;         // none of the caller's host memory is in use
};

}  // namespace detail

/// A copy that has been started. One thread at a time may use it.
class [[gnu::visibility("default")]] Transfer {
public:
  /// Stands for no copy, and is ready.
  Transfer() noexcept = default;
  explicit Transfer(std::shared_ptr<detail::TransferState> state) noexcept
      : state_(std::move(state)) {}
  Transfer(Transfer &&) noexcept = default;
  /// Ends the present copy as the destructor does.
  Transfer& operator=(Transfer&& other) noexcept {
    Transfer(std::move(other)).state_.swap(state_);
    return *this;
  }
  /// Waits for the copy, unless that has taken its source over and writes no host memory. A failure
  /// that wait() has not thrown is thrown by the next wait for its stream or file, and goes to the
  /// error handler unless that comes first.
  ~Transfer();

  /// Whether the copy has run or failed, so that wait() would not block.
  [[nodiscard]] bool ready() const noexcept;
  /// Blocks until then, and throws what went wrong, each time that it is called.
  void wait() const;

private:
  std::shared_ptr<detail::TransferState> state_;
};

namespace detail {

[[gnu::visibility("default")]] void check_start(const Operand& source, const Operand& destination,
                                                std::size_t element_bytes, const Stream& stream);
[[gnu::visibility("default")]] Transfer start_transfer(const Operand& source,
                                                       const Operand& destination,
                                                       std::size_t element_bytes,
                                                       const Stream& stream, KeptSource kept);
[[gnu::visibility("default")]] Transfer start_transfer(const FileCopy& copy, const Stream& stream,
                                                       KeptSource kept);

/// Unlike a view, a container makes its elements const when it is const itself.
template <class R>
concept Container = !std::is_const_v<ElementOf<R>> && std::is_const_v<ElementOf<const R>>;

}  // namespace detail

/// Takes any pair that copy_async takes, and returns at once. Both sides are read and written in
/// stream order, so host memory is in use until the copy has run. A source that is a temporary
/// container or buffer, or is moved in, is taken over. Cannot be captured.
///
/// A failure does not stop the stream: later work runs, on a destination that is partly written.
template <detail::TransferRange Source, detail::DestinationFor<Source> Destination>
Transfer start_copy(Source&& source, Destination&& destination, const Stream& stream) {
  using Kept = std::remove_cvref_t<Source>;
  const auto start = [&](const detail::Operand& from, detail::KeptSource kept) {
    return detail::start_transfer(from, detail::operand(destination),
                                  sizeof(detail::ValueOf<Source>), stream, std::move(kept));
  };
  if constexpr (detail::Lasting<Source>) {
    return start(detail::operand(source), {});
  } else if constexpr (DeviceRange<Source>) {
    Transfer transfer = start(detail::operand(source), {nullptr, DeviceRange<Destination>});
    if constexpr (!std::is_const_v<Source>) source.reset();  // its free waits for the copy
    return transfer;
  } else {
    // While a refusal still leaves the source with the caller.
    detail::check_start(detail::operand(source), detail::operand(destination),
                        sizeof(detail::ValueOf<Source>), stream);
    const auto kept = std::make_shared<Kept>(std::forward<Source>(source));
    return start(detail::operand(*kept), {kept, detail::Container<Kept>});
  }
}

template <detail::DeviceDestination Destination>
Transfer start_copy(const FileRange& source, Destination&& destination, const Stream& stream) {
  return detail::start_transfer({source, detail::operand(destination), true}, stream, {});
}

template <DeviceRange Source>
Transfer start_copy(Source&& source, const FileRange& destination, const Stream& stream) {
  constexpr bool takes_over = !detail::Lasting<Source>;
  Transfer transfer = detail::start_transfer({destination, detail::operand(source), false}, stream,
                                             {nullptr, takes_over});
  if constexpr (takes_over && !std::is_const_v<Source>) source.reset();
  return transfer;
}

}  // namespace gpubuf
