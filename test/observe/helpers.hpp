// What the tests of the debugging aids and of snapshots share.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/snapshot.hpp>
#include <iterator>
#include <string>
#include <tuple>
#include <vector>

#include "support/runtime.hpp"

namespace gpubuf::test {

class Debugging {
public:
  explicit Debugging(const DebugOptions& options) : previous_(set_debug(options)) {}
  ~Debugging() { set_debug(previous_); }

private:
  DebugOptions previous_;
};

/// A path of this process's own, which is removed with all below it.
struct ScratchPath {
  explicit ScratchPath(const std::string& extension)
      : path(std::filesystem::temp_directory_path() /
             ("gpubuf-" + std::to_string(getpid()) + extension)) {}
  ~ScratchPath() { std::filesystem::remove_all(path); }

  [[nodiscard]] std::string text() const {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  std::string path;
};

/// A pool with a limit, and one way to allocate from either kind.
/// The backing is named, since the gaps between blocks under compute-sanitizer would spoil the
/// sums.
struct OnDevice {
  using Buffer = DeviceBuffer<char>;
  explicit OnDevice(std::size_t max_bytes)
      : pool({.max_bytes = max_bytes, .backing = Backing::virtual_memory}) {}
  [[nodiscard]] Buffer make(std::size_t bytes) const { return make(bytes, stream); }
  [[nodiscard]] Buffer make(std::size_t bytes, const Stream& on) const {
    return Buffer(bytes, on, pool);
  }

  Stream stream = Stream::create();
  DevicePool pool;
};

struct OnHost {
  using Buffer = PinnedBuffer<char>;
  explicit OnHost(std::size_t max_bytes)
      : pool({.max_bytes = max_bytes, .all_uses_announced = true}) {}
  [[nodiscard]] Buffer make(std::size_t bytes, const Stream& = {}) const {
    return Buffer::uninitialized(bytes, pool);
  }

  Stream stream = Stream::create();
  PinnedPool pool;
};

template <class T>
concept PoolKind = std::same_as<T, OnDevice> || std::same_as<T, OnHost>;

using PoolKinds = std::tuple<OnDevice, OnHost>;

/// Fills 30 MiB with temporaries and, among them, 30 blocks of "tokens", which it returns.
template <PoolKind Kind>
std::vector<typename Kind::Buffer> fragment(const Kind& kind) {
  std::vector<typename Kind::Buffer> kept;
  std::vector<typename Kind::Buffer> temporaries;
  for (int i = 0; i < 30; ++i) {
    for (int j = 0; j < 15; ++j) temporaries.push_back(kind.make(64 * kib));
    const Label label("tokens");
    kept.push_back(kind.make(64 * kib));
  }
  temporaries.clear();
  kind.stream.synchronize();
  return kept;
}

/// Makes 8 MiB of "weights", and serves 160 requests that each lose a block of 128 KiB.
template <PoolKind Kind>
std::vector<typename Kind::Buffer> leak(const Kind& kind) {
  std::vector<typename Kind::Buffer> kept;
  {
    const Label label("weights");
    kept.push_back(kind.make(8 * mib));
  }
  for (int i = 0; i < 160; ++i) {
    const Label request("request " + std::to_string(i));
    kind.make(64 * kib).reset();
    const Label label("logits");
    kept.push_back(kind.make(128 * kib));
  }
  return kept;
}

}  // namespace gpubuf::test
