// The sizes that shape a staged copy, as measured on an H100 with a 16-core Xeon host.
#pragma once

#include <chrono>
#include <cstddef>

#include "base/bytes.hpp"

namespace gpubuf::detail::tuning {

// Below these, waking the workers costs what they gain.
inline constexpr std::size_t smallest_upload = 512 * kib;
inline constexpr std::size_t smallest_download = 1024 * kib;
// CUDA's own copy is already what one core can do.
inline constexpr std::size_t fewest_helpers = 1;
// One thread copies this much in a few time slices. On busy CPUs, a shorter copy would lose more by
// waiting for a worker than the workers gain.
inline constexpr std::size_t smallest_on_busy_cpus = 32 * mib;

// The upload ring stays in the shared cache. The download ring is larger than the own caches of a
// long download's helpers together, so that a line has left them before the device writes it again.
inline constexpr std::size_t upload_ring = 12 * mib;
inline constexpr std::size_t download_ring = 32 * mib;
inline constexpr std::size_t most_copy_helpers = 14;
// With the caller, these keep up with the link. More only spend CPU time.
inline constexpr std::size_t long_download_helpers = 5;

// Demoting pays only with this many workers, and in an upload only once the ring is in the cache.
inline constexpr std::size_t demoting_upload_helpers = 11;
inline constexpr std::size_t demoting_download_helpers = 6;
inline constexpr std::size_t demoting_upload_from = 32 * mib;
inline constexpr std::size_t streamed_download_from = 256 * kib;

inline constexpr std::size_t largest_piece = 128 * kib;
inline constexpr std::size_t bytes_per_helper = 128 * kib;
// What is queued at a time.
inline constexpr std::size_t shortest_run = 256 * kib;
inline constexpr std::size_t longest_run = 4 * mib;
// With this many helpers, the caller stops moving bytes and only watches the link.
inline constexpr std::size_t enough_helpers = 6;
// Several times what it takes to wake one.
inline constexpr std::chrono::microseconds time_to_come_back{300};

// Files, on an H200.
struct FileShape {
  std::size_t ring;
  std::size_t fewest_slots;
  std::size_t largest_piece;
  std::size_t helpers;
};
// Twice this ring read as fast on one host, and a fifth slower on another.
inline constexpr FileShape cached_read{32 * mib, 32, 1 * mib, 16};
// A disk is 5% faster in requests of 4 MiB than of 2.
inline constexpr FileShape direct_read{64 * mib, 16, 4 * mib, 16};
inline constexpr FileShape direct_write{64 * mib, 16, 4 * mib, 16};
// Writes into the page cache take the file's lock, so a second thread gains nothing. A ring of 16
// MiB was a fifth slower than this one, which stays in the cache.
inline constexpr FileShape cached_write{2 * mib, 4, 4 * mib, 0};
inline constexpr std::size_t smallest_file_piece = 128 * kib;
// Reading this much that nobody wants costs about as much as another system call.
inline constexpr std::size_t widest_read_gap = 4 * kib;

// Queued copies, on an H200. A ring of four runs of 8 MiB carried 1 GiB at 50 GB/s.
inline constexpr std::size_t queued_ring = 32 * mib;
// Leaves the other workers to a download that runs beside it.
inline constexpr std::size_t queued_upload_helpers = 10;
// Far longer than a worker takes to wake: by then they are all on other jobs.
inline constexpr std::chrono::milliseconds longest_unhelped{2};
// A run is three operations. A stream took 768 without blocking its caller, but not 3,072.
inline constexpr std::size_t most_runs = 256;
// For a copy that would have more runs than that, and for reading a long file.
inline constexpr std::size_t long_queued_ring = 64 * mib;
inline constexpr std::size_t long_queued_read = 256 * mib;
// For a copy that fits its ring: the first run and the last overlap with nothing, but each takes
// room in the stream's queue, and three calls that cost as much as 200 KiB on the link.
inline constexpr std::size_t runs_of_short_copy = 4;
inline constexpr std::size_t shortest_queued_run = 1 * mib;

// to_host makes the pages of a result this large first, each on one thread.
inline constexpr std::size_t touched_from = 4 * mib;

}  // namespace gpubuf::detail::tuning
