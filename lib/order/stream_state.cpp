#include "order/stream_state.hpp"

#include "cuda/errors.hpp"
#include "order/deferred.hpp"

namespace gpubuf::detail {
namespace {

std::atomic<std::uint64_t> next_life{1};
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

StreamLife::StreamLife(StreamState& owner, Context& its_context) noexcept
    : state(owner), context(its_context), serial(next_life++) {}

StreamState::StreamState(cudaStream_t handle) noexcept : handle_(handle), index_(next_index++) {
  as_raw_.handle_ = as_counted_.handle_ = handle;
  as_counted_.state_ = this;
}

bool StreamState::on_its_thread() const noexcept { return thread_ == this_thread_serial(); }

void StreamState::begin_life(Context& context) {
  life_ = std::make_shared<StreamLife>(*this, context);
  context_ = &context;
}

bool StreamState::try_open(Kind kind, Context& context) {
  const std::lock_guard lock(lock_);
  if (users_.load() != 0) return false;
  begin_life(context);
  kind_.store(kind);
  thread_ = this_thread_serial();
  users_.store(1, std::memory_order_release);
  return true;
}

bool StreamState::open_raw() {
  const std::lock_guard lock(lock_);
  if (try_retain()) return false;
  std::optional<unsigned long long> id;
  const bool is_live = capture_status() == CaptureStatus::none;
  if (is_live) {
    check(ask_about(handle_, [&] { return driver().stream_id(handle_, &id.emplace()); }),
          "cuStreamGetId");
  }
  if (!life_ || !id || life_->id != id || context_->known_dead()) {
    begin_life(Context::of(context_of(handle_)));
    life_->id = id;
  }
  kind_.store(Kind::raw, std::memory_order_relaxed);
  users_.store(1, std::memory_order_release);
  return is_live;
}

bool StreamState::try_retain() noexcept {
  for (auto users = users_.load(std::memory_order_relaxed); users != 0;) {
    if (users_.compare_exchange_weak(users, users + 1, std::memory_order_acquire)) return true;
  }
  return false;
}

CaptureStatus StreamState::capture_status_slow() const {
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

FencePtr StreamState::try_record(FencePtr fence) const {
  // Recording does no harm to a capture on this stream, so there it is enough to look afterwards.
  if (is_default() && capture_status() != CaptureStatus::none) return nullptr;
  const ContextScope scope(context_->handle());
  if (!fence) fence = Fence::event(*context_);
  try {
    fence->record(handle());
  } catch (const CudaError&) {
    if (capture_status() == CaptureStatus::none) throw;
    return nullptr;
  }
  if (capture_status() != CaptureStatus::none) return nullptr;
  return fence;
}

FencePtr StreamState::fence_work() {
  const std::lock_guard lock(lock_);  // keeps the last user, and so the handle, from leaving
  if (context_ == nullptr || !context_->alive()) return nullptr;
  if (users_.load() != 0) return capture_status() == CaptureStatus::none ? try_record() : nullptr;
  const FencePtr& parting = life_->parting;
  return parting && parting->kind() == Fence::Kind::event ? parting : nullptr;
}

std::optional<FencePtr> StreamState::fence_frees(StreamLife& life, FenceMethod method) {
  const std::lock_guard lock(lock_);  // keeps the last user, and so the handle, from leaving
  if (!life.context.alive()) return FencePtr();
  if (&life == life_.get() && users_.load() != 0) {
    if (handle() == cudaStreamLegacy && method == FenceMethod::unobtrusive) return std::nullopt;
    FencePtr fence = try_record();
    return fence ? std::optional(std::move(fence)) : std::nullopt;
  }
  if (life.has_frees.load()) {  // the last user left during a capture
    if (method == FenceMethod::unobtrusive) return std::nullopt;
    life.parting = Fence::barrier(life.context);
    life.has_frees.store(false);
  }
  return life.parting;
}

void StreamState::release_last() noexcept {
  if (!running()) return;
  std::unique_lock lock(lock_);
  if (users_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (kind() != Kind::owned && !life_->has_frees.load(std::memory_order_relaxed)) return;
  if (!context_->alive()) return;
  // The handler must not run under the lock.
  retry_or_report([&] {
    const std::unique_lock held = lock ? std::move(lock) : std::unique_lock(lock_);
    if (users_.load() == 0) close();
  });
}

void StreamState::close() {
  if (kind() == Kind::owned && capture_status() != CaptureStatus::none) {
    // Destroying it now would break the capture, so a job becomes its last user.
    Prerequisites capture_over;
    capture_over.late.reserve(1);
    users_.store(2);  // one is ours, so that a failure does not come back here
    capture_over.late.push_back({context_, StreamRef::adopt(this)});
    try {
      defer(std::move(capture_over), [this] { release(); });
    } catch (...) {
      capture_over.late.clear();
      users_.store(0);
      throw;
    }
    return;
  }
  StreamLife& life = *life_;
  if (life.has_frees.load(std::memory_order_relaxed)) {
    FencePtr old = std::move(life.parting);
    const bool reusable = old.use_count() == 1 && old->kind() == Fence::Kind::event;
    life.parting = try_record(reusable ? std::move(old) : nullptr);
    life.has_frees.store(!life.parting, std::memory_order_relaxed);
  }
  if (kind() == Kind::owned) {
    const CallScope scope(*context_);
    check(cudaStreamDestroy(handle_), "cudaStreamDestroy");
    life.id.reset();
  }
}

}  // namespace gpubuf::detail
