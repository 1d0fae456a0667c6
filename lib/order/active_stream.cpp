#include "order/active_stream.hpp"

#include <stdexcept>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "order/graph_watch.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {

StreamScope::StreamScope(const Stream& stream)
    : state_(resolve(stream)), scope_(state_->context()), stream_(*state_) {
  stream_.require_usable();
}

void ActiveStream::require_usable() const {
  if (status_ == CaptureStatus::invalidated) {
    throw CudaError(cudaErrorStreamCaptureInvalidated, "cuStreamIsCapturing", "end that capture");
  }
  if (status_ == CaptureStatus::blocked) {
    throw std::invalid_argument(
        "gpubuf: the legacy stream cannot be used while a blocking stream is being captured");
  }
}

void ActiveStream::require_live(const char* what) const {
  if (is_live()) return;
  require_usable();
  throw std::invalid_argument(
      formatted("gpubuf: {} cannot be captured, and stream {} is in a graph capture", what,
                printable(handle())));
}

std::uint64_t ActiveStream::capture_id() const {
  return is_capturing() ? capture_on(handle()).id : 0;
}

FencePtr ActiveStream::graph_fence() const { return watch_graph(capture_on(handle()), context()); }

FencePtr ActiveStream::record() const {
  FencePtr fence = Fence::event(context());
  fence->record(handle(), capture_id());
  return fence;
}

void ActiveStream::wait(const FencePtr& fence) const {
  if (!fence || fence->known_reached()) return;
  if (&fence->context() != &context() && !fence->context().alive()) return;
  unsigned flags = cudaEventWaitDefault;
  if (fence->capture() != 0) {
    if (is_capturing() && capture_id() != fence->capture()) {
      throw std::invalid_argument("gpubuf: a captured stream cannot wait for another capture");
    }
  } else if (is_capturing()) {
    if (fence->reached()) return;
    keep_with_graph(capture_on(handle()), context(), fence);
    flags = cudaEventWaitExternal;
  }
  check(cudaStreamWaitEvent(handle(), fence->handle(), flags), "cudaStreamWaitEvent");
}

void ActiveStream::synchronize() const {
  StreamLife& life = *state_.life();
  const std::uint64_t covered = ++life.clock;
  try {
    // Only an event covers what other threads queued through the legacy stream.
    if (handle() == cudaStreamPerThread) {
      check(cudaEventSynchronize(record()->handle()), "cudaEventSynchronize");
    } else {
      check(cudaStreamSynchronize(handle()), "cudaStreamSynchronize");
    }
  } catch (...) {
    consume_error(cudaStreamSynchronize(handle()));  // the caller is about to let go of its memory
    throw;
  }
  for (auto seen = life.completed.load(); seen < covered;) {
    if (life.completed.compare_exchange_weak(seen, covered)) break;
  }
}

}  // namespace gpubuf::detail
