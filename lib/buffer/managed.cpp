// The Managed policy, and prefetching.
#include <gpubuf/managed.hpp>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/spares.hpp"
#include "order/stream_table.hpp"
#include "pool/limit.hpp"

namespace gpubuf {

using namespace detail;

namespace {

/// A kernel on any stream may use managed memory, so a freed block goes through the quarantine, and
/// is then a spare. Thread-safe, and never destroyed.
class ManagedBlocks {
public:
  /// Null if memory ran out. Needs a CallScope.
  [[nodiscard]] void* allocate(Context& context, std::size_t bytes) {
    if (void* const data = reuse(context, bytes)) return data;
    if (const auto is_due = [this, bytes] { return quarantine_.is_due(bytes); }; is_due()) {
      clear_quarantine(is_due);
      if (void* const data = reuse(context, bytes)) return data;
      spares_.release(excess(Quarantine::most_bytes, bytes));
    }
    Blocks one{{}};
    Blocks::node_type node = one.extract(one.begin());
    void* data = try_malloc(bytes);
    if (data == nullptr) release_all(), data = try_malloc(bytes);
    if (data == nullptr) return nullptr;
    node.key() = {&context, to_address(data)};
    node.mapped() = {{.address = to_address(data), .size = bytes}, &context};
    const std::lock_guard lock(mutex_);
    blocks_.erase(node.key());  // of a buffer that was released, and freed by its user
    blocks_.insert(std::move(node));
    return data;
  }

  /// Makes no CUDA call. A block that is not from allocate() is taken to have `bytes`.
  void free(Context& context, void* data, std::size_t bytes) {
    std::unique_lock lock(mutex_);
    Block& block = blocks_[{&context, to_address(data)}];
    // An entry of another size is stale: its memory was released, and this was adopted in its
    // place.
    if (block.size < bytes || block.size > most_for(bytes))
      block = {{.address = to_address(data), .size = bytes}, &context};
    block.counted = DeviceShare::of(context).deferred().add(block.size);
    quarantine_.add(block);
    lock.unlock();
    spares_.release_later(quarantine_.bytes() + spares_.bytes() > Quarantine::most_bytes,
                          release_all);
  }

private:
  struct Block : heap::Block {
    Context* context = nullptr;
    std::shared_ptr<void> counted{};  // once freed, as bytes that a full device can ask for
  };
  // After a reset of its device, CUDA may hand out a block's address again.
  using Blocks = std::map<std::pair<Context*, std::uintptr_t>, Block>;

  struct Spare {
    Block* block;

    std::size_t release() const noexcept {
      ManagedBlocks& all = immortal<ManagedBlocks>();
      std::unique_lock lock(all.mutex_);
      const auto node = all.blocks_.extract({block->context, block->address});
      lock.unlock();
      clean_up([&] {
        if (!block->context->alive()) return;
        const CallScope scope(*block->context);
        check(cudaFree(to_pointer(block->address)), "cudaFree", block->size);
      });
      return block->size;
    }
  };

  // A block may be a quarter too large.
  static std::size_t most_for(std::size_t bytes) noexcept { return bytes + bytes / 4; }

  // Null if memory ran out. Of the arguments, only a size can be invalid.
  static void* try_malloc(std::size_t bytes) {
    void* data = nullptr;
    const cudaError_t code = consume_error(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal));
    if (code == cudaErrorNotSupported)
      throw CudaError(code, "cudaMallocManaged", "the device has no managed memory");
    const bool fits =
        code != cudaErrorInvalidValue && check_allocation(code, "cudaMallocManaged", bytes);
    return fits ? data : nullptr;
  }

  void* reuse(Context& context, std::size_t bytes) {
    const auto spare = spares_.take(bytes, most_for(bytes),
                                    [&](Spare each) { return each.block->context == &context; });
    if (spare) spare->block->counted = nullptr;
    return spare ? to_pointer(spare->block->address) : nullptr;
  }

  void clear_quarantine(const Quarantine::Wanted& is_wanted = {}) {
    const auto keep = [this](heap::Block& block) {
      retry_or_report([&] { spares_.add(block.size, {static_cast<Block*>(&block)}); });
    };
    quarantine_.clear(keep, is_wanted);
  }

  static void release_all() {
    immortal<ManagedBlocks>().clear_quarantine();
    immortal<ManagedBlocks>().spares_.release();
  }

  Quarantine quarantine_;
  Spares<Spare> spares_;
  Mutex<LockRank::table> mutex_;
  Blocks blocks_;  // under the lock; live ones too, which may be larger than their requests
};

cudaError_t queue_prefetch(RawView memory, PrefetchTo target, const StreamCall& call) {
  const bool to_host = target == PrefetchTo::host;
#if CUDART_VERSION >= 13000
  cudaMemLocation location{};
  location.type = to_host ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  location.id = to_host ? 0 : call.device();
  return cudaMemPrefetchAsync(memory.data, memory.size_bytes, location, 0, call.handle());
#else
  return cudaMemPrefetchAsync(memory.data, memory.size_bytes,
                              to_host ? cudaCpuDeviceId : call.device(), call.handle());
#endif
}

}  // namespace

void* Managed::allocate(std::size_t bytes, const Stream& stream) const {
  Context& context = resolve(stream)->context();
  const CallScope scope(context);
  if (void* const data = immortal<ManagedBlocks>().allocate(context, bytes)) return data;
  throw OutOfMemory(
      bytes, formatted("gpubuf: out of memory in cudaMallocManaged: requested {} bytes", bytes));
}

void Managed::deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
  if (!running()) return;
  retry_or_report([&] { immortal<ManagedBlocks>().free(resolve(stream)->context(), data, bytes); });
}

void detail::require_managed(const Ticket& ticket, RawView memory) {
  check_ticket(ticket);
  if (memory.size_bytes == 0 || pointer_info(memory.data).kind == PointerKind::managed) return;
  refuse("the {} bytes at {} are not managed memory; allocate them under the Managed policy",
         memory.size_bytes, printable(memory.data));
}

void detail::prefetch(const Ticket& ticket, RawView memory, PrefetchTo target,
                      const Stream& stream) {
  check_ticket(ticket);
  if (memory.size_bytes == 0) return;
  StreamCall call(stream);
  require_managed(ticket, memory);
  if (!call.stream().is_live() || !has_attribute(call.device(), cudaDevAttrConcurrentManagedAccess))
    return;
  call.touch(ticket.record);
  check(queue_prefetch(memory, target, call), "cudaMemPrefetchAsync", memory.size_bytes);
}

}  // namespace gpubuf
