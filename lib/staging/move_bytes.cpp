#include "staging/move_bytes.hpp"

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#include "base/bytes.hpp"
#endif

namespace gpubuf::detail {

#if defined(__x86_64__)

namespace {

constexpr std::size_t line = 64;
constexpr std::size_t fewest_bytes_by_line = 2 * kib;  // or the fence costs more than it saves

template <Caching How>
[[gnu::target("avx2,prfchw"), gnu::always_inline]] inline void move_line(std::byte* to,
                                                                         const std::byte* from) {
  const auto* const source = reinterpret_cast<const __m256i*>(from);
  auto* const destination = reinterpret_cast<__m256i*>(to);
  __builtin_prefetch(from + 4 * line);
  const __m256i low = _mm256_loadu_si256(source);
  const __m256i high = _mm256_loadu_si256(source + 1);
  if constexpr (How == Caching::demote_destination) {
    __builtin_prefetch(to + 8 * line, 1);
    _mm256_store_si256(destination, low);
    _mm256_store_si256(destination + 1, high);
  } else {
    _mm256_stream_si256(destination, low);
    _mm256_stream_si256(destination + 1, high);
  }
}

template <Caching How>
[[gnu::target("cldemote"), gnu::always_inline]] inline void demote_line(std::byte* to,
                                                                        const std::byte* from) {
  if constexpr (How == Caching::demote_destination) _cldemote(to);
  if constexpr (How == Caching::stream_demote_source) _cldemote(const_cast<std::byte*>(from));
}

// The CPU's prefetcher stops at each page's end, so a group of pages is walked side by side. Lines
// are demoted one group later, when the CPU is done with them.
template <Caching How>
[[gnu::target("avx2,prfchw,cldemote")]] void move_lines(std::byte* to, const std::byte* from,
                                                        std::size_t bytes) {
  constexpr std::size_t group = 4 * small_page_bytes;
  std::size_t done = 0;
  for (; done + group <= bytes; done += group) {
    for (std::size_t column = done; column < done + small_page_bytes; column += line) {
      for (std::size_t at = column; at < done + group; at += small_page_bytes) {
        move_line<How>(to + at, from + at);
        if (done != 0) demote_line<How>(to + at - group, from + at - group);
      }
    }
  }
  for (std::size_t at = done; at < bytes; at += line) move_line<How>(to + at, from + at);
  for (std::size_t at = done != 0 ? done - group : 0; at < bytes; at += line) {
    demote_line<How>(to + at, from + at);
  }
  _mm_sfence();
}

}  // namespace

bool can_demote() noexcept {
  static const bool found = [] {
    unsigned features = 0;
    unsigned other = 0;
    return __get_cpuid_count(7, 0, &other, &other, &features, &other) != 0 &&
           (features & bit_CLDEMOTE) != 0;
  }();
  return found;
}

void move_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Caching caching) noexcept {
  if (caching == Caching::plain || bytes < fewest_bytes_by_line ||
      !__builtin_cpu_supports("avx2")) {
    std::memcpy(to, from, bytes);
    return;
  }
  const auto move = caching == Caching::stream ? move_lines<Caching::stream>
                    : caching == Caching::stream_demote_source
                        ? move_lines<Caching::stream_demote_source>
                        : move_lines<Caching::demote_destination>;
  const std::size_t head = (line - reinterpret_cast<std::uintptr_t>(to) % line) % line;
  const std::size_t tail = bytes - (bytes - head) % line;
  std::memcpy(to, from, head);
  move(to + head, from + head, tail - head);
  std::memcpy(to + tail, from + tail, bytes - tail);
}

#else

bool can_demote() noexcept { return false; }

void move_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Caching) noexcept {
  std::memcpy(to, from, bytes);
}

#endif

}  // namespace gpubuf::detail
