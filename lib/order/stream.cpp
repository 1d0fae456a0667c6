#include <gpubuf/event.hpp>
#include <gpubuf/stream.hpp>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "order/active_stream.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {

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
