#include "support/crew.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>

namespace bench {

Crew::Crew(unsigned size) : shifts_(size), barrier_(size) {
  for (unsigned member = 1; member < size; ++member) {
    threads_.emplace_back([this, member] {
      cudaSetDevice(0);
      for (barrier_.arrive_and_wait(); job_ != nullptr; barrier_.arrive_and_wait()) work(member);
    });
  }
}

Crew::~Crew() {
  job_ = nullptr;
  barrier_.arrive_and_wait();
}

Timing Crew::run(const Job& job) {
  job_ = &job;
  awake_ = 0;
  const double cpu = cpu_now();
  barrier_.arrive_and_wait();
  work(0);
  for (const Shift& shift : shifts_) {
    if (shift.error) std::rethrow_exception(shift.error);
  }
  return {std::ranges::max(shifts_, {}, &Shift::end).end -
              std::ranges::min(shifts_, {}, &Shift::start).start,
          cpu_now() - cpu};
}

void Crew::split(std::size_t count, const std::function<void(std::size_t, std::size_t)>& part) {
  run([&](unsigned member) { part(count * member / size(), count * (member + 1) / size()); });
}

void Crew::work(unsigned member) {
  // Waking takes far longer than the operations that are timed, so all wait here, awake.
  ++awake_;
  while (awake_ < size()) std::this_thread::yield();
  Shift shift;
  shift.start = now();
  try {
    (*job_)(member);
  } catch (...) {
    shift.error = std::current_exception();
  }
  shift.end = now();
  shifts_[member] = shift;
  barrier_.arrive_and_wait();
}

}  // namespace bench
