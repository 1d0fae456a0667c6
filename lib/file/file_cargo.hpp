// Ranges of files as the cargo of a ring.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/file.hpp>
#include <mutex>
#include <span>
#include <vector>

#include "staging/cargo.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {

/// Lays copies of one direction out as one sequence of bytes. Those that follow each other in a
/// file form a *stretch*, which is read or written as a whole, whatever its parts are on the
/// device.
class FileCargo final : public Cargo {
public:
  /// None is empty, and they outlive the cargo. Chooses between the page cache and direct I/O.
  explicit FileCargo(std::span<const FileCopy* const> copies);

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

  /// How large a table the short copies need; 0 if they are too few to be worth a kernel.
  [[nodiscard]] std::size_t table_pieces() const noexcept override;
  /// With null, which is the default, each copy is queued on its own.
  void use(PieceTable* table) noexcept override { table_ = table; }

  /// For a copy that is queued before its bytes are there. A device has about four queues for its
  /// copy engines, and a stream that waits for a disk in one holds up every other that shares it.
  void spare_copy_engines() noexcept { is_by_kernel_ = !reads_ || medium_ == Medium::disk; }

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override;
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override;
  void note_moved(std::size_t bytes) override;
  void give_up() noexcept override;
  [[nodiscard]] Medium medium() const noexcept override { return medium_; }

private:
  // In both, `start` and `end` are places in the cargo.
  struct Stretch {
    std::size_t start;
    std::size_t end;
    const OpenFile* file;
    std::uint64_t offset;
    bool is_direct;  // then it has whole blocks of the cargo to itself, in step with the file's
    std::uint64_t added_from = UINT64_MAX;  // the file's size before it was extended for this
  };
  struct Part {
    std::size_t start;
    std::size_t end;
    const FileCopy* copy;
  };

  void add_stretch(std::span<const FileCopy* const> copies, bool is_direct);
  void extend_files() noexcept;
  static void reserve_ahead(const Stretch& stretch, std::size_t done, std::size_t bytes) noexcept;

  const bool reads_;
  std::vector<Stretch> stretches_;
  std::vector<Part> parts_;
  std::size_t bytes_ = 0;
  Medium medium_ = Medium::page_cache;
  PieceTable* table_ = nullptr;
  bool is_by_kernel_ = false;
  std::once_flag files_extended_;
  std::size_t moved_ = 0;
  std::size_t parts_reported_ = 0;
};

}  // namespace gpubuf::detail
