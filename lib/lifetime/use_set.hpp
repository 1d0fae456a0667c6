// The streams other than its home, and the graphs, that use one allocation.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "order/deferred_queue.hpp"

namespace gpubuf::detail {

struct AllocationRecord;

/// Made on first need, so that a buffer that stays on its home stream costs nothing. Thread-safe.
/// Members that take an ActiveStream need a CallScope on its context.
class UseSet {
public:
  void add_graph(FencePtr graph);
  /// At least those that have been added since the last call, and are not gone.
  [[nodiscard]] std::vector<FencePtr> take_new_graphs();

  /// Makes the stream wait until the memory is ready. Each must be followed by one end_call.
  void begin_call(const AllocationRecord& record, const ActiveStream& stream);
  /// `fence` comes after the call's work; it is null if there is none left to wait for.
  void end_call(const ActiveStream& stream, const FencePtr& fence) noexcept;
  /// For work that could be neither fenced nor waited for.
  void lose_track_of(StreamState& stream);

  /// use_on and done_on, each between a begin_call and its end_call.
  void open(const ActiveStream& stream);
  void close(const ActiveStream& stream);
  /// The streams that are between the two.
  [[nodiscard]] std::vector<StreamRef> announced();

  /// Makes `home` wait for the work that the other streams have queued so far. False if some of
  /// that is out of reach, behind a capture.
  [[nodiscard]] bool try_order_before(const ActiveStream& home);
  /// The same, but it tries harder, and throws where that returns false. `what` names the call.
  void order_before(const ActiveStream& home, const char* what);

  /// Makes each stream wait for the home again, at its next call.
  void forget_readiness() noexcept;

  /// Whether a graph other than that of the capture `except` still holds the memory.
  [[nodiscard]] bool is_in_graph(std::uint64_t except = 0);

  /// Whether a stream has used it outside a capture.
  [[nodiscard]] bool has_live_use();
  /// Adds nodes of a capture that all the uses come before. False if there is a use outside it.
  [[nodiscard]] bool add_nodes(std::uint64_t capture, std::vector<cudaGraphNode_t>& nodes);

  /// Adds all that must be over for the uses to have ended. `capture` is the one that the memory
  /// was made in, or 0.
  void add_to(Prerequisites& all, std::uint64_t capture);
  /// The same but for the graphs that were added.
  void add_streams_to(Prerequisites& all, std::uint64_t capture);

private:
  /// What one stream has queued on the memory.
  struct Use {
    StreamRef open;               // between use_on and done_on
    std::uint64_t opened_in = 0;  // the capture that all of that time has been in, or 0
    FencePtr fence;               // after the last library call, or done_on
    FencePtr captured;            // the same, inside a capture
    unsigned calls = 0;           // in progress; they will write to this entry
    bool saw_ready = false;
  };

  // These need mutex_.
  Use& use_of(const StreamState& stream);
  void await_ready(const AllocationRecord& record, const ActiveStream& stream, Use& use);
  [[nodiscard]] bool wait_for_streams(const ActiveStream& home);
  [[nodiscard]] bool has_graph(std::uint64_t except) noexcept;

  Mutex<LockRank::use_set> mutex_;
  FencePtr ready_;  // recorded on the home stream when another first needed the memory
  std::map<std::uint64_t, Use> uses_;  // by StreamLife::serial
  std::size_t prune_at_ = 8;
  bool was_used_live_ = false;
  std::map<std::uint64_t, FencePtr> graphs_;  // by Capture::id
  std::size_t prune_graphs_at_ = 0;
  std::uint64_t first_new_graph_ = UINT64_MAX;
  std::vector<Context*> barriers_;  // the devices of work that has no event
};

/// Adds what must be over for the work now on `stream` to have ended. If the stream is in the
/// capture `only_in`, nothing that it ran before that matters.
void add_work_of(StreamState& stream, std::uint64_t only_in, Prerequisites& all);

}  // namespace gpubuf::detail
