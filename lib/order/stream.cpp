// Stream and Event, and the stream of one library call.
#include <chrono>
#include <gpubuf/event.hpp>
#include <gpubuf/stream.hpp>
#include <thread>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "order/active_stream.hpp"
#include "order/capture.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {
namespace detail {
namespace {

// Enough for a stream that is all but idle, and short enough not to pass for a hang.
constexpr std::chrono::milliseconds body_patience{20};

void await_briefly(Fence& fence) {
  const auto deadline = std::chrono::steady_clock::now() + body_patience;
  while (!fence.reached()) {
    refuse_if(std::chrono::steady_clock::now() > deadline,
              "the body of a conditional node cannot wait for work outside its graph, and this "
              "call needs work that is still running; before the capture, call use_on for the "
              "buffer on the capturing stream, or synchronize");
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

}  // namespace

StreamScope::StreamScope(const Stream& stream)
    : state_(resolve(stream)), scope_(state_->context()), stream_(*state_) {
  stream_.require_usable();
}

void ActiveStream::require_usable() const {
  if (status_ == CaptureStatus::invalidated) {
    throw CudaError(cudaErrorStreamCaptureInvalidated, "cuStreamIsCapturing", "end that capture");
  }
  refuse_if(status_ == CaptureStatus::blocked,
            "the legacy stream cannot be used while a blocking stream is being captured");
}

void ActiveStream::require_live(const char* what) const {
  if (is_live()) return;
  require_usable();
  refuse("{} cannot be captured, and stream {} is in a graph capture", what, printable(handle()));
}

std::uint64_t ActiveStream::capture_id() const {
  return is_capturing() ? Capture::id_on(handle()) : 0;
}

FencePtr ActiveStream::graph_fence() const { return Capture::on(handle(), context()); }

FencePtr ActiveStream::record() const {
  FencePtr fence = Fence::event(context());
  fence->record(handle(), state_.life(), capture_id());
  return fence;
}

void ActiveStream::wait(const FencePtr& fence) const {
  if (!fence || fence->known_reached()) return;
  if (&fence->context() != &context() && !fence->context().alive()) return;
  unsigned flags = cudaEventWaitDefault;
  if (fence->capture() != 0) {
    refuse_if(is_capturing() && capture_id() != fence->capture(),
              "a captured stream cannot wait for another capture");
  } else if (is_capturing()) {
    if (fence->reached()) return;
    const auto capture = Capture::on(handle(), context());
    if (capture->is_conditional_body()) return await_briefly(*fence);
    capture->keep(fence);
    flags = cudaEventWaitExternal;
  }
  check(cudaStreamWaitEvent(handle(), fence->handle(), flags), "cudaStreamWaitEvent");
  if (is_live()) fence->pass_order_to(*state_.life());
}

void ActiveStream::synchronize() const {
  StreamLife& life = *state_.life();
  const StreamPoint point = life.tick();
  {
    // The caller is about to let go of its memory.
    const auto again = on_throw([&] { consume_error(cudaStreamSynchronize(handle())); });
    // Only an event covers what other threads queued through the legacy stream.
    handle() == cudaStreamPerThread
        ? check(cudaEventSynchronize(record()->handle()), "cudaEventSynchronize")
        : await_stream(handle());
  }
  life.complete(point.tick);
  life.failures().throw_first(UnseenFailures::Of::dropped_copies);
}

}  // namespace detail

using namespace detail;

namespace {

void require_uncaptured(const Fence& fence) {
  refuse_if_forked();
  refuse_if(fence.capture() != 0,
            "the host cannot wait for or query an event that was recorded in a graph capture");
}

}  // namespace

bool Event::ready() const {
  if (!fence_) return true;
  require_uncaptured(*fence_);
  return fence_->query();
}

void Event::synchronize() const {
  if (!fence_) return;
  require_uncaptured(*fence_);
  if (!fence_->context().alive()) return;
  const CallScope scope(fence_->context());
  check(cudaEventSynchronize(fence_->handle()), "cudaEventSynchronize");
  fence_->signal();
  if (fence_->life()) fence_->life()->failures().throw_first(UnseenFailures::Of::dropped_copies);
}

cudaEvent_t Event::get() const noexcept { return fence_ ? fence_->handle() : nullptr; }

Stream Stream::create(const StreamOptions& options) {
  Context& context = Context::of(options.device);
  const CallScope scope(context);
  cudaStream_t handle = nullptr;
  const unsigned flags = options.non_blocking ? cudaStreamNonBlocking : cudaStreamDefault;
  check(cudaStreamCreateWithPriority(&handle, flags, options.priority),
        "cudaStreamCreateWithPriority");
  const auto undo = on_throw([&] { consume_error(cudaStreamDestroy(handle)); });
  return register_created(handle, context)->stream();
}

Stream Stream::adopt(cudaStream_t raw) {
  refuse_if(raw == nullptr || raw == cudaStreamLegacy || raw == cudaStreamPerThread,
            "a default stream cannot be adopted; pass it as it is");
  const StreamRef state = resolve(raw);
  refuse_if(!state->take_ownership(), "stream {} already belongs to a Stream; copy that one",
            printable(raw));
  return state->stream();
}

Stream Stream::legacy() { return legacy_stream(Context::current())->stream(); }

Stream Stream::per_thread() { return this_thread_stream(Context::current())->stream(); }

void Stream::bind(ZeroStream zero) {
  const bool own =
      handle_ == nullptr ? zero == ZeroStream::per_thread : handle_ == cudaStreamPerThread;
  *this = own ? per_thread() : legacy();
}

void Stream::retain() const noexcept { state_->retain(); }

void Stream::release() const noexcept { state_->release(); }

[[gnu::noinline]] cudaStream_t Stream::handle_on_this_thread() const noexcept {
  return state_->handle();
}

int Stream::device() const {
  return state_ != nullptr ? state_->context().device() : resolve(*this)->context().device();
}

Event Stream::record() const { return Event(StreamScope(*this).stream().record()); }

void Stream::wait(const Event& event) const { StreamScope(*this).stream().wait(event.fence_); }

void Stream::wait(const Stream& other) const {
  if (*this != other) wait(other.record());
}

void Stream::synchronize() const {
  const StreamScope scope(*this);
  scope.stream().require_live("synchronize");
  scope.stream().synchronize();
}

}  // namespace gpubuf
