// The sizes and counts that shape a device pool. The figures are from the traces in bench/traces.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"

namespace gpubuf::detail::tuning {

// Smaller blocks are kept in arenas, apart from larger ones, whose holes they would keep from
// merging: among 1,000 churning blocks that reserves 4% less.
inline constexpr std::size_t smallest_large_block = 1 * mib;

// An arena's share of the range doubles from the first to the second, so that a thousand streams
// with one small block each share a few pages.
inline constexpr std::size_t smallest_share = 8 * kib;
inline constexpr std::size_t largest_share = 2 * mib;

// A larger arena gives all back once it has no block, since its shares split the range's holes.
inline constexpr std::size_t largest_empty_arena = 256 * kib;

// A block of this part of the pool takes the place of idle pages, if the pool would otherwise pass
// its peak of live bytes by the second part. Each trade allows a little more, so that they end.
inline constexpr std::size_t pool_per_traded_byte = 16;
inline constexpr std::size_t live_per_spare_byte = 5;
inline constexpr std::size_t traded_per_spare_byte = 64;

// The free space that no other stream can get at: this part of the pool, and at least so much, is
// divided among the streams. It bounds both the holes with no mark and an arena's surplus.
inline constexpr std::size_t pool_per_private_byte = 16;
inline constexpr std::size_t least_private_bytes = 4 * mib;

// A mark takes 1 us, a third of a launch. After this many that no other stream has looked at, a
// stream keeps several times as much to itself, and leaves none for one temporary that it reuses.
inline constexpr std::size_t most_unheeded_marks = 256;
inline constexpr std::size_t shares_when_alone = 3;

// A pool that is filling maps ahead, by this part of what it has gained since the last free, as a
// page of any size takes 40 us.
inline constexpr std::size_t pool_per_byte_ahead = 8;
inline constexpr std::size_t most_bytes_ahead = 64 * mib;

// These keep the cost of a miss level, however many streams and holes there are.
inline constexpr std::size_t streams_per_miss = 16;
inline constexpr std::size_t holes_per_miss = 64;

// Upload, kernel and download each work on one round's blocks. With a fourth set aside, the host
// only gets further ahead of the GPU. Less than a page is not worth making a stream wait for.
inline constexpr std::size_t rounds_in_flight = 3;
inline constexpr std::size_t least_aside_to_wait = 2 * mib;
// Bounds the events that one stream's dropped blocks keep.
inline constexpr std::size_t most_aside = 256;

}  // namespace gpubuf::detail::tuning
