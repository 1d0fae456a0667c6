// Pages that are whole cudaMalloc allocations.
#include <algorithm>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "observe/sanitizer.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t smallest_slab = 2 * mib;  // the driver's own unit
constexpr std::size_t largest_shared_slab = 64 * mib;

class SlabSource final : public PageSource {
public:
  explicit SlabSource(Context& context) : context_(context) {}

  [[nodiscard]] std::size_t unit() const noexcept override { return block_unit; }
  [[nodiscard]] PageMapper* mapper() noexcept override { return nullptr; }
  [[nodiscard]] std::size_t step(std::size_t held) const noexcept override {
    return std::clamp(round_up(held / 4, smallest_slab), smallest_slab, largest_shared_slab);
  }
  [[nodiscard]] bool can_extend(std::uintptr_t, std::size_t) override { return false; }

  Shortage grow(const Placement&, std::size_t bytes, std::vector<Page>& pages) override {
    pages.reserve(1);
    void* slab = nullptr;
    if (!check_allocation(cudaMalloc(&slab, bytes), "cudaMalloc", bytes)) return Shortage::device;
    if (sanitizer::attached()) sanitizer::add_slab(slab, bytes);
    pages.push_back({{to_address(slab), bytes, to_address(slab)}, {}});
    return Shortage::none;
  }

  void release(Page page) noexcept override {
    if (!context_.alive()) return;
    void* const slab = to_pointer(page.range.address);
    if (sanitizer::attached()) sanitizer::remove_slab(slab);
    retry_or_report([&] { check(cudaFree(slab), "cudaFree", page.range.size); });
  }

private:
  Context& context_;
};

}  // namespace

std::vector<int> peers_of(int device) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  std::vector<int> peers;
  for (int other = 0; other < count; ++other) {
    int reaches = 0;
    if (other == device) continue;
    check(cudaDeviceCanAccessPeer(&reaches, other, device), "cudaDeviceCanAccessPeer");
    if (reaches != 0) peers.push_back(other);
  }
  return peers;
}

std::unique_ptr<PageSource> make_slab_source(Context& context, const SourceOptions& options) {
  for (const int peer : options.peer_access ? peers_of(context.device()) : std::vector<int>()) {
    const CallScope scope(Context::of(peer));
    const cudaError_t result = consume_error(cudaDeviceEnablePeerAccess(context.device(), 0));
    if (result != cudaErrorPeerAccessAlreadyEnabled) check(result, "cudaDeviceEnablePeerAccess");
  }
  return std::make_unique<SlabSource>(context);
}

}  // namespace gpubuf::detail
