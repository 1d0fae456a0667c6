// The host bytes that stand in for an allocation.
#pragma once

#include <cstddef>
#include <vector>

#include "sim/memory/race_history.hpp"

namespace gpubuf::sim::detail {

inline constexpr int uninitialized_byte = 0xcd;
inline constexpr int freed_byte = 0xdd;

// Costs nothing until it is touched, and then only the part that is touched.
class Storage {
public:
  explicit Storage(std::size_t size) : size_(size) {}
  // The first `size` bytes of a file that share() made, in any process.
  Storage(std::size_t size, int file);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // Bytes that were never written read as uninitialized_byte.
  std::byte* touch(std::size_t offset, std::size_t bytes);

  // Zeroes a range. Whole pages of it that were never touched still cost nothing.
  void clear(std::size_t offset, std::size_t bytes);

  // For a caller that does not say what it will touch. Bytes not touched yet may read as zero.
  std::byte* expose();

  // Moves the bytes into a file in memory, which it owns. Those not touched yet read as zero.
  int share();

  RaceHistory history;

private:
  void allocate();

  std::size_t size_;
  std::byte* data_ = nullptr;
  std::vector<bool> touched_;
  bool exposed_ = false;
  int file_ = -1;
};

}  // namespace gpubuf::sim::detail
