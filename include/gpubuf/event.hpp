// A point in a stream's work.
#pragma once

#include <cuda_runtime_api.h>

#include <gpubuf/detail/opaque.hpp>
#include <memory>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

/// Made by Stream::record. Copies share one point; an empty Event has always been reached.
class Event {
public:
  Event() noexcept = default;

  /// Never blocks. Both throw std::invalid_argument for an event recorded in a graph capture.
  [[nodiscard]] bool ready() const;
  void synchronize() const;

  /// Valid while a copy of this Event lives. Wait on it or query it, but do not record it.
  [[nodiscard]] cudaEvent_t get() const noexcept;

private:
  friend class Stream;
  explicit Event(std::shared_ptr<detail::Fence> fence) noexcept : fence_(std::move(fence)) {}

  std::shared_ptr<detail::Fence> fence_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
