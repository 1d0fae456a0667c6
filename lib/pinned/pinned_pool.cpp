#include <gpubuf/pinned_pool.hpp>

#include "base/system.hpp"
#include "base/text.hpp"
#include "lifetime/stream_call.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf {

using namespace detail;

namespace {

struct DefaultPinnedPool {
  const std::shared_ptr<PinnedPoolState> state = PinnedPoolState::create({PinnedPoolOptions()});
};

AllocationRecord& pooled_block(const void* data, std::size_t bytes) {
  refuse_if_forked();
  if (PoolBlock* const block = PinnedPoolState::find(data, bytes)) return *block;
  refuse("the {} bytes at {} are not in a block of a PinnedPool, so they cannot be protected",
         bytes, data);
}

}  // namespace

std::size_t default_pinned_limit() noexcept { return usable_memory() / 2; }

PinnedPool::PinnedPool(const PinnedPoolOptions& options) {
  refuse_if(options.max_bytes == 0, "a pool's max_bytes is 0; leave it out for the default");
  refuse_if_forked();
  state_ = PinnedPoolState::create({options});
}

PinnedPoolState& PinnedPool::state() const {
  return *(state_ ? state_ : immortal<DefaultPinnedPool>().state);
}

void* PinnedPool::allocate(std::size_t bytes, std::size_t alignment) const {
  check_request(bytes, alignment);
  return bytes == 0 ? nullptr : state().allocate(bytes, alignment);
}

void PinnedPool::deallocate(void* data) const noexcept {
  if (data != nullptr) state().deallocate(data);
}

PoolStats PinnedPool::stats() const { return state().stats(); }

void PinnedPool::reset_peaks() const { state().reset_peaks(); }

void PinnedPool::trim(std::size_t keep_bytes) const { state().trim(keep_bytes); }

void detail::use_pinned_on(const void* data, std::size_t bytes, const Stream& stream) {
  if (bytes != 0) StreamCall(stream).open_use(pooled_block(data, bytes));
}

void detail::done_pinned_on(const void* data, std::size_t bytes, const Stream& stream) {
  if (bytes != 0) StreamCall(stream).close_use(pooled_block(data, bytes));
}

}  // namespace gpubuf
