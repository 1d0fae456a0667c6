#include "file/file_cargo.hpp"

#include "base/system.hpp"
#include "file/open_file.hpp"
#include "staging/ring_shape.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {
namespace {

// A shorter read gains more from the kernel's read-ahead than it loses to the page cache.
constexpr std::size_t shortest_direct_read = 4 * mib;
// A shorter write is a piece or two, and gains nothing from having its blocks beforehand.
constexpr std::size_t shortest_reserved = 4 * mib;
// Reserving one piece at a time made a write 12% slower than reserving all of it.
constexpr std::size_t reserved_share = 16;
// The page cache reads a disk at about 3/4 of the speed of direct I/O, and so wins from this share.
constexpr double least_cached_share = 0.25;
// The link carries several times this much in the time that it takes to queue one copy.
constexpr std::size_t largest_part_by_kernel = 64 * kib;
constexpr std::size_t fewest_by_kernel = 16;

bool follows(const FileCopy& next, const FileCopy& last) noexcept {
  return next.file() == last.file() && next.range.io_mode() == last.range.io_mode() &&
         next.offset() >= last.end() &&
         next.offset() - last.end() <= (next.reads_file ? tuning::widest_read_gap : 0);
}

bool is_long_and_uncached(const FileCopy& first, std::size_t bytes) noexcept {
  return first.reads_file && bytes >= shortest_direct_read &&
         !first.file()->is_cached(first.offset(), bytes, least_cached_share);
}

// Then keeping them costs the first read a quarter of its speed, and makes each later one over ten
// times as fast. Copies of one file follow each other.
bool files_fit_in_cache(std::span<const FileCopy* const> copies) {
  std::uint64_t bytes = 0;
  const OpenFile* last = nullptr;
  for (const FileCopy* const copy : copies) {
    if (std::exchange(last, copy->file().get()) != copy->file().get()) bytes += last->size();
  }
  return bytes <= available_memory() / 2;
}

// Those of `items`, which are in order and apart, that have a byte from `start` to `end`.
template <class Item>
std::span<const Item> overlapping(const std::vector<Item>& items, std::size_t start,
                                  std::size_t end) {
  return {std::ranges::upper_bound(items, start, {}, &Item::end),
          std::ranges::lower_bound(items, end, {}, &Item::start)};
}

}  // namespace

FileCargo::FileCargo(std::span<const FileCopy* const> copies) : reads_(copies[0]->reads_file) {
  parts_.reserve(copies.size());
  const auto all = copies;
  std::optional<bool> fits;  // takes several files of /proc to find out
  while (!copies.empty()) {
    std::size_t count = 1;
    while (count < copies.size() && follows(*copies[count], *copies[count - 1])) ++count;
    const FileCopy& first = *copies.front();
    bool wants_direct = first.range.io_mode() == IoMode::direct;
    if (first.range.io_mode() == IoMode::automatic &&
        is_long_and_uncached(first, copies[count - 1]->end() - first.offset())) {
      if (!fits) fits = files_fit_in_cache(all);
      wants_direct = !*fits;
      medium_ = Medium::disk;
    }
    add_stretch(copies.first(count), wants_direct && first.file()->allows_direct_io());
    copies = copies.subspan(count);
  }
}

void FileCargo::add_stretch(std::span<const FileCopy* const> copies, bool is_direct) {
  const FileCopy& first = *copies.front();
  const std::uint64_t offset = first.offset();
  const std::size_t bytes = copies.back()->end() - offset;
  // Otherwise it has the alignment of the device's side, so that a kernel can move whole words.
  const std::size_t start =
      is_direct ? round_up(bytes_, direct_alignment) + offset % direct_alignment
                : bytes_ + (detail::to_address(first.device.data) - bytes_) % sizeof(Word16);
  stretches_.push_back({start, start + bytes, first.file().get(), offset, is_direct});
  for (const FileCopy* const copy : copies) {
    parts_.push_back({start + (copy->offset() - offset), start + (copy->end() - offset), copy});
  }
  bytes_ = round_up(start + bytes, is_direct ? direct_alignment : 1);
  if (is_direct) medium_ = Medium::disk;
}

