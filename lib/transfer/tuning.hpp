// The sizes that shape a staged copy. The figures are from a prototype of the ring on an H200.
#pragma once

#include <cstddef>

#include "runtime/host_memory.hpp"

namespace gpubuf::detail::tuning {

// At 1 MiB a ring was over four times CUDA's own speed up, but under twice down.
inline constexpr std::size_t smallest_upload = 512 * kib;
inline constexpr std::size_t smallest_download = 1024 * kib;
// CUDA's own download, at 10 GB/s, is already what one core can copy.
inline constexpr std::size_t fewest_download_helpers = 1;

// Long uploads did best through a ring that stays in the cache (43 GB/s against 31), and short ones
// and all downloads with streaming stores (54 against 37).
inline constexpr std::size_t upload_ring = 16 * mib;
inline constexpr std::size_t download_ring = 32 * mib;
inline constexpr std::size_t cached_upload_from = 32 * mib;
inline constexpr std::size_t streamed_download_from = 256 * kib;

// The prototype's own piece, runs and largest team.
inline constexpr std::size_t largest_piece = 128 * kib;
inline constexpr std::size_t shortest_run = 512 * kib;
inline constexpr std::size_t longest_run = 4 * mib;
inline constexpr std::size_t most_helpers = 12;
inline constexpr std::size_t bytes_per_helper = 128 * kib;
// With this many helpers, the caller stops moving bytes and only watches the link.
inline constexpr std::size_t enough_helpers = 6;

// to_host makes the pages of a result this large first, each on one thread.
inline constexpr std::size_t touched_from = 4 * mib;

}  // namespace gpubuf::detail::tuning
