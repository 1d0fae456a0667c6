// Moving pageable memory through a ring of pinned memory. Workers move the bytes on the host, and
// the calling thread alone queues the device's side.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <gpubuf/detail/completion.hpp>

#include "base/bytes.hpp"
#include "lifetime/stream_call.hpp"
#include "staging/move_bytes.hpp"

namespace gpubuf::detail {

enum class Direction : bool { upload, download };

inline constexpr std::size_t largest_ring = 32 * mib;
/// The least that a worker takes at a time, and the unit of everything that is queued.
inline constexpr std::size_t smallest_piece = 32 * kib;

/// What is copied, seen as one run of bytes. `slot` is where the part at `offset` lies in the ring.
class Cargo {
public:
  /// Between the caller's memory and the ring, on any thread.
  virtual void move(std::size_t offset, std::size_t bytes, std::byte* slot,
                    Caching caching) noexcept = 0;
  /// Between the ring and the device, in rising order.
  virtual void queue(std::size_t offset, std::size_t bytes, std::byte* slot,
                     cudaStream_t stream) = 0;

protected:
  ~Cargo() = default;
};

/// The stream must be idle, so that a copy which is held up takes no staging memory from others.
/// False if there is none to be had, and nothing was done. Otherwise the host's side is finished.
bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, StreamCall& call,
              Completion completion);

}  // namespace gpubuf::detail
