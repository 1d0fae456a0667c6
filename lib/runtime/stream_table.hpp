// Finding the StreamState behind a Stream.
#pragma once

#include <gpubuf/stream.hpp>

#include "runtime/stream_state.hpp"

namespace gpubuf::detail {

StreamRef legacy_stream(Context& context);
StreamRef this_thread_stream(Context& context);

/// For a handle that CUDA has just made.
StreamRef register_created(cudaStream_t handle, Context& context);

StreamRef resolve_uncounted(cudaStream_t handle);

/// Throws if the stream's context is gone, or the process has forked.
inline StreamRef resolve(const Stream& stream) {
  refuse_if_forked();
  StreamState* const state = StreamState::of(stream);
  if (state == nullptr) return resolve_uncounted(stream.get());
  state->context().require_alive();
  return StreamRef(*state);
}

}  // namespace gpubuf::detail
