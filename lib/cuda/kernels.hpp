// The library's kernels. kernels.cu launches these bodies on the GPU, and the simulator in a loop.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace gpubuf::detail {

struct alignas(16) Word16 {
  std::uint64_t halves[2];
};

/// Where rows lie: in slices, which each have the same number of them.
struct Rows {
  std::byte* data;
  std::size_t pitch;
  std::size_t slice_pitch;

  [[nodiscard]] __host__ __device__ std::byte* at(std::size_t row, std::size_t height) const {
    const std::size_t slice = row < height ? 0 : row / height;
    return data + slice * slice_pitch + (row - slice * height) * pitch;
  }
};

/// The first `bytes` bytes of each of `count` elements. They lie `stride` apart in rows of `width`.
struct FillJob {
  static constexpr std::size_t max_bytes = 1024;  // it travels as a kernel argument

  Rows rows;
  std::size_t width;
  std::size_t height;
  std::size_t stride;
  std::size_t count;
  std::size_t bytes;
  alignas(16) std::byte pattern[max_bytes];
};

/// One block's share of a batch. Both addresses must be reachable from the device.
struct CopyPiece {
  static constexpr std::size_t max_bytes = 16 * 1024;

  const std::byte* from;
  std::byte* to;
  std::size_t bytes;
};

/// `bytes` bytes of rows, from the one that is `offset` bytes in if gaps are left out. On a side
/// with a pitch of 0 they lie end to end, from its `data`.
struct RowsJob {
  Rows from;
  Rows to;
  std::size_t width;  // in bytes
  std::size_t height;
  std::size_t offset;
  std::size_t bytes;
};

// These need a CallScope.

/// Loads every kernel into the current context.
cudaError_t load_kernels();
cudaError_t launch_fill(const FillJob& job, cudaStream_t stream);
/// `pieces` is in pinned memory, and is read when the kernel runs.
cudaError_t launch_copy(const CopyPiece* pieces, std::size_t count, cudaStream_t stream);
cudaError_t launch_rows(const RowsJob& job, cudaStream_t stream);

template <class Word>
__host__ __device__ void move_word(std::byte* to, const std::byte* from) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from);
#else
  __builtin_memcpy(to, from, sizeof(Word));
#endif
}

/// A word suits the rows if its size divides this.
__host__ __device__ inline std::size_t bits_of(const Rows& rows) {
  return reinterpret_cast<std::uintptr_t>(rows.data) | rows.pitch | rows.slice_pitch;
}

template <class Word>
__host__ __device__ void fill_words(const FillJob& job, std::size_t thread, std::size_t threads) {
  const std::size_t words = job.bytes / sizeof(Word);
  for (std::size_t i = thread; i < job.count * words; i += threads) {
    const std::size_t element = words == 1 ? i : i / words;
    const std::size_t at = (i - element * words) * sizeof(Word);
    const std::size_t row = element < job.width ? 0 : element / job.width;
    move_word<Word>(job.rows.at(row, job.height) + (element - row * job.width) * job.stride + at,
                    job.pattern + at);
  }
}

__host__ __device__ inline void fill_body(const FillJob& job, std::size_t thread,
                                          std::size_t threads) {
  const std::size_t bits = bits_of(job.rows) | job.stride | job.bytes;
  if (bits % 16 == 0) return fill_words<Word16>(job, thread, threads);
  if (bits % 8 == 0) return fill_words<std::uint64_t>(job, thread, threads);
  if (bits % 4 == 0) return fill_words<std::uint32_t>(job, thread, threads);
  fill_words<std::uint8_t>(job, thread, threads);
}

template <class Word>
__host__ __device__ void copy_words(const CopyPiece& piece, std::size_t thread,
                                    std::size_t threads) {
  constexpr std::size_t size = sizeof(Word);
  const std::size_t to_boundary = (size - reinterpret_cast<std::uintptr_t>(piece.to) % size) % size;
  const std::size_t head = to_boundary < piece.bytes ? to_boundary : piece.bytes;
  const std::size_t tail = piece.bytes - (piece.bytes - head) % size;
  for (std::size_t i = thread; i < head; i += threads) piece.to[i] = piece.from[i];
  for (std::size_t i = head + thread * size; i < tail; i += threads * size) {
    move_word<Word>(piece.to + i, piece.from + i);
  }
  for (std::size_t i = tail + thread; i < piece.bytes; i += threads) piece.to[i] = piece.from[i];
}

__host__ __device__ inline void copy_body(const CopyPiece& piece, std::size_t thread,
                                          std::size_t threads) {
  const std::uintptr_t skew =
      reinterpret_cast<std::uintptr_t>(piece.from) ^ reinterpret_cast<std::uintptr_t>(piece.to);
  if (skew % 16 == 0) return copy_words<Word16>(piece, thread, threads);
  if (skew % 4 == 0) return copy_words<std::uint32_t>(piece, thread, threads);
  copy_words<std::uint8_t>(piece, thread, threads);
}

template <class Word>
struct alignas(Word16) WordGroup {
  Word words[sizeof(Word16) / sizeof(Word)];
};

// Where the bytes lie end to end, as in a ring, the link is crossed in whole words of 16 bytes,
// however narrow the rows are.
template <bool Writes, class Word>
__host__ __device__ void move_group(const RowsJob& job, const Rows& side, std::size_t at,
                                    WordGroup<Word>& group) {
  using Group = WordGroup<Word>;
  const bool is_packed = side.pitch == 0;
  std::byte* place = side.data + at;
  if (is_packed && at + sizeof(Group) <= job.bytes && bits_of(side) % sizeof(Group) == 0) {
    auto* const held = reinterpret_cast<std::byte*>(&group);
    return Writes ? move_word<Group>(place, held) : move_word<Group>(held, place);
  }
  std::size_t row = (job.offset + at) / job.width;
  std::size_t column = job.offset + at - row * job.width;
  if (!is_packed) place = side.at(row, job.height) + column;
  for (std::size_t i = 0; i < sizeof(Group) / sizeof(Word); ++i) {
    if (at + i * sizeof(Word) >= job.bytes) continue;
    if (!is_packed && column == job.width) {
      place = side.at(++row, job.height);
      column = 0;
    }
    auto* const held = reinterpret_cast<std::byte*>(&group.words[i]);
    Writes ? move_word<Word>(place, held) : move_word<Word>(held, place);
    place += sizeof(Word);
    column += sizeof(Word);
  }
}

template <class Word>
__host__ __device__ void rows_words(const RowsJob& job, std::size_t thread, std::size_t threads) {
  for (std::size_t at = thread * sizeof(Word16); at < job.bytes; at += threads * sizeof(Word16)) {
    WordGroup<Word> group{};
    move_group<false>(job, job.from, at, group);
    move_group<true>(job, job.to, at, group);
  }
}

__host__ __device__ inline void rows_body(const RowsJob& job, std::size_t thread,
                                          std::size_t threads) {
  const std::size_t bits = bits_of(job.from) | bits_of(job.to) | job.width | job.offset | job.bytes;
  if (bits % 16 == 0) return rows_words<Word16>(job, thread, threads);
  if (bits % 4 == 0) return rows_words<std::uint32_t>(job, thread, threads);
  rows_words<std::uint8_t>(job, thread, threads);
}

}  // namespace gpubuf::detail
