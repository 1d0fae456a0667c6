// CUDA graphs whose temporaries reuse memory as they do outside a capture.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/stream.hpp>
#include <memory>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

/// Space that the temporaries of several graphs share, so no two of them may run at once. It is
/// taken from the pools that their buffers name, and goes back when the graphs and the buffers are
/// gone. A counted handle, safe to use from any thread.
class GraphMemory {
public:
  GraphMemory();
  /// A handle is never empty, so a move copies.
  GraphMemory(const GraphMemory&) noexcept = default;
  GraphMemory& operator=(const GraphMemory&) noexcept = default;
  ~GraphMemory() = default;

  /// From now on, the capture that you have begun on `stream` allocates here. Keeping its launches
  /// apart from those of the other graphs is your job. Throws std::invalid_argument if the stream
  /// is not capturing, or its capture has another GraphMemory.
  void attach(const Stream& stream) const;

  friend bool operator==(const GraphMemory&, const GraphMemory&) = default;

private:
  friend class Graph;

  std::shared_ptr<detail::GraphMemoryState> state_;
};

/// A captured and instantiated graph. A counted handle, which may be dropped while the graph runs.
class Graph {
public:
  Graph() noexcept = default;

  /// Captures what `body` queues on `stream` and on the streams that it forks, which must have
  /// joined it again. If the body throws or spoils the capture, the capture is ended.
  ///
  /// A Pooled buffer that the body makes and keeps holds its contents from the graph's launch until
  /// the next launch on the same memory. So make inputs and state before the capture.
  template <std::invocable Body>
  [[nodiscard]] static Graph capture(const Stream& stream, const GraphMemory& memory, Body&& body) {
    auto call = [&] { static_cast<void>(std::forward<Body>(body)()); };
    return capture(stream, memory, &call,
                   [](void* erased) { (*static_cast<decltype(call)*>(erased))(); });
  }
  /// The same with a GraphMemory of its own.
  template <std::invocable Body>
  [[nodiscard]] static Graph capture(const Stream& stream, Body&& body) {
    return capture(stream, GraphMemory(), std::forward<Body>(body));
  }

  /// Runs after the earlier launches on its GraphMemory, and after what the captured streams had
  /// queued before the capture. Does not block, and cannot be captured.
  void launch(const Stream& stream) const;

  /// Both stay the Graph's, and are null for an empty one. A launch of your own is yours to order.
  [[nodiscard]] cudaGraphExec_t get() const noexcept;
  [[nodiscard]] cudaGraph_t graph() const noexcept;

  explicit operator bool() const noexcept { return state_ != nullptr; }

private:
  static Graph capture(const Stream& stream, const GraphMemory& memory, void* body,
                       void (*call)(void* body));

  std::shared_ptr<detail::GraphState> state_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
