#include "staging/stage.hpp"

#include <algorithm>
#include <optional>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "staging/held_bytes.hpp"
#include "staging/piece_table.hpp"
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

// Any page may be registered, and then earlier work may yet write it. The stream is watched
// meanwhile, so the questions never take much longer than the wait would have.
bool should_upload_ahead(std::span<const CopyPiece> segments, std::size_t bytes,
                         const ActiveStream& stream) {
  if (segments.empty() || bytes > largest_ahead) return false;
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

// Never waits for the GPU. `other_bytes` of staging memory are held with the cargo.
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

}  // namespace

bool stage(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
           Completion completion) {
  const bool uploads = direction == Direction::upload;
  const bool is_ahead = uploads && completion == Completion::queued &&
                        should_upload_ahead(cargo.sources(), bytes, stream);
  if (!is_ahead) stream.synchronize();

  const std::size_t pieces = cargo.table_pieces();
  std::optional<PieceTable> table;
  if (pieces != 0 && !table.emplace(pieces, stream).lease()) {
    if (cargo.device_side() == DeviceSide::kernel) return false;
    table.reset();
  }
  cargo.use(table ? &*table : nullptr);
  bool is_done =
      is_ahead &&
      upload_ahead(cargo, bytes, round_up(pieces * sizeof(CopyPiece), small_page_bytes), stream);
  // CUDA may take one short range without a wait, but would be slow with many.
  if (!is_done && (!is_ahead || table)) {
    if (is_ahead) stream.synchronize();
    is_done = run_ring(cargo, bytes, direction, stream, completion);
  }
  cargo.use(nullptr);
  if (table) table->lease().done_after(is_done && uploads ? stream.record() : nullptr);
  return is_done;
}

}  // namespace gpubuf::detail
