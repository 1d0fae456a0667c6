#include "support/hold.hpp"

#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <mutex>

#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

// Owns what queued host functions use. They cannot own it themselves, since a device fault drops
// those that have not begun.
class Arguments {
public:
  static Arguments& instance() {
    static auto* const arguments = new Arguments;  // a host function may run during exit
    return *arguments;
  }

  void* keep(const std::shared_ptr<void>& argument) {
    const std::scoped_lock lock(mutex_);
    return kept_.emplace(argument.get(), argument).first->first;
  }

  void drop(void* argument) {
    const std::scoped_lock lock(mutex_);
    kept_.erase(argument);
  }

private:
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<void>> kept_;
};

}  // namespace

struct Hold::State {
  std::promise<void> release;
  std::future<void> released = release.get_future();
  std::atomic_flag releasing;
  std::atomic<bool> timed_out = false;
};

Hold::Hold(cudaStream_t stream) : state_(std::make_shared<State>()) {
  const auto wait = [](void* data) {
    State& state = *static_cast<State*>(data);
    state.timed_out =
        state.released.wait_for(std::chrono::seconds(20)) == std::future_status::timeout;
    Arguments::instance().drop(data);
  };
  check_cuda(cudaLaunchHostFunc(stream, wait, Arguments::instance().keep(state_)));
}

void Hold::release() noexcept {
  if (!state_->releasing.test_and_set()) state_->release.set_value();
}

bool Hold::timed_out() const noexcept { return state_->timed_out; }

}  // namespace gpubuf::test
