#include "transfer/move_bytes.hpp"

#include <cstdint>
#include <cstring>

#include "runtime/host_memory.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace gpubuf::detail {
namespace {

#if defined(__x86_64__)

constexpr std::size_t line = 64;
constexpr std::size_t fewest_streamed_bytes = 2 * kib;  // or the fence costs more than it saves

[[gnu::target("avx2"), gnu::always_inline]] inline void stream_line(std::byte* to,
                                                                    const std::byte* from) {
  const auto* const source = reinterpret_cast<const __m256i*>(from);
  const __m256i low = _mm256_loadu_si256(source);
  const __m256i high = _mm256_loadu_si256(source + 1);
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), low);
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + 1, high);
}

// The CPU's prefetcher stops at each page's end, so several pages are walked side by side.
[[gnu::target("avx2")]] void stream_lines(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t group = 4 * small_page_bytes;
  constexpr std::size_t lookahead = 4 * line;
  std::size_t done = 0;
  for (; done + group <= bytes; done += group) {
    for (std::size_t column = done; column < done + small_page_bytes; column += line) {
      for (std::size_t at = column; at < done + group; at += small_page_bytes) {
        __builtin_prefetch(from + at + lookahead);
        stream_line(to + at, from + at);
      }
    }
  }
  for (; done < bytes; done += line) stream_line(to + done, from + done);
  _mm_sfence();
}

#endif

}  // namespace

void move_bytes(std::byte* to, const std::byte* from, std::size_t bytes,
                [[maybe_unused]] Stores stores) noexcept {
#if defined(__x86_64__)
  if (stores == Stores::streaming && bytes >= fewest_streamed_bytes &&
      __builtin_cpu_supports("avx2")) {
    const std::size_t head = (line - reinterpret_cast<std::uintptr_t>(to) % line) % line;
    const std::size_t tail = bytes - (bytes - head) % line;
    std::memcpy(to, from, head);
    stream_lines(to + head, from + head, tail - head);
    std::memcpy(to + tail, from + tail, bytes - tail);
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace gpubuf::detail
