// What a staged copy carries.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "staging/move_bytes.hpp"

namespace gpubuf::detail {

enum class Direction : bool { upload, download };

/// What touches the ring on the device's side.
enum class DeviceSide : bool { copy_engine, kernel };

/// Where the bytes are on the host's side. A file is on `disk` if its pieces wait for one.
enum class Medium { memory, page_cache, disk };

class PieceTable;

/// What is copied, seen as one sequence of bytes. `slot` is where the part at `offset` lies in the
/// ring. The first exception from any call ends the copy, and reaches whoever polls the ring.
class Cargo {
public:
  /// Between the caller's memory and the ring, on any thread.
  virtual void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) = 0;
  /// Between the ring and the device, in rising order.
  virtual void queue(std::size_t offset, std::size_t bytes, std::byte* slot,
                     cudaStream_t stream) = 0;
  /// The first `bytes` have all been moved. On the thread that polls the ring.
  virtual void note_moved([[maybe_unused]] std::size_t bytes) {}
  /// The copy has failed, and no move is in progress. Before its stream can go on.
  virtual void give_up() noexcept {}
  [[nodiscard]] virtual DeviceSide device_side() const noexcept { return DeviceSide::copy_engine; }
  [[nodiscard]] virtual Medium medium() const noexcept { return Medium::memory; }
  /// The ranges of memory that an upload reads. With none, it is never read before its turn.
  [[nodiscard]] virtual std::span<const CopyPiece> sources() const noexcept { return {}; }
  /// How large a table it wants for the copy kernel. If its device side is a kernel, it needs that.
  [[nodiscard]] virtual std::size_t table_pieces() const noexcept { return 0; }
  /// Null for none.
  virtual void use([[maybe_unused]] PieceTable* table) noexcept {}

protected:
  ~Cargo() = default;
};

/// One range of pageable memory.
class ContiguousCargo final : public Cargo {
public:
  ContiguousCargo(const std::byte* from, std::byte* to, std::size_t bytes,
                  Direction direction) noexcept
      : whole_{from, to, bytes}, uploads_(direction == Direction::upload) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    move_bytes(uploads_ ? slot : whole_.to + offset, uploads_ ? whole_.from + offset : slot, bytes,
               caching);
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    queue_memcpy(uploads_ ? whole_.to + offset : slot, uploads_ ? slot : whole_.from + offset,
                 bytes, stream);
  }
  [[nodiscard]] std::span<const CopyPiece> sources() const noexcept override {
    return {&whole_, 1};
  }

private:
  CopyPiece whole_;
  bool uploads_;
};

}  // namespace gpubuf::detail
