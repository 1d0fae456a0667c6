// Jobs that run on the library's thread once the GPU is done with something.
#pragma once

#include <functional>
#include <vector>

#include "order/fence.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// A stream whose earlier work could not be fenced, because a capture was in the way.
struct LateStream {
  Context* context;
  StreamRef stream;  // empty if its handle cannot be trusted later: a device barrier stands in

  static LateStream of(StreamState& state) noexcept {
    return {&state.context(),
            state.kind() == StreamState::Kind::owned ? StreamRef(state) : StreamRef()};
  }
};

struct Prerequisites {
  std::vector<FencePtr> fences;
  std::vector<LateStream> late;  // fenced once `fences` are reached
};

/// Each has a thread, so that a job which waits for the whole device holds up no ordinary one.
/// Such a job also waits for a Lull, unless it is drained or hurried.
enum class Lane : bool { prompt, blocking };

/// `job` runs and is destroyed outside every lock that the rest of the library takes, and not once
/// exit has begun, except by drain(). If this throws, `prerequisites` is unchanged.
void defer(Prerequisites&& prerequisites, std::function<void()> job, Lane lane = Lane::prompt);

/// Says that a graph fence has been reached.
void wake_deferred() noexcept;

/// Gives the jobs that are ready a moment to run, for a caller that is short of memory.
void hurry_deferred() noexcept;

}  // namespace gpubuf::detail
