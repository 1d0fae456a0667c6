#include "safetensors/file_slice.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/host_memory.hpp"
#include "base/text.hpp"
#include "base/workers.hpp"
#include "copy/route.hpp"
#include "cuda/errors.hpp"
#include "file/open_file.hpp"
#include "staging/stage.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {
namespace {

// What is read with its gaps passes through this much, which stays in a core's own cache.
struct Scratch {
  static constexpr std::size_t most_bytes = 256 * kib;
  alignas(direct_alignment) std::array<std::byte, most_bytes + direct_alignment> bytes;
};

class SliceCargo final : public Cargo {
public:
  explicit SliceCargo(const FileSlice& slice) noexcept : slice_(slice) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching) override {
    slice_.gather(offset, {slot, bytes});
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    queue_memcpy(slice_.to().data + offset, slot, bytes, stream);
  }
  [[nodiscard]] Medium medium() const noexcept override { return Medium::page_cache; }

private:
  const FileSlice& slice_;
};

}  // namespace

FileSlice::FileSlice(const FileRange& whole, std::size_t offset, std::span<const SliceAxis> axes,
                     const Operand& to)
    : copy_{whole, to, true}, width_(to.bytes) {
  std::size_t reach = 0;
  for (const SliceAxis& axis : axes) {
    refuse_if(axis.count == 0 || width_ % axis.count != 0 || axis.pitch == 0,
              "a slice does not fill {} bytes", to.bytes);
    width_ /= axis.count;
    reach += byte_size(axis.count - 1, axis.pitch);
  }
  copy_.range = whole.subrange(offset, reach + width_);
  for (std::size_t index = axes.size(); index-- > 0;) {
    const SliceAxis& axis = axes[index];
    if (axis.count == 1) continue;
    if (axes_.empty() && axis.pitch == width_) {
      width_ *= axis.count;
    } else if (!axes_.empty() && axis.pitch == axes_.back().count * axes_.back().pitch) {
      axes_.back().count *= axis.count;
    } else {
      axes_.push_back(axis);
    }
  }
}

void FileSlice::gather(std::size_t at, std::span<std::byte> into) const {
  OpenFile& file = *copy_.file();
  const bool is_direct = range().io_mode() == IoMode::direct && file.allows_direct_io();
  std::unique_ptr<Scratch> scratch;
  while (!into.empty()) {
    std::uint64_t offset = range().offset() + at % width_;
    for (std::size_t row = at / width_; const SliceAxis& axis : axes_)
      offset += std::exchange(row, row / axis.count) % axis.count * axis.pitch;
    std::size_t width = std::min(width_ - at % width_, into.size());
    if (is_direct) width = std::min(width, Scratch::most_bytes);

    SliceAxis rows{1, width};
    if (has_gaps() && width == width_ && axes_[0].pitch - width <= tuning::widest_read_gap) {
      const auto [count, pitch] = axes_[0];
      const std::size_t most = std::max<std::size_t>(Scratch::most_bytes / pitch, 1);
      rows = {std::min({count - at / width % count, into.size() / width, most}), pitch};
    }
    if (rows.count == 1 && !is_direct) {
      file.read(offset, into.first(width));
    } else {
      if (!scratch) scratch = std::make_unique_for_overwrite<Scratch>();
      const std::size_t lead = is_direct ? offset % direct_alignment : 0;
      const std::size_t end = lead + (rows.count - 1) * rows.pitch + width;
      const std::span room(scratch->bytes);
      is_direct ? file.read_direct(offset - lead, room.first(round_up(end, direct_alignment)), end)
                : file.read(offset, room.first(end));
      for (std::size_t row = 0; row < rows.count; ++row)
        std::memcpy(&into[row * width], &room[lead + row * rows.pitch], width);
    }
    at += rows.count * width;
    into = into.subspan(rows.count * width);
  }
}

void FileSlice::upload(const Stream& stream) const {
  check_operand(to());
  call_on(to().ticket.device, stream, [&](StreamCall& call) {
    call.stream().require_live("a copy to or from a file");
    call.touch(to().ticket.record);
    SliceCargo cargo(*this);
    stage(cargo, to().bytes, Direction::upload, call.stream());
  });
}

void read_on_host(std::span<const FileSlice> slices,
                  const std::function<void(std::size_t)>& advance) {
  constexpr std::size_t pieces_between_reports = 128;
  struct Piece {
    const FileSlice* slice;
    std::size_t at;
    std::size_t bytes;
  };
  std::vector<Piece> pieces;
  for (const FileSlice& slice : slices) {
    const Operand& to = slice.to();
    // One thread to a huge page: two that fault on the same one would each clear a copy.
    const std::size_t step =
        ask_for_huge_pages(to.data, to.bytes) ? huge_page_bytes : Scratch::most_bytes;
    for (std::size_t at = 0; at < to.bytes; at += pieces.back().bytes)
      pieces.push_back(
          {&slice, at, std::min(step - detail::to_address(to.data + at) % step, to.bytes - at)});
  }
  for (std::span rest(pieces); !rest.empty();) {
    const std::span now = rest.first(std::min(rest.size(), pieces_between_reports));
    rest = rest.subspan(now.size());
    std::once_flag failed;
    std::exception_ptr failure;
    parallel_for(now.size(), [&](std::size_t index) {
      const auto [slice, at, bytes] = now[index];
      try {
        slice->gather(at, {slice->to().data + at, bytes});
      } catch (const std::exception&) {
        std::call_once(failed, [&] { failure = std::current_exception(); });
      }
    });
    if (failure) std::rethrow_exception(failure);
    std::size_t bytes = 0;
    for (const Piece& piece : now) bytes += piece.bytes;
    advance(bytes);
  }
}

}  // namespace gpubuf::detail
