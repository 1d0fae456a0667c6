#include "pinned/region.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>

#include "base/host_memory.hpp"
#include "base/system.hpp"

namespace gpubuf::detail {
namespace {

// Null on failure. Only an aligned range gets huge pages throughout.
void* map_aligned(std::size_t bytes) noexcept {
  const std::size_t padded = bytes + huge_page_bytes;
  void* const mapped =
      mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::uintptr_t start = round_up(to_address(mapped), huge_page_bytes);
  const std::size_t before = start - to_address(mapped);
  if (before != 0) munmap(mapped, before);
  munmap(to_pointer(start + bytes), huge_page_bytes - before);
  madvise(to_pointer(start), bytes, MADV_HUGEPAGE);
  return to_pointer(start);
}

cudaError_t register_memory(void* data, std::size_t bytes) noexcept {
  return consume_error(
      cudaHostRegister(data, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped));
}

// Several times faster than cudaHostAlloc, which faults small pages in on one thread.
void* map_and_register(std::size_t bytes, const Context& context) {
  // Kernels are given these addresses as they are.
  if (!context.traits().registers_memory) return nullptr;
  void* const data = map_aligned(bytes);
  if (data == nullptr) return nullptr;
  madvise(data, bytes, MADV_DONTFORK);  // as CUDA does with its own
  std::array<char, 32> bus_id{};
  if (consume_error(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), context.device())) ==
      cudaSuccess) {
    prefer_node_of(bus_id.data(), data, bytes);
  }
  touch_pages(data, bytes);
  if (register_memory(data, bytes) == cudaSuccess) return data;
  munmap(data, bytes);
  return nullptr;
}

struct ChildsCopy {
  void* copy;
  void* original;
  std::size_t size;
};

// Between the handlers of one fork. A pointer, since a thread's destructors may fork too.
constinit thread_local std::vector<ChildsCopy>* childs_copies = nullptr;

void end_fork(bool is_child) noexcept {
  const std::unique_ptr<std::vector<ChildsCopy>> copies(std::exchange(childs_copies, nullptr));
  if (!copies) return;
  for (const auto& [copy, original, size] : *copies) {
    is_child ? void(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, original))
             : void(munmap(copy, size));
  }
}

}  // namespace

std::optional<PinnedRegion> PinnedRegion::pin(std::size_t bytes, Context& context) {
  if (bytes > usable_memory()) return std::nullopt;  // touching it would get the process killed
  const CallScope scope(context);
  void* data = map_and_register(round_up(bytes, system_page_bytes()), context);
  if (data != nullptr) return PinnedRegion(data, bytes, context, true);
  if (!check_allocation(cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
                        "cudaHostAlloc", bytes)) {
    return std::nullopt;
  }
  return PinnedRegion(data, bytes, context, false);
}

void PinnedRegion::unpin() const {
  void* const data = to_pointer(address_);
  if (context_->alive()) {
    const CallScope scope(*context_);
    if (is_mapped_ && context_->traits().uses_host_page_tables) context_->barrier();
    const cudaError_t result =
        consume_error(is_mapped_ ? cudaHostUnregister(data) : cudaFreeHost(data));
    check(result, is_mapped_ ? "cudaHostUnregister" : "cudaFreeHost", size_);
  }
  if (is_mapped_) munmap(data, size_);
}

void* PinnedRegion::copy_for_child() const noexcept {
  void* const copy = is_mapped_ ? map_aligned(round_up(size_, system_page_bytes())) : nullptr;
  if (copy != nullptr) std::memcpy(copy, to_pointer(address_), size_);
  return copy;
}

bool PinnedRegion::pin_again(Context& context) {
  if (!is_mapped_) return false;
  const CallScope scope(context);
  check(register_memory(to_pointer(address_), round_up(size_, system_page_bytes())),
        "cudaHostRegister", size_);
  context_ = &context;
  return true;
}

RegionIndex::RegionIndex() {
  pthread_atfork([] { run_or_report([] { instance().copy_for_child(); }); },
                 [] { end_fork(false); }, [] { end_fork(true); });
}

void RegionIndex::copy_for_child() {
  if (forked()) return;
  const std::shared_lock lock(mutex_);
  childs_copies = new std::vector<ChildsCopy>;
  childs_copies->reserve(entries_.size());
  for (const auto& [address, entry] : entries_) {
    const std::size_t size = entry.region.size();
    if (!entry.is_inherited || !entry.shard->has_live_block_in(address, size)) continue;
    if (void* const copy = entry.region.copy_for_child())
      childs_copies->push_back({copy, to_pointer(address), size});
  }
}

}  // namespace gpubuf::detail
