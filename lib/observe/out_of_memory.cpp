#include "observe/out_of_memory.hpp"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "observe/findings.hpp"
#include "observe/hooks.hpp"

namespace gpubuf::detail {
namespace {

/// A handler that this thread is inside. One pool's may run out in another.
struct HandlerCall {
  const OutOfMemoryHook* hook;
  const HandlerCall* outer;
};
constinit thread_local const HandlerCall* innermost_call = nullptr;

void write_snapshot(const Snapshot& snapshot, const std::string& path) {
  const std::string text = path.ends_with(".html") ? to_html(snapshot) : to_json(snapshot);
  std::FILE* const file = std::fopen(path.c_str(), "we");
  const bool is_written = file != nullptr && std::fputs(text.c_str(), file) >= 0;
  if (file != nullptr && std::fclose(file) == 0 && is_written) return;
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(),
                          "gpubuf: cannot write the snapshot " + in_quotes(path));
}

// A snapshot of this many blocks takes half a millisecond.
constexpr std::size_t most_blocks_at_once = 4096;

Snapshot snapshot_after(std::size_t refused_bytes, const PoolSurvey& pool) {
  Snapshot snapshot = pool.take_snapshot();
  snapshot.refused_bytes = refused_bytes;  // not that of another thread
  return snapshot;
}

/// An adapter catches it, and never reads its text. So that tells of the pool as it is when read.
class LazilyExplained final : public ExplainedOutOfMemory {
public:
  LazilyExplained(const OutOfMemory& error, const PoolSurvey& pool)
      : ExplainedOutOfMemory(error.requested_bytes(), error.what()) {
    text_->pool = pool;
  }

  [[nodiscard]] const char* what() const noexcept override {
    if (holds_a_lock() || !running()) return OutOfMemory::what();
    std::call_once(text_->made, [&] {
      run_or_report([&] {
        const PoolSurvey pool = std::exchange(text_->pool, {});
        text_->whole = OutOfMemory::what() + summary(snapshot_after(requested_bytes(), pool));
      });
    });
    return text_->whole.empty() ? OutOfMemory::what() : text_->whole.c_str();
  }

private:
  struct Text {
    std::once_flag made;
    PoolSurvey pool;
    std::string whole;
  };
  std::shared_ptr<Text> text_ = std::make_shared<Text>();  // a copy must not throw
};

}  // namespace

void throw_explained(const OutOfMemory& error, const PoolSurvey& pool) {
  std::string path;
  run_or_report([&] { path = claim_snapshot_file(); });
  if (pool.live_blocks > most_blocks_at_once && path.empty()) throw LazilyExplained(error, pool);
  const Snapshot snapshot = snapshot_after(error.requested_bytes(), pool);
  std::string message = error.what();
  run_or_report([&] { message += summary(snapshot); });
  run_or_report([&] {
    if (path.empty()) return;
    write_snapshot(snapshot, path);
    message += "\n  A snapshot is in " + in_quotes(path) + ".";
  });
  throw ExplainedOutOfMemory(error.requested_bytes(), message);
}

bool OutOfMemoryHook::ask(std::size_t bytes) {
  // During exit nothing is freed, so a handler could only go round and round.
  give_way_to_exit();
  for (const HandlerCall* call = innermost_call; call != nullptr; call = call->outer) {
    if (call->hook == this) return false;
  }
  const auto handler = running() ? handler_.get() : nullptr;
  if (!handler) return false;
  assert_may_run_user_code();
  const HandlerCall call{this, std::exchange(innermost_call, &call)};
  ++calls_;
  const OnExit leave([&] { --calls_, innermost_call = call.outer; });
  if (!(*handler)(bytes)) return false;
  ++rescues_;
  return true;
}

}  // namespace gpubuf::detail
