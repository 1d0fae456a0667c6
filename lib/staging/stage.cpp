#include "staging/stage.hpp"

#include <bit>

#include "cuda/pointers.hpp"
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
  StagingBlock block(bytes, stream);
  if (!block) return false;
  const RingShare share;
  const std::size_t ring_bytes =
      std::max(bytes, share.ring_bytes(Direction::upload, Medium::memory));
  Ring(cargo, bytes, Direction::upload, block.data(), ring_bytes,
       share.shape(bytes, ring_bytes, Direction::upload, cargo), stream)
      .run();
  const FencePtr done = stream.record();
  block.free_after(done);
  held.release_after(done);
  return true;
}

// The stream must be idle, so that a copy which is held up takes no staging memory from others.
bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
              Completion completion) {
  const RingShare share;
  std::optional<StagingBlock> block;
  std::size_t ring_bytes = share.ring_bytes(direction, cargo.medium());
  while (!block.emplace(std::min(bytes, ring_bytes), stream)) {
    ring_bytes = std::bit_floor(std::min(bytes, ring_bytes) - 1);
    if (ring_bytes < smallest_ring) return false;
  }
  Ring(cargo, bytes, direction, block->data(), ring_bytes,
       share.shape(bytes, ring_bytes, direction, cargo), stream)
      .run();
  const bool is_upload = direction == Direction::upload;
  if (is_upload && completion == Completion::finished) stream.synchronize();
  block->free_after(is_upload && completion == Completion::queued ? stream.record() : nullptr);
  return true;
}

}  // namespace

bool try_stage(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
               Completion completion) {
  const bool uploads = direction == Direction::upload;
  const bool is_ahead = uploads && completion == Completion::queued &&
                        should_upload_ahead(cargo.sources(), bytes, stream);
  if (!is_ahead) stream.synchronize();

  const std::size_t pieces = cargo.table_pieces();
  std::optional<PieceTable> table;
  if (pieces != 0 && !table.emplace(pieces, stream).block()) {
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
  if (table) table->block().free_after(is_done && uploads ? stream.record() : nullptr);
  return is_done;
}

void stage(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
           Completion completion) {
  if (try_stage(cargo, bytes, direction, stream, completion)) return;
  // Whole pages, so that it shares none with a registered range.
  struct alignas(64 * kib) Bounce {
    std::array<std::byte, mib> bytes;
  };
  const std::unique_ptr<Bounce> bounce(new Bounce);
  std::byte* const slot = bounce->bytes.data();
  const bool uploads = direction == Direction::upload;
  stream.synchronize();
  for (std::size_t at = 0, size = 0; at < bytes; at += size) {
    size = std::min(bytes - at, sizeof(Bounce));
    if (uploads) cargo.move(at, size, slot, Caching::plain);
    // A part may have been queued.
    const auto wait = on_throw([&] { consume_error(cudaStreamSynchronize(stream.handle())); });
    cargo.queue(at, size, slot, stream.handle());
    stream.synchronize();
    if (!uploads) cargo.move(at, size, slot, Caching::plain);
    cargo.note_moved(at + size);
  }
}

}  // namespace gpubuf::detail
