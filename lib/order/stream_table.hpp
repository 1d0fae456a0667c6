// Finding the StreamState behind a Stream.
#pragma once

#include <gpubuf/stream.hpp>

#include "order/stream_state.hpp"

namespace gpubuf::detail {

StreamRef legacy_stream(Context& context);
StreamRef this_thread_stream(Context& context);

/// If `stream` is a default stream, the one of its kind on another device; else `stream` itself.
Stream default_stream_on(int device, const Stream& stream);

/// For a handle that CUDA has just made.
StreamRef register_created(cudaStream_t handle, Context& context);

StreamRef resolve_uncounted(cudaStream_t handle, bool& seen_live);

/// Throws if the stream's context is gone, or the process has forked. Sets `seen_live` if CUDA had
/// to be asked on the way, and said that the stream is in no capture.
inline StreamRef resolve(const Stream& stream, bool& seen_live) {
  refuse_if_forked();
  StreamState* const state = StreamState::of(stream);
  if (state == nullptr) return resolve_uncounted(stream.get(), seen_live);
  state->context().require_alive();
  return StreamRef(*state);
}

inline StreamRef resolve(const Stream& stream) {
  bool seen_live = false;
  return resolve(stream, seen_live);
}

}  // namespace gpubuf::detail
