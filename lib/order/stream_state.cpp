#include "order/stream_state.hpp"

#include "order/deferred.hpp"

namespace gpubuf::detail {
namespace {

std::atomic<std::size_t> next_index{0};

// Unlike a std::thread::id, never reused.
std::uint64_t this_thread_serial() noexcept {
  static std::atomic<std::uint64_t> next{1};
  static thread_local const std::uint64_t serial = next++;
  return serial;
}

CUcontext context_of(cudaStream_t stream) {
  CUcontext context = nullptr;
  check(driver().stream_context(stream, &context), "cuStreamGetCtx");
  return context;
}

// Most drivers answer for a created stream with no context current, which saves a call.
template <std::invocable Call>
CUresult ask_about(cudaStream_t stream, Call call) {
  const CUresult result = call();
  if (result != CUDA_ERROR_INVALID_CONTEXT) return result;
  const ContextScope scope(context_of(stream));
  return call();
}

}  // namespace

StreamState::StreamState(cudaStream_t handle) noexcept : handle_(handle), index_(next_index++) {
  as_raw_.handle_ = as_counted_.handle_ = handle;
  as_counted_.state_ = this;
}

bool StreamState::on_its_thread() const noexcept { return thread_ == this_thread_serial(); }

[[gnu::noinline]] void StreamState::begin_life(Context& context) {
  life_ = std::make_shared<StreamLife>(*this, index_, handle_, context);
  context_ = &context;
}

bool StreamState::try_open(cudaStream_t handle, Kind kind, Context& context) {
  const std::lock_guard lock(lock_);
  if (has_users() || handle_ != handle) return false;
  begin_life(context);
  kind_.store(kind);
  thread_ = this_thread_serial();
  users_.fetch_add(1, std::memory_order_release);
  return true;
}

[[gnu::flatten]] StreamRef StreamState::open_raw(cudaStream_t handle, bool& seen_live) {
  if (try_retain(handle)) return StreamRef::adopt(this);
  const std::lock_guard lock(lock_);
  if (handle_ != handle) return {};
  if (try_retain(handle)) return StreamRef::adopt(this);
  std::optional<unsigned long long> id;
  const bool is_live = capture_status() == CaptureStatus::none;
  if (is_live) {
    check(ask_about(handle_, [&] { return driver().stream_id(handle_, &id.emplace()); }),
          "cuStreamGetId");
  }
  if (!life_ || !id || life_->id_ != id || context_->known_dead()) {
    begin_life(Context::of(context_of(handle_)));
    life_->id_ = id;
  }
  kind_.store(Kind::raw, std::memory_order_relaxed);
  note_use();
  // With no user, only the holder of the lock writes the count.
  users_.store(users_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  seen_live = is_live;
  return StreamRef::adopt(this);
}

bool StreamState::is_out_of_use() noexcept {
  if (has_users()) return note_use(), false;
  return kind() == Kind::owned || era.load() - used_in_.load(std::memory_order_relaxed) >= 2;
}

bool StreamState::try_pass_to(cudaStream_t handle) noexcept {
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock || has_users()) return false;
  handle_ = as_raw_.handle_ = as_counted_.handle_ = handle;
  users_ += one_handle;
  kind_.store(Kind::raw);
  note_use();
  return true;
}

bool StreamState::try_retain(cudaStream_t handle) noexcept {
  for (auto users = users_.load(std::memory_order_acquire);
       count_of(users) != 0 && own_handle() == handle;) {
    if (users_.compare_exchange_weak(users, users + 1, std::memory_order_acquire)) return true;
  }
  return false;
}

[[gnu::noinline]] CaptureStatus StreamState::capture_status_slow() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const auto ask = [&] { return driver().is_capturing(handle(), &status); };
  CUresult result = CUDA_SUCCESS;
  if (is_default()) {
    const ContextScope scope(context_->handle());
    result = ask();
  } else {
    result = ask_about(handle_, ask);
  }
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return CaptureStatus::blocked;
  check(result, "cuStreamIsCapturing");
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureStatus::none;
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CaptureStatus::active
                                                   : CaptureStatus::invalidated;
}

FencePtr StreamState::try_record() const {
  const std::lock_guard lock(lock_);
  return record_unless_captured();
}

FencePtr StreamState::record_unless_captured() const {
  if (capture_status() != CaptureStatus::none) return nullptr;
  const ContextScope scope(context_->handle());
  FencePtr fence = Fence::event(*context_);
  fence->record(handle(), life_, 0);
  return fence;
}

void StreamState::mark() const {
  // Another thread's own stream is reached through the legacy one, which a capture may forbid.
  if (handle() != own_handle() && capture_status() != CaptureStatus::none) return;
  const ContextScope scope(context_->handle());
  life_->mark(kind() == Kind::legacy ? context_->legacy_follower() : handle());
}

FencePtr StreamState::fence_life(const StreamLife& life) {
  const std::lock_guard lock(lock_);
  return &life == life_.get() && has_users() ? record_unless_captured() : nullptr;
}

[[gnu::flatten]] void StreamState::release_last() noexcept {
  if (!running()) return;
  std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock) {
    // Its holder may be in a CUDA call that is stuck behind this very callback.
    const bool in_callback = context_->in_callback();
    if (in_callback && retry_or_report([&] { defer({}, [this] { release(); }); })) return;
    lock.lock();
  }
  const std::uint64_t users = count_of(users_.fetch_sub(1, std::memory_order_acq_rel));
  GPUBUF_ASSERT(users != 0);
  if (users != 1) return;
  if (kind() != Kind::owned && !life_->has_unmarked_frees()) return;
  const Context::Status status = context_->status();
  if (status != Context::Status::dead) retry_or_report([&] { close(status); });
}

void StreamState::close(Context::Status status) {
  const bool in_callback = status == Context::Status::in_callback;
  const bool is_live = !in_callback && capture_status() == CaptureStatus::none;
  if (!is_live) return kind() == Kind::owned ? close_later() : void();
  if (life_->has_unmarked_frees()) mark();
  if (kind() == Kind::owned) {
    const CallScope scope(*context_);
    check(cudaStreamDestroy(handle_), "cudaStreamDestroy");
    life_->id_.reset();
  }
}

// The stream cannot be destroyed now, so a job becomes its last user.
[[gnu::noinline]] void StreamState::close_later() {
  users_ += 2;  // one is ours, so that a failure does not come back here
  Prerequisites capture_over{{}, {}, StreamRef::adopt(this)};
  const auto undo = on_throw([&] {
    capture_over.capturing = {};
    users_ -= count_of(users_.load());
  });
  defer(std::move(capture_over), [this] { release(); });
}

}  // namespace gpubuf::detail
