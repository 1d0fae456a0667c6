// Measuring the pool memory that a piece of code takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/device_pool.hpp>
#include <memory>
#include <string>

#pragma GCC visibility push(default)

namespace gpubuf {

/// In requested bytes, relative to what was live when the scope began.
struct MemoryUsage {
  std::ptrdiff_t change_bytes = 0;
  std::size_t peak_bytes = 0;  ///< the highest that change_bytes has been
  std::uint64_t allocations = 0;
  std::uint64_t frees = 0;

  friend bool operator==(const MemoryUsage&, const MemoryUsage&) = default;
};

/// Counts what every thread takes from pools and gives back while it lives, and is an NVTX range.
/// It also labels its own thread's allocations, as a Label does. Scopes may nest or overlap, and
/// leave the pools' own peaks alone. While one is open, every allocation and free takes one shared
/// lock.
class MemoryScope {
public:
  explicit MemoryScope(std::string label);
  /// Of the device pools, counts this one alone.
  MemoryScope(std::string label, const DevicePool& pool);
  MemoryScope(const MemoryScope&) = delete;
  MemoryScope& operator=(const MemoryScope&) = delete;
  ~MemoryScope();

  [[nodiscard]] const std::string& label() const noexcept;
  [[nodiscard]] MemoryUsage device_usage() const;
  [[nodiscard]] MemoryUsage pinned_usage() const;

private:
  std::unique_ptr<detail::ScopeState> state_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
