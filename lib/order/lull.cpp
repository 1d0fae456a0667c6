#include "order/lull.hpp"

#include <thread>

#include "cuda/errors.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;

// What a program does right after a destructor must not be held up, whichever streams it uses.
constexpr auto head_start = 100ms;
constexpr int waiting_per_stall = 100;
// An event on an idle stream takes a moment to be seen as complete.
constexpr auto event_latency = 200us;

struct DestroyStream {
  void operator()(cudaStream_t stream) const noexcept {
    retry_or_report([&] { check(cudaStreamDestroy(stream), "cudaStreamDestroy"); });
  }
};

// A blocking stream waits for the legacy one, and unlike that it can be used during any capture.
FencePtr fence_legacy_stream(Context& context) {
  const CallScope scope(context);
  FencePtr fence = Fence::event(context);
  cudaStream_t follower = nullptr;
  check(cudaStreamCreateWithFlags(&follower, cudaStreamDefault), "cudaStreamCreateWithFlags");
  const std::unique_ptr<CUstream_st, DestroyStream> owner(follower);
  fence->record(follower);
  return fence;
}

std::vector<FencePtr> fence_everything() {
  std::vector<FencePtr> fences;
  for (Context* const context : Context::all_living())
    fences.push_back(fence_legacy_stream(*context));
  for (StreamState* const stream : named_streams()) {
    if (FencePtr fence = stream->fence_work()) fences.push_back(std::move(fence));
  }
  return fences;
}

}  // namespace

bool Lull::round_is_over() {
  while (!round_.empty() && round_.back()->query()) round_.pop_back();
  return round_.empty();
}

bool Lull::has_come() noexcept try {
  if (Clock::now() < wanted_since_ + head_start) return false;
  if (round_.empty()) {
    round_ = fence_everything();
    round_began_ = Clock::now();
    if (!round_is_over()) std::this_thread::sleep_for(event_latency);
  }
  const Clock::time_point now = Clock::now();
  return round_is_over() && (now - round_began_) * waiting_per_stall <= now - wanted_since_;
} catch (const std::exception&) {
  return true;  // the moment is a courtesy, and the call itself will report what is wrong
}

}  // namespace gpubuf::detail