// Direct writes that extend a file run one at a time, so the file gets its new size first.
void FileCargo::extend_files() noexcept {
  for (Stretch& stretch : stretches_) {
    const std::size_t bytes = stretch.end - stretch.start;
    if (stretch.is_direct && bytes >= shortest_reserved)
      stretch.added_from = stretch.file->extend(stretch.offset, bytes);
  }
}

// Cached writes that have no blocks account for each. Blocks past a file's end cannot be given back
// without a race against other writers, so few are ever reserved ahead.
void FileCargo::reserve_ahead(const Stretch& stretch, std::size_t done,
                              std::size_t bytes) noexcept {
  const std::size_t total = stretch.end - stretch.start;
  const std::size_t step = std::bit_floor(std::max(done / reserved_share, bytes));
  if (const std::size_t from = round_up(done, step);
      total >= shortest_reserved && from < done + bytes) {
    stretch.file->reserve(stretch.offset + from, std::min(step, total - from));
  }
}

void FileCargo::give_up() noexcept {
  for (const Stretch& stretch : stretches_) {
    const std::size_t done = std::clamp(moved_, stretch.start, stretch.end) - stretch.start;
    const std::uint64_t from = std::max(stretch.added_from, stretch.offset + done);
    const std::uint64_t end = stretch.offset + (stretch.end - stretch.start);
    if (from < end) stretch.file->give_back(from, end - from);
  }
}

std::size_t FileCargo::table_pieces() const noexcept {
  std::size_t count = 0;
  std::size_t pieces = 0;
  for (const Part& part : parts_) {
    if (part.copy->bytes() > largest_part_by_kernel) continue;
    ++count;
    // The ring can cut it wherever one of its own pieces ends.
    pieces += divide_up(part.copy->bytes(), CopyPiece::max_bytes) +
              (part.end / smallest_piece - part.start / smallest_piece);
  }
  return count >= fewest_by_kernel ? pieces : 0;
}

void FileCargo::move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching) {
  GPUBUF_ASSERT(offset % direct_alignment == 0);
  if (!reads_) std::call_once(files_extended_, [&] { extend_files(); });
  for (const Stretch& stretch : overlapping(stretches_, offset, offset + bytes)) {
    const std::size_t start = std::max(stretch.start, offset);
    const std::span data(slot + (start - offset), std::min(stretch.end, offset + bytes) - start);
    const std::uint64_t at = stretch.offset + (start - stretch.start);
    const OpenFile& file = *stretch.file;
    if (!stretch.is_direct) {
      if (!reads_) reserve_ahead(stretch, start - stretch.start, data.size());
      reads_ ? file.read(at, data) : file.write(at, data);
    } else if (reads_) {
      const std::size_t lead = at % direct_alignment;
      const std::size_t needed = lead + data.size();
      file.read_direct(at - lead, {data.data() - lead, round_up(needed, direct_alignment)}, needed);
    } else {
      file.write_direct(at, data);
    }
  }
}

void FileCargo::queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) {
  for (const Part& part : overlapping(parts_, offset, offset + bytes)) {
    const std::size_t start = std::max(part.start, offset);
    std::byte* const staged = slot + (start - offset);
    std::byte* const device = part.copy->device.data + (start - part.start);
    const CopyPiece piece{reads_ ? staged : device, reads_ ? device : staged,
                          std::min(part.end, offset + bytes) - start};
    if (table_ != nullptr && part.copy->bytes() <= largest_part_by_kernel) {
      table_->add(piece);
    } else if (is_by_kernel_) {
      const Rows from{const_cast<std::byte*>(piece.from), 0, 0};
      check(launch_rows({from, {piece.to, 0, 0}, piece.bytes, 1, 0, piece.bytes}, stream),
            "cudaLaunchKernel", piece.bytes);
    } else {
      queue_memcpy(piece.to, piece.from, piece.bytes, stream);
    }
  }
  if (table_ != nullptr) table_->launch(stream);
}

void FileCargo::note_moved(std::size_t bytes) {
  moved_ = bytes;
  for (; parts_reported_ < parts_.size(); ++parts_reported_) {
    const Part& part = parts_[parts_reported_];
    if (bytes <= part.start) return;
    if (const ProgressCallback* const progress = part.copy->progress()) {
      assert_may_run_user_code();
      (*progress)(std::min(bytes, part.end) - part.start, part.copy->bytes());
    }
    if (bytes < part.end) return;
  }
}

}  // namespace gpubuf::detail
