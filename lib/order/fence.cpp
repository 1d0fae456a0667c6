#include "order/fence.hpp"

#include "base/system.hpp"
#include "order/deferred.hpp"
#include "order/graph_edges.hpp"

namespace gpubuf::detail {
namespace {

// One failure can be bad luck, and a barrier stalls other threads.
constexpr int lasting_failures = 3;

}  // namespace

FencePtr Fence::event(Context& context) {
  auto fence = std::make_shared<Fence>(Kind::event, context);
  fence->event_ = context.take_event();
  return fence;
}

Fence::~Fence() {
  if (event_ != nullptr && !forked()) context_.give_event(event_);
}

void Fence::record(cudaStream_t stream) {
  GPUBUF_ASSERT(kind_ == Kind::event && !life_);
  check(driver().event_record(event_, stream), "cuEventRecord");
  unreadable_.store(false, std::memory_order_relaxed);
  reached_.store(false, std::memory_order_relaxed);
}

void Fence::record(cudaStream_t stream, const LifePtr& life, std::uint64_t capture) {
  // Read first: a wait that another thread adds now need not come before the event.
  predecessors_ = life->predecessors();
  const StreamPoint point = life->tick();
  if (capture != 0) nodes_ = capture_tips(stream);
  record(stream);
  point_ = point;
  capture_ = capture;
  if (capture == 0) life_ = life;
}

void Fence::signal() noexcept {
  if (life_) life_->complete(point_.tick);
  reached_.store(true);
}

void Fence::pass_order_to(StreamLife& waiter) const noexcept {
  if (life_) waiter.follow(point_, predecessors_);
}

bool Fence::query() {
  if (known_reached() || !context_.alive()) return true;
  const CallScope scope(context_);
  const cudaError_t result = cudaEventQuery(event_);
  if (result == cudaErrorNotReady) {
    failed_queries_.store(0, std::memory_order_relaxed);
    return false;
  }
  check(result, "cudaEventQuery");
  // The sanitizer takes only a wait as proof that the work is over.
  if (under_sanitizer()) check(cudaEventSynchronize(event_), "cudaEventSynchronize");
  signal();
  return true;
}

bool Fence::reached() noexcept {
  if (known_reached() || !context_.alive()) return true;
  if (kind_ != Kind::event || unreadable_.load()) return false;
  try {
    return query();
  } catch (const CudaError& error) {
    if (is_fatal(error.code())) return true;
    // A whole capture can slip in around a late record, and leave an event that means nothing.
    const bool is_void =
        error.code() == cudaErrorCapturedEvent || error.code() == cudaErrorInvalidValue;
    if (!is_void && ++failed_queries_ < lasting_failures) return false;
    if (!is_void) report(std::current_exception());
    unreadable_.store(retry_or_report([&] { signal_after_barrier(); }));
  } catch (const std::bad_alloc&) {  // while building the message; the next poll asks again
  }
  return false;
}

void Fence::signal_after_barrier() {
  defer({{}, {&context_}}, [self = shared_from_this()] { self->signal(); });
}

}  // namespace gpubuf::detail
