#include "python/file_pieces.hpp"

#include <algorithm>
#include <gpubuf/copy_batch.hpp>
#include <map>
#include <utility>

#include "base/bytes.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

// Between two reports of progress.
constexpr std::size_t host_step_bytes = 64 * detail::mib;

using Advance = std::function<void(std::size_t bytes)>;

void copy_on_host(const File& file, const FilePiece& piece, Direction direction,
                  const Advance& advance) {
  for (std::size_t done = 0; done < piece.memory.size(); done += host_step_bytes) {
    const auto part =
        piece.memory.subspan(done, std::min(host_step_bytes, piece.memory.size() - done));
    direction == Direction::read ? file.read(piece.offset + done, part)
                                 : file.write(piece.offset + done, part);
    if (advance) advance(part.size());
  }
}

void add_to(CopyBatch& batch, const File& file, const FilePiece& piece, Direction direction,
            const Advance& advance) {
  FileRange range = file.range(piece.offset, piece.memory.size());
  if (advance) {
    range = range.with_progress(
        [&advance, seen = std::size_t{0}](std::size_t done, std::size_t) mutable {
          advance(done - std::exchange(seen, done));
        });
  }
  const DeviceView<std::byte> view = borrow(piece.memory.data(), piece.memory.size(), piece.device);
  direction == Direction::read ? batch.add(range, view) : batch.add(view, range);
}

}  // namespace

void copy_pieces(const File& file, std::vector<FilePiece> pieces, Direction direction,
                 const ProgressCallback& progress) {
  std::erase_if(pieces, [](const FilePiece& piece) { return piece.memory.empty(); });
  std::ranges::sort(pieces, {}, &FilePiece::offset);
  std::size_t done = 0, total = 0;
  for (const FilePiece& piece : pieces) total += piece.memory.size();
  Advance advance;
  if (progress) advance = [&](std::size_t bytes) { progress(done += bytes, total); };

  std::map<std::pair<int, std::uintptr_t>, CopyBatch> batches;
  for (const FilePiece& piece : pieces) {
    if (piece.device == FilePiece::host) {
      copy_on_host(file, piece, direction, advance);
    } else {
      add_to(batches[{piece.device, piece.stream}], file, piece, direction, advance);
    }
  }
  for (const auto& [place, batch] : batches) {
    const Stream stream = stream_numbered(place.second, place.first);
    batch.submit(stream);
    stream.synchronize();
  }
}

}  // namespace gpubuf::python
