// Keeps the bytes that several threads hold together under a bound.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

namespace bench {

class Budget {
  struct GiveBack {
    std::size_t bytes;
    void operator()(Budget* budget) const noexcept;
  };

public:
  /// Gives its bytes back when it ends, on any thread. The budget must outlive it.
  using Lease = std::unique_ptr<Budget, GiveBack>;

  explicit Budget(std::size_t bytes) : left_(bytes) {}

  /// Blocks until that much is left. Callers are served in order, so a large one is not starved.
  [[nodiscard]] Lease take(std::size_t bytes);

private:
  std::mutex mutex_;  // guards the counts
  std::condition_variable changed_;
  std::size_t left_;
  std::uint64_t next_ticket_ = 0;
  std::uint64_t serving_ = 0;
};

}  // namespace bench
