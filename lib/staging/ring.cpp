#include "staging/ring.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <optional>

#include "base/bytes.hpp"
#include "base/workers.hpp"
#include "cuda/errors.hpp"
#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t smallest_ring = 4 * smallest_piece;
constexpr std::size_t most_slots = largest_ring / smallest_piece;
constexpr std::size_t most_in_flight = 8;

struct Shape {
  std::size_t piece;         // bytes that a thread moves at a time
  std::size_t shortest_run;  // pieces that are queued at a time
  std::size_t longest_run;
  unsigned helpers;
  Caching caching;
};

Caching caching_for(std::size_t bytes, std::size_t ring_bytes, Direction direction,
                    std::size_t helpers) {
  if (direction == Direction::upload) {
    const bool demotes = helpers >= tuning::demoting_upload_helpers &&
                         bytes >= tuning::demoting_upload_from && can_demote();
    return demotes ? Caching::demote_destination : Caching::stream;
  }
  if (bytes < tuning::streamed_download_from) return Caching::plain;
  const bool demotes = helpers >= tuning::demoting_download_helpers &&
                       std::min(bytes, ring_bytes) < tuning::download_ring && can_demote();
  return demotes ? Caching::stream_demote_source : Caching::stream;
}

/// `spare_helpers` is this copy's share of the workers.
Shape shape_of(std::size_t bytes, std::size_t ring_bytes, Direction direction,
               std::size_t spare_helpers) {
  const std::size_t piece = std::clamp(std::bit_floor(std::min(bytes / 32, ring_bytes / 16)),
                                       smallest_piece, tuning::largest_piece);
  const std::size_t longest =
      std::max<std::size_t>(std::min(tuning::longest_run, ring_bytes / 4) / piece, 1);
  const std::size_t shortest = std::min(bytes / 2, tuning::shortest_run) / piece;
  const bool is_long_download = direction == Direction::download && bytes >= tuning::download_ring;
  const std::size_t helpers =
      std::min(bytes / tuning::bytes_per_helper,
               is_long_download ? tuning::long_download_helpers : tuning::most_copy_helpers);
  return {piece, std::clamp<std::size_t>(shortest, 1, longest), longest,
          static_cast<unsigned>(helpers),
          caching_for(bytes, ring_bytes, direction, std::min(helpers, spare_helpers))};
}

/// Piece k uses slot k modulo the slot count. Counts below are in pieces.
class Ring final : public ParallelJob {
public:
  Ring(Cargo& cargo, std::size_t bytes, std::byte* memory, std::size_t ring_bytes,
       const Shape& shape, const ActiveStream& stream)
      : ParallelJob(divide_up(bytes, shape.piece)),
        cargo_(cargo),
        bytes_(bytes),
        memory_(memory),
        slots_(divide_up(ring_bytes, shape.piece)),
        shape_(shape),
        stream_(stream) {}

  /// Returns once all is queued.
  void upload() {
    open(slots_);
    const WorkerOffer workers(*this, shape_.helpers);
    const bool wraps = pieces() > slots_;
    while (queued_ < pieces()) {
      advance_moved();
      const std::size_t end = std::min(moved_, run_limit());
      // Long runs keep the link busiest, but it must not stand idle while one fills up.
      const bool is_due = end == run_limit() ||
                          (end >= queued_ + std::max(shape_.shortest_run, queued_ / 4)) ||
                          (wraps && in_flight_ == 0 && end >= queued_ + shape_.shortest_run);
      if (end > queued_ && is_due && in_flight_ < most_in_flight) {
        queue_until(end, wraps);
      } else if (land()) {
        open(landed_ + slots_);
      } else {
        help_or_pause(workers.helping() < tuning::enough_helpers);
      }
    }
  }

  void download() {
    std::optional<WorkerOffer> workers;
    while (moved_ < pieces()) {
      advance_moved();
      // Short runs at both ends: the host can start sooner, and has less left when the link stops.
      const std::size_t run =
          std::max(shape_.shortest_run, std::min(queued_, (pieces() - queued_) / 2));
      const std::size_t end = std::min(queued_ + run, run_limit());
      const bool can_queue = end > queued_ && end <= moved_ + slots_ && in_flight_ < most_in_flight;
      if (in_flight_ > 1 && land()) {
        open(landed_);
      } else if (can_queue) {
        queue_until(end, true);
        if (!workers) workers.emplace(*this, shape_.helpers);
      } else if (land()) {
        open(landed_);
      } else {
        help_or_pause(workers->helping() < tuning::enough_helpers || landed_ == pieces());
      }
    }
  }

private:
  struct Flight {
    FencePtr fence;
    std::size_t end = 0;
  };

