// What queued copies have yet to write on the host. A blocking copy reads its source during the
// call, and must first wait for its stream if one of these may be ahead of it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>

namespace gpubuf::detail {

class QueuedCopy;

/// Lists one copy for as long as it lives.
class PendingWrite {
public:
  /// A null `data` stands for some file.
  PendingWrite(const std::byte* data, std::size_t bytes, std::shared_ptr<const QueuedCopy> copy);
  PendingWrite(const PendingWrite&) = delete;
  PendingWrite& operator=(const PendingWrite&) = delete;
  ~PendingWrite();

  [[nodiscard]] static bool any_into(const std::byte* data, std::size_t bytes) noexcept {
    return count.load(std::memory_order_relaxed) != 0 && search(data, bytes);
  }
  [[nodiscard]] static bool any_into_files() noexcept { return any_into(nullptr, 1); }

private:
  [[nodiscard]] static bool search(const std::byte* data, std::size_t bytes) noexcept;

  static inline constinit std::atomic<std::size_t> count{0};

  const std::uintptr_t start_;
  const std::uintptr_t end_;
  const std::shared_ptr<const QueuedCopy> copy_;
  std::list<const PendingWrite*>::iterator entry_;
};

}  // namespace gpubuf::detail
