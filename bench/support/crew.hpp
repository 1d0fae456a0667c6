// Threads that start a job at the same moment.
#pragma once

#include <atomic>
#include <barrier>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "harness/measure.hpp"

namespace bench {

/// The caller is member 0. The others sleep between jobs.
class Crew {
public:
  using Job = std::function<void(unsigned member)>;

  explicit Crew(unsigned size);
  ~Crew();

  [[nodiscard]] unsigned size() const { return static_cast<unsigned>(shifts_.size()); }

  /// The wall time runs from the first start to the last end. Rethrows what a member throws.
  Timing run(const Job& job);

  /// Calls `part(begin, end)` on a share of [0, count) in each member.
  void split(std::size_t count, const std::function<void(std::size_t, std::size_t)>& part);

private:
  struct Shift {
    double start = 0;
    double end = 0;
    std::exception_ptr error;
  };

  void work(unsigned member);

  std::vector<Shift> shifts_;
  std::barrier<> barrier_;
  std::atomic<unsigned> awake_ = 0;
  const Job* job_ = nullptr;  // null tells the threads to leave
  std::vector<std::jthread> threads_;
};

}  // namespace bench