  [[nodiscard]] std::byte* slot(std::size_t piece) const noexcept {
    return memory_ + piece % slots_ * shape_.piece;
  }
  [[nodiscard]] std::size_t offset(std::size_t piece) const noexcept {
    return std::min(piece * shape_.piece, bytes_);
  }
  /// A run cannot pass the end of the ring.
  [[nodiscard]] std::size_t run_limit() const noexcept {
    return std::min({queued_ + shape_.longest_run, (queued_ / slots_ + 1) * slots_, pieces()});
  }

  void run(std::size_t piece) noexcept override {
    cargo_.move(offset(piece), offset(piece + 1) - offset(piece), slot(piece), shape_.caching);
    done_[piece % slots_].store(piece + 1, std::memory_order_release);
  }

  void advance_moved() noexcept {
    while (done_[moved_ % slots_].load(std::memory_order_acquire) == moved_ + 1) ++moved_;
  }

  void queue_until(std::size_t end, bool tracked) {
    cargo_.queue(offset(queued_), offset(end) - offset(queued_), slot(queued_), stream_.handle());
    queued_ = end;
    if (!tracked) return;
    Flight& flight = flights_[(oldest_ + in_flight_) % most_in_flight];
    if (!flight.fence) flight.fence = Fence::event(stream_.context());
    flight.fence->record(stream_.handle());
    flight.end = end;
    ++in_flight_;
  }

  bool land() {
    if (in_flight_ == 0) return false;
    const Flight& flight = flights_[oldest_ % most_in_flight];
    const cudaError_t result = cudaEventQuery(flight.fence->handle());
    if (result == cudaErrorNotReady) return false;
    check(result, "cudaEventQuery");
    landed_ = flight.end;
    ++oldest_;
    --in_flight_;
    return true;
  }

  // With enough helpers this thread is of more use watching the link.
  void help_or_pause(bool moves) noexcept {
    if (moves && step()) return;
    for (int i = 0; i < 8; ++i) cpu_relax();
  }

  Cargo& cargo_;
  const std::size_t bytes_;
  std::byte* const memory_;
  const std::size_t slots_;
  const Shape shape_;
  const ActiveStream& stream_;
  alignas(64) std::array<std::atomic<std::size_t>, most_slots> done_{};  // 1 + the last piece moved

  // The calling thread's alone.
  alignas(64) std::size_t moved_ = 0;
  std::size_t queued_ = 0;
  std::size_t landed_ = 0;
  std::array<Flight, most_in_flight> flights_;
  std::size_t oldest_ = 0;
  std::size_t in_flight_ = 0;
};

/// Counts the staged copies in progress, so that each leaves room for more.
class Turn {
public:
  Turn() noexcept : place_(++in_progress) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { --in_progress; }

  [[nodiscard]] std::size_t share(Direction direction) const noexcept {
    return std::clamp(std::bit_floor(staging_limit() / (2 * place_)), smallest_ring,
                      direction == Direction::upload ? tuning::upload_ring : tuning::download_ring);
  }

  [[nodiscard]] std::size_t helpers() const noexcept { return most_helpers() / place_; }

private:
  static inline std::atomic<std::size_t> in_progress{0};
  std::size_t place_;
};

}  // namespace

bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, StreamCall& call,
              Completion completion) {
  const Turn turn;
  std::optional<StagingLease> lease;
  std::size_t ring_bytes = turn.share(direction);
  while (!lease.emplace(std::min(bytes, ring_bytes), call.stream())) {
    ring_bytes = std::bit_floor(std::min(bytes, ring_bytes) - 1);
    if (ring_bytes < smallest_ring) return false;
  }
  Ring ring(cargo, bytes, lease->data(), ring_bytes,
            shape_of(bytes, ring_bytes, direction, turn.helpers()), call.stream());
  if (direction == Direction::download) {
    ring.download();
    lease->done_after(nullptr);
    return true;
  }
  ring.upload();
  if (completion == Completion::finished) call.stream().synchronize();
  lease->done_after(completion == Completion::finished ? nullptr : call.stream().record());
  return true;
}

}  // namespace gpubuf::detail
