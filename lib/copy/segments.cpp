#include "copy/segments.hpp"

#include "copy/route.hpp"
#include "staging/ring_shape.hpp"
#include "staging/stage.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

// Fewer than this go faster one by one.
constexpr std::size_t fewest_together = 4;
// Bounds the table of one round to about 1 MiB.
constexpr std::size_t most_pieces = 40 * 1024;

std::size_t pieces_in(std::size_t bytes) noexcept { return divide_up(bytes, CopyPiece::max_bytes); }

// As many of the leading segments as one table can describe, and at least one.
std::span<const Segment> next_round(std::span<const Segment>& rest, std::size_t& pieces) {
  std::size_t count = 0;
  for (pieces = 0; count < rest.size() && pieces < most_pieces; ++count) {
    pieces += pieces_in(rest[count].bytes);
  }
  return std::exchange(rest, rest.subspan(count)).first(count);
}

void copy_singly(std::span<const Segment> segments, const StreamCall& call) {
  for (const Segment& each : segments) queue_memcpy(each.to, each.from, each.bytes, call.handle());
}

class PackedCargo final : public Cargo {
public:
  PackedCargo(std::span<const Segment> segments, std::size_t pieces, Direction direction)
      : segments_(segments), pieces_(pieces), uploads_(direction == Direction::upload) {
    starts_.reserve(segments.size());
    for (const Segment& segment : segments) {
      // The same alignment as on the device, so that the kernel can move whole words.
      const auto device = reinterpret_cast<std::uintptr_t>(uploads_ ? segment.to : segment.from);
      starts_.push_back(bytes_ + (device - bytes_) % sizeof(Word16));
      bytes_ = starts_.back() + segment.bytes;
    }
  }

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::span<const Segment> sources() const noexcept override { return segments_; }
  // Each run of the ring can cut one more piece in two.
  [[nodiscard]] std::size_t table_pieces() const noexcept override {
    return pieces_ + divide_up(bytes_, smallest_piece);
  }
  void use(PieceTable* table) noexcept override { table_ = table; }

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    for_each_part(
        offset, bytes, slot, [&](std::size_t index, const Segment& part, std::byte* packed) {
          // Small segments are scattered, and each would otherwise wait for memory in turn.
          const Segment& ahead = segments_[std::min(index + lookahead, segments_.size() - 1)];
          for (std::size_t at = 0; at < std::min<std::size_t>(ahead.bytes, 256); at += 64) {
            __builtin_prefetch((uploads_ ? ahead.from : ahead.to) + at);
          }
          move_bytes(uploads_ ? packed : part.to, uploads_ ? part.from : packed, part.bytes,
                     caching);
        });
  }

  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    for_each_part(offset, bytes, slot, [&](std::size_t, const Segment& part, std::byte* packed) {
      table_->add({uploads_ ? packed : part.from, uploads_ ? part.to : packed, part.bytes});
    });
    table_->launch(stream);
  }
  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::kernel; }

private:
  static constexpr std::size_t lookahead = 6;

  template <std::invocable<std::size_t, const Segment&, std::byte*> Visit>
  void for_each_part(std::size_t offset, std::size_t bytes, std::byte* slot, Visit visit) const {
    const auto after = std::ranges::upper_bound(starts_, offset) - starts_.begin();
    for (auto i = static_cast<std::size_t>(std::max<std::ptrdiff_t>(after - 1, 0));
         i < starts_.size() && starts_[i] < offset + bytes; ++i) {
      const Segment& segment = segments_[i];
      const std::size_t begin = std::max(starts_[i], offset);
      const std::size_t end = std::min(starts_[i] + segment.bytes, offset + bytes);
      if (begin >= end) continue;
      const std::size_t skip = begin - starts_[i];
      visit(i, {segment.from + skip, segment.to + skip, end - begin}, slot + (begin - offset));
    }
  }

  std::span<const Segment> segments_;
  std::size_t pieces_;
  bool uploads_;
  std::vector<std::size_t> starts_;
  std::size_t bytes_ = 0;
  PieceTable* table_ = nullptr;
};

[[nodiscard]] bool pack_round(std::span<const Segment> round, std::size_t pieces,
                              Direction direction, StreamCall& call) {
  if (round.size() < fewest_together && pieces < fewest_together) return false;
  PackedCargo cargo(round, pieces, direction);
  return try_stage(cargo, cargo.bytes(), direction, call.stream());
}

}  // namespace

void copy_pageable(std::span<const Segment> segments, Direction direction, StreamCall& call) {
  for (std::size_t pieces = 0; !segments.empty();) {
    const auto round = next_round(segments, pieces);
    if (staging_limit() != 0 && pack_round(round, pieces, direction, call)) continue;
    for (const Segment& each : round) {
      const cudaError_t result =
          cudaMemcpyAsync(each.to, each.from, each.bytes, cudaMemcpyDefault, call.handle());
      if (check_copy_result(result, "cudaMemcpyAsync", each.bytes, call.stream())) continue;
      ContiguousCargo cargo(each.from, each.to, each.bytes, direction);
      stage(cargo, each.bytes, direction, call.stream());
    }
    finish_with_pageable(direction, call.stream());
  }
}

void copy_by_kernel(std::span<const Segment> segments, StreamCall& call) {
  // A graph would need the table for as long as it lives.
  if (segments.size() < fewest_together || !call.stream().is_live()) {
    return copy_singly(segments, call);
  }
  for (std::size_t pieces = 0; !segments.empty();) {
    const auto round = next_round(segments, pieces);
    PieceTable table(pieces, call.stream());
    if (!table.block()) {
      if (!copy_together(round, call)) copy_singly(round, call);
      continue;
    }
    for (const Segment& segment : round) table.add(segment);
    table.launch(call.handle());
    table.block().free_after(call.stream().record());
  }
}

bool copy_together([[maybe_unused]] std::span<const Segment> segments,
                   [[maybe_unused]] StreamCall& call) {
#if CUDART_VERSION >= 12080
  // Where registered memory has an address of its own on the device, a batch with some kills the
  // context.
  if (call.stream().context().traits().registers_memory && segments.size() >= fewest_together &&
      driver().version >= 12080 && call.stream().is_live() && call.handle() != cudaStreamLegacy) {
    std::vector<void*> to;
    std::vector<void*> from;
    std::vector<std::size_t> sizes;
    for (const Segment& segment : segments) {
      to.push_back(segment.to);
      from.push_back(const_cast<std::byte*>(segment.from));
      sizes.push_back(segment.bytes);
    }
    cudaMemcpyAttributes attributes{};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    std::size_t first = 0;
#if CUDART_VERSION >= 13000
    const cudaError_t result = cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), to.size(),
                                                    &attributes, &first, 1, call.handle());
#else
    std::size_t failed = 0;
    const cudaError_t result = cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), to.size(),
                                                    &attributes, &first, 1, &failed, call.handle());
#endif
    if (consume_error(result) == cudaErrorInvalidValue) return false;
    check(result, "cudaMemcpyBatchAsync");
    return true;
  }
#endif
  return false;
}

}  // namespace gpubuf::detail
