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

/// The first `bytes` bytes of each of `count` elements, `stride` apart.
struct FillJob {
  static constexpr std::size_t max_bytes = 1024;  // it travels as a kernel argument

  std::byte* data;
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

/// Bytes that lie end to end in pinned memory, and in rows on the device.
struct RowsJob {
  std::byte* packed;  // aligned to a Word16, and padded to a whole one
  std::size_t bytes;
  std::byte* row;      // the start of the row that has the first byte
  std::size_t column;  // that byte's place in it
  std::size_t width;
  std::size_t pitch;
  bool fills_rows;
};

// These need a CallScope.

/// Loads every kernel into the current context.
cudaError_t load_kernels();
cudaError_t launch_fill(const FillJob& job, cudaStream_t stream);
/// `pieces` is in pinned memory, and is read when the kernel runs.
cudaError_t launch_copy(const CopyPiece* pieces, std::size_t count, cudaStream_t stream);
cudaError_t launch_rows(const RowsJob& job, cudaStream_t stream);

template <std::copyable Word>
__host__ __device__ void move_word(std::byte* to, const std::byte* from) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from);
#else
  __builtin_memcpy(to, from, sizeof(Word));
#endif
}

template <std::copyable Word>
__host__ __device__ void fill_words(const FillJob& job, std::size_t thread, std::size_t threads) {
  const std::size_t words = job.bytes / sizeof(Word);
  for (std::size_t i = thread; i < job.count * words; i += threads) {
    const std::size_t element = words == 1 ? i : i / words;
    const std::size_t at = (i - element * words) * sizeof(Word);
    move_word<Word>(job.data + element * job.stride + at, job.pattern + at);
  }
}

__host__ __device__ inline void fill_body(const FillJob& job, std::size_t thread,
                                          std::size_t threads) {
  const std::size_t bits = reinterpret_cast<std::uintptr_t>(job.data) | job.stride | job.bytes;
  if (bits % 16 == 0) return fill_words<Word16>(job, thread, threads);
  if (bits % 8 == 0) return fill_words<std::uint64_t>(job, thread, threads);
  if (bits % 4 == 0) return fill_words<std::uint32_t>(job, thread, threads);
  fill_words<std::uint8_t>(job, thread, threads);
}

template <std::copyable Word>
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

// However narrow the rows are, the link is crossed in whole words of 16 bytes.
template <std::copyable Word>
__host__ __device__ void rows_words(const RowsJob& job, std::size_t thread, std::size_t threads) {
  constexpr std::size_t count = sizeof(Word16) / sizeof(Word);
  struct alignas(Word16) Group {
    Word words[count];
  };
  for (std::size_t at = thread * sizeof(Group); at < job.bytes; at += threads * sizeof(Group)) {
    Group group{};
    if (job.fills_rows) move_word<Group>(reinterpret_cast<std::byte*>(&group), job.packed + at);
    std::size_t row = (job.column + at) / job.width;
    std::size_t column = job.column + at - row * job.width;
    for (std::size_t i = 0; i < count; ++i) {
      if (at + i * sizeof(Word) >= job.bytes) continue;
      auto* const held = reinterpret_cast<std::byte*>(&group.words[i]);
      std::byte* const place = job.row + row * job.pitch + column;
      job.fills_rows ? move_word<Word>(place, held) : move_word<Word>(held, place);
      column += sizeof(Word);
      row += column == job.width ? 1 : 0;
      column = column == job.width ? 0 : column;
    }
    if (!job.fills_rows) move_word<Group>(job.packed + at, reinterpret_cast<std::byte*>(&group));
  }
}

__host__ __device__ inline void rows_body(const RowsJob& job, std::size_t thread,
                                          std::size_t threads) {
  const std::size_t bits =
      reinterpret_cast<std::uintptr_t>(job.row) | job.column | job.width | job.pitch | job.bytes;
  if (bits % 16 == 0) return rows_words<Word16>(job, thread, threads);
  if (bits % 4 == 0) return rows_words<std::uint32_t>(job, thread, threads);
  rows_words<std::uint8_t>(job, thread, threads);
}

}  // namespace gpubuf::detail
