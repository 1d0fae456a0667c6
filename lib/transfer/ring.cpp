#include "transfer/ring.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <optional>

#include "runtime/errors.hpp"
#include "runtime/team.hpp"
#include "transfer/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t smallest_ring = 4 * smallest_piece;
constexpr std::size_t most_slots = largest_ring / smallest_piece;
constexpr std::size_t most_in_flight = 8;

struct Tuning {
  std::size_t piece;         // bytes that a thread moves at a time
  std::size_t shortest_run;  // pieces that are queued at a time
  std::size_t longest_run;
  unsigned helpers;
  Stores stores;
};

Tuning tune(std::size_t bytes, std::size_t ring_bytes, Direction direction) {
  const bool up = direction == Direction::upload;
  const std::size_t piece = std::clamp(std::bit_floor(std::min(bytes / 32, ring_bytes / 16)),
                                       smallest_piece, knob("K_PIECE", 128) * kib);
  const std::size_t longest = std::min(knob("K_LONG", 4096) * kib, ring_bytes / 4) / piece;
  const std::size_t longest_run = std::max<std::size_t>(longest, 1);
  const std::size_t shortest_run = std::clamp<std::size_t>(
      std::min(bytes / 4, knob("K_SHORT", 512) * kib) / piece, 1, longest_run);
  const std::size_t helpers =
      std::min<std::size_t>(bytes / (knob("K_PER", 128) * kib), knob("K_HELP", 12));
  const bool streaming = bytes >= knob(up ? "K_NTUP" : "K_NTDOWN", up ? 0 : 0) * kib;
  return {piece, shortest_run, std::max(longest_run, shortest_run), static_cast<unsigned>(helpers),
          streaming ? Stores::streaming : Stores::cached};
}

/// Piece k uses slot k modulo the slot count. Counts below are in pieces.
class Ring final : public TeamJob {
public:
  Ring(Cargo& cargo, std::size_t bytes, std::byte* memory, std::size_t ring_bytes,
       const Tuning& tuning, const ActiveStream& stream)
      : TeamJob(divide_up(bytes, tuning.piece)),
        cargo_(cargo),
        bytes_(bytes),
        memory_(memory),
        slots_(divide_up(ring_bytes, tuning.piece)),
        tuning_(tuning),
        stream_(stream) {}

  /// Returns once all is queued.
  void upload() {
    open(slots_);
    const TeamScope team(*this, tuning_.helpers);
    const bool wraps = pieces() > slots_;
    while (queued_ < pieces()) {
      advance_moved();
      const std::size_t end = std::min(moved_, run_limit());
      // Long runs keep the link busiest, but it must not stand idle while one fills up.
      const bool is_due = end == run_limit() ||
                          (end >= queued_ + std::max(tuning_.shortest_run, queued_ / 4)) ||
                          (wraps && in_flight_ == 0 && end >= queued_ + tuning_.shortest_run);
      if (end > queued_ && is_due && in_flight_ < most_in_flight) {
        queue_until(end, wraps);
      } else if (land()) {
        open(landed_ + slots_);
      } else {
        help_or_pause(team.helping() < self_);
      }
    }
  }

  void download() {
    std::optional<TeamScope> team;
    while (moved_ < pieces()) {
      advance_moved();
      // Short runs at both ends: the host can start sooner, and has less left when the link stops.
      const std::size_t run =
          std::max(tuning_.shortest_run, std::min(queued_, (pieces() - queued_) / 2));
      const std::size_t end = std::min(queued_ + run, run_limit());
      const bool can_queue = end > queued_ && end <= moved_ + slots_ && in_flight_ < most_in_flight;
      if (in_flight_ > 1 && land()) {
        open(landed_);
      } else if (can_queue) {
        queue_until(end, true);
        if (!team) team.emplace(*this, tuning_.helpers);
      } else if (land()) {
        open(landed_);
      } else {
        help_or_pause(team->helping() < self_ || landed_ == pieces());
      }
    }
  }

private:
  struct Flight {
    FencePtr fence;
    std::size_t end = 0;
  };

  [[nodiscard]] std::byte* slot(std::size_t piece) const noexcept {
    return memory_ + piece % slots_ * tuning_.piece;
  }
  [[nodiscard]] std::size_t offset(std::size_t piece) const noexcept {
    return std::min(piece * tuning_.piece, bytes_);
  }
  /// A run cannot pass the end of the ring.
  [[nodiscard]] std::size_t run_limit() const noexcept {
    return std::min({queued_ + tuning_.longest_run, (queued_ / slots_ + 1) * slots_, pieces()});
  }

  void run(std::size_t piece) noexcept override {
    cargo_.move(offset(piece), offset(piece + 1) - offset(piece), slot(piece), tuning_.stores);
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

  const std::size_t self_ = knob("K_SELF", 6);
  Cargo& cargo_;
  const std::size_t bytes_;
  std::byte* const memory_;
  const std::size_t slots_;
  const Tuning tuning_;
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
  Turn() noexcept : place_(++running_) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { --running_; }

  [[nodiscard]] std::size_t share() const noexcept {
    return std::clamp(std::bit_floor(staging_limit() / (2 * place_)), smallest_ring,
                      knob("K_RING", 32) * mib);
  }

private:
  static inline std::atomic<std::size_t> running_{0};
  std::size_t place_;
};

}  // namespace

bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, StreamCall& call,
              Completion completion) {
  const Turn turn;
  std::optional<StagingLease> lease;
  std::size_t ring_bytes = turn.share();
  while (!lease.emplace(std::min(bytes, ring_bytes), call.stream())) {
    ring_bytes = std::bit_floor(std::min(bytes, ring_bytes) - 1);
    if (ring_bytes < smallest_ring) return false;
  }
  Ring ring(cargo, bytes, lease->data(), ring_bytes, tune(bytes, ring_bytes, direction),
            call.stream());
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
