#include "support/hold.hpp"

#include <atomic>
#include <chrono>
#include <future>

#include "support/runtime.hpp"

namespace gpubuf::test {

struct Hold::State {
  std::promise<void> release;
  std::future<void> released = release.get_future();
  std::atomic_flag releasing;
  std::atomic<bool> timed_out = false;
};

Hold::Hold(cudaStream_t stream) : state_(std::make_shared<State>()) {
  using Shared = std::shared_ptr<State>;
  const auto wait = [](void* data) {
    const std::unique_ptr<Shared> shared(static_cast<Shared*>(data));
    State& state = **shared;
    state.timed_out =
        state.released.wait_for(std::chrono::seconds(20)) == std::future_status::timeout;
  };
  check_cuda(cudaLaunchHostFunc(stream, wait, new Shared(state_)));
}

void Hold::release() noexcept {
  if (!state_->releasing.test_and_set()) state_->release.set_value();
}

bool Hold::timed_out() const noexcept { return state_->timed_out; }

}  // namespace gpubuf::test
