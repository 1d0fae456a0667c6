#include "staging/ring_shape.hpp"

#include <bit>

#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {
namespace {

// Unlike a copy engine, a kernel is quick on lines in a core's cache, so nothing is demoted for it.
Caching caching_for(std::size_t bytes, std::size_t ring_bytes, Direction direction, DeviceSide side,
                    std::size_t helpers) {
  if (direction == Direction::upload) {
    const bool stays_cached = helpers >= tuning::demoting_upload_helpers &&
                              bytes >= tuning::demoting_upload_from && can_demote();
    if (!stays_cached) return Caching::stream;
    return side == DeviceSide::kernel ? Caching::plain : Caching::demote_destination;
  }
  if (bytes < tuning::streamed_download_from) return Caching::plain;
  const bool demotes = side == DeviceSide::copy_engine &&
                       helpers >= tuning::demoting_download_helpers &&
                       std::min(bytes, ring_bytes) < tuning::download_ring && can_demote();
  return demotes ? Caching::stream_demote_source : Caching::stream;
}

tuning::FileShape best_for_file(Direction direction, Medium medium) noexcept {
  const bool reads = direction == Direction::upload;
  if (medium == Medium::disk) return reads ? tuning::direct_read : tuning::direct_write;
  return reads ? tuning::cached_read : tuning::cached_write;
}

std::size_t best_ring_bytes(Direction direction, Medium medium) noexcept {
  if (medium != Medium::memory) return best_for_file(direction, medium).ring;
  return direction == Direction::upload ? tuning::upload_ring : tuning::download_ring;
}

RingShape shape_for_file(std::size_t bytes, std::size_t ring_bytes, Direction direction,
                         Medium medium) {
  const tuning::FileShape best = best_for_file(direction, medium);
  const std::size_t piece = std::clamp(
      std::bit_floor(std::min(bytes, ring_bytes) / best.fewest_slots),
      std::min(tuning::smallest_file_piece, std::bit_floor(ring_bytes / 4)), best.largest_piece);
  const std::size_t longest =
      std::max<std::size_t>(std::min(tuning::longest_run, ring_bytes / 4) / piece, 1);
  const std::size_t helpers = std::min((bytes - 1) / piece, best.helpers);
  return {piece,          1,
          longest,        static_cast<unsigned>(helpers),
          Caching::plain, medium == Medium::disk ? Pace::waiting : Pace::on_call};
}

}  // namespace

bool cpus_are_too_busy(std::size_t bytes) noexcept {
  return bytes < tuning::smallest_on_busy_cpus && workers_keep_stalling();
}

std::size_t RingShare::ring_bytes(Direction direction, Medium medium) const noexcept {
  return std::clamp(std::bit_floor(staging_limit() / (2 * place_)), smallest_ring,
                    best_ring_bytes(direction, medium));
}

RingShape RingShare::shape(std::size_t bytes, std::size_t ring_bytes, Direction direction,
                           const Cargo& cargo) const noexcept {
  if (cargo.medium() != Medium::memory)
    return shape_for_file(bytes, ring_bytes, direction, cargo.medium());
  const std::size_t piece = std::clamp(std::bit_floor(std::min(bytes / 32, ring_bytes / 16)),
                                       smallest_piece, tuning::largest_piece);
  const std::size_t longest =
      std::max<std::size_t>(std::min(tuning::longest_run, ring_bytes / 4) / piece, 1);
  const std::size_t shortest = std::min(bytes / 2, tuning::shortest_run) / piece;
  const bool is_long_download = direction == Direction::download && bytes >= tuning::download_ring;
  const std::size_t helpers =
      std::min(cpus_are_too_busy(bytes) ? 0 : bytes / tuning::bytes_per_helper,
               is_long_download ? tuning::long_download_helpers : tuning::most_copy_helpers);
  return {piece,
          std::clamp<std::size_t>(shortest, 1, longest),
          longest,
          static_cast<unsigned>(helpers),
          caching_for(bytes, ring_bytes, direction, cargo.device_side(),
                      std::min<std::size_t>(helpers, most_helpers() / place_)),
          Pace::steady};
}

RingShape RingShare::queued_shape(std::size_t bytes, std::size_t ring_bytes, std::size_t unit,
                                  Direction direction, const Cargo& cargo) const noexcept {
  RingShape best = shape(bytes, std::max(ring_bytes, smallest_ring), direction, cargo);
  best.piece = std::min(best.piece, unit);
  if (best.pace == Pace::steady) best.pace = Pace::on_call;  // the stream may stop at any run
  // The courier serves other copies too, and should not be the one that waits for a file.
  if (cargo.medium() != Medium::memory) {
    best.helpers = std::max(best.helpers, 1U);
  } else if (direction == Direction::upload) {
    best.helpers = std::min<unsigned>(best.helpers, tuning::queued_upload_helpers);
    best.caching = Caching::stream;  // its ring is too large to stay in the cache
  }
  return best;
}

}  // namespace gpubuf::detail
