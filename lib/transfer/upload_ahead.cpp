#include "transfer/upload_ahead.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "staging/held_bytes.hpp"
#include "staging/ring.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

// Twice what CUDA itself takes without waiting.
constexpr std::size_t largest_ahead = 4 * mib;
// About 8 us of questions to the driver.
constexpr std::size_t pages_per_look = 32;

bool is_busy(const ActiveStream& stream) {
  const cudaError_t result = cudaStreamQuery(stream.handle());
  if (result != cudaErrorNotReady) check(result, "cudaStreamQuery");
  return result == cudaErrorNotReady;
}

}  // namespace

// Any page may be registered, and then earlier work may yet write it. The stream is watched
// meanwhile, so the questions never take much longer than the wait would have.
bool should_upload_ahead(std::span<const CopyPiece> segments, std::size_t bytes,
                         const ActiveStream& stream) {
  if (bytes > largest_ahead) return false;
  std::size_t asked = 0;
  for (const CopyPiece& segment : segments) {
    const std::uintptr_t start = detail::to_address(segment.from);
    for (std::uintptr_t page = round_down(start, small_page_bytes); page < start + segment.bytes;
         page += small_page_bytes) {
      if (asked++ % pages_per_look == 0 && !is_busy(stream)) return false;
      if (pointer_info(to_pointer(std::max(page, start))).kind != PointerKind::pageable)
        return false;
    }
  }
  return true;
}

bool upload_ahead(Cargo& cargo, std::size_t bytes, std::size_t other_bytes,
                  const ActiveStream& stream) {
  // The spare part is for transfers, which would have to block without it.
  HeldBytes held(round_up(bytes, small_page_bytes) + other_bytes, HeldBytes::allowance() / 8);
  if (!held) return false;
  StagingLease lease(bytes, stream);
  if (!lease) return false;
  {
    const RingShare share;
    const std::size_t ring_bytes =
        std::max(bytes, share.ring_bytes(Direction::upload, Medium::memory));
    Ring ring(cargo, bytes, Direction::upload, lease.data(), ring_bytes,
              share.shape(bytes, ring_bytes, Direction::upload, cargo), stream);
    while (!ring.poll()) {
    }
  }
  const FencePtr done = stream.record();
  lease.done_after(done);
  held.release_after(done);
  return true;
}

}  // namespace gpubuf::detail
