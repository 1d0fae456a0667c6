#include "support/area.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace bench {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

/// No byte is zero, so a wiped one never passes.
std::uint64_t pattern_word(std::size_t offset) {
  return (offset / word_bytes + 1) * 0x9e3779b97f4a7c15 | 0x0101010101010101;
}

bool holds_pattern(const std::byte* data, std::size_t offset, std::size_t size) {
  std::uint64_t difference = 0;
  std::size_t at = 0;
  for (; at + word_bytes <= size; at += word_bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, data + at, word_bytes);
    difference |= word ^ pattern_word(offset + at);
  }
  const std::uint64_t last = pattern_word(offset + at);
  return difference == 0 && std::memcmp(data + at, &last, size - at) == 0;
}

/// Calls `part(begin, end)` on shares of [0, size) that begin at whole words.
void split_bytes(Crew& crew, std::size_t size,
                 const std::function<void(std::size_t, std::size_t)>& part) {
  if (size <= mib) return part(0, size);
  crew.split((size + word_bytes - 1) / word_bytes, [&](std::size_t begin, std::size_t end) {
    part(begin * word_bytes, std::min(end * word_bytes, size));
  });
}

}  // namespace

const char* name_of(Direction direction) {
  return direction == Direction::up ? "up" : direction == Direction::down ? "down" : "across";
}

const char* name_of(Cache cache) { return cache == Cache::cold ? "cold" : "hot"; }

std::size_t Walk::next(std::size_t bytes, std::size_t limit, Cache cache) {
  if (cache == Cache::hot) return 0;
  if (offset_ + bytes > limit) offset_ = 0;
  return std::exchange(offset_, offset_ + std::max(bytes, 16 * kib));
}

Area::Area()
    : pageable(new std::byte[bytes]),
      driver_pinned(malloc_pinned(bytes)),
      our_pinned(gpubuf::PinnedBuffer<std::byte>::uninitialized(bytes, pinned_pool)),
      reference(malloc_device(bytes)),
      driver_device(malloc_device(bytes)) {
  for (std::byte* host : {pageable.get(), driver_pinned.get(), our_pinned.data()}) {
    fill(host, 0, bytes);
  }
  copy_and_wait(reference.get(), driver_pinned.get(), bytes, cudaMemcpyHostToDevice);
  copy_and_wait(driver_device.get(), reference.get(), bytes, cudaMemcpyDeviceToDevice);
  our_device = clone(0, bytes, stream);
}

// The pools would otherwise be torn down in the background, while a later row is being timed.
Area::~Area() {
  our_device.reset();
  our_pinned.reset();
  cudaDeviceSynchronize();
  try {
    device_pool.trim();
    pinned_pool.trim();
  } catch (const std::exception&) {  // the device has failed, which the next row reports
  }
}

gpubuf::DeviceBuffer<std::byte> Area::clone(std::size_t offset, std::size_t size,
                                            const gpubuf::Stream& home) const {
  gpubuf::DeviceBuffer<std::byte> buffer(size, home, device_pool);
  home.synchronize();
  copy_and_wait(buffer.data(), reference.get() + offset, size, cudaMemcpyDeviceToDevice);
  return buffer;
}

void Area::verify(const std::vector<Destination>& destinations, const std::function<void()>& copy) {
  for (const Destination& to : destinations) {
    if (to.on_device) {
      check(cudaMemset(to.data, 0, to.extent()), "cudaMemset");
      synchronize(nullptr);
    } else {
      split_bytes(crew, to.extent(), [&](std::size_t begin, std::size_t end) {
        std::memset(to.data + begin, 0, end - begin);
      });
    }
  }
  try {
    copy();
    for (Destination to : destinations) {
      if (to.on_device) {
        std::byte* const scratch = driver_pinned.get() + to.offset;
        copy_and_wait(scratch, to.data, to.extent(), cudaMemcpyDeviceToHost);
        to.data = scratch;
      }
      expect_pattern(to);
    }
  } catch (...) {
    for (const Destination& to : destinations) restore(to);
    throw;
  }
  for (const Destination& to : destinations) {
    if (to.count > 1) restore(to);  // the gaps
  }
}

void Area::expect_pattern(const Destination& pieces) {
  const auto expect = [&](std::size_t begin, std::size_t end) {
    if (!holds_pattern(pieces.data + begin, pieces.offset + begin, end - begin)) {
      throw std::runtime_error("the copy gave wrong bytes");
    }
  };
  if (pieces.count == 1) return split_bytes(crew, pieces.bytes, expect);
  crew.split(pieces.count, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      expect(i * pieces.stride, i * pieces.stride + pieces.bytes);
    }
  });
}

void Area::fill(std::byte* data, std::size_t offset, std::size_t size) {
  split_bytes(crew, size, [=](std::size_t begin, std::size_t end) {
    for (std::size_t at = begin; at < end; at += word_bytes) {
      const std::uint64_t word = pattern_word(offset + at);
      std::memcpy(data + at, &word, word_bytes);
    }
  });
}

void Area::restore(const Destination& to) {
  if (!to.on_device) return fill(to.data, to.offset, to.extent());
  const std::byte* const from = reference.get() + to.offset;
  copy_and_wait(to.data, from, to.extent(), cudaMemcpyDeviceToDevice);
  copy_and_wait(driver_pinned.get() + to.offset, from, to.extent(), cudaMemcpyDeviceToHost);
}

void touch(std::span<const std::byte> range) {
  const volatile std::byte* const data = range.data();
  for (std::size_t at = 0; at < range.size(); at += 64) static_cast<void>(std::byte{data[at]});
}

}  // namespace bench
