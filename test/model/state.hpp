// What a random program owns, each part beside the CPU's model of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <gpubuf/transfer.hpp>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "support/policies.hpp"

namespace gpubuf::test::model {

using Word = std::uint32_t;
using Words = std::vector<Word>;

/// In the model, a word that nothing has written. No program writes this value.
inline constexpr Word unknown = 0;

// Catch2's assertions are for one thread only.
inline void expect(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

inline void expect_words(std::span<const Word> actual, const Words& expected) {
  expect(actual.size() == expected.size(), "a size differs from the model's");
  if (std::equal(expected.begin(), expected.end(), actual.data())) return;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (expected[i] == unknown || actual[i] == expected[i]) continue;
    throw std::logic_error("word " + std::to_string(i) + " is " + std::to_string(actual[i]) +
                           " and should be " + std::to_string(expected[i]));
  }
}

/// Destroys a raw stream at the first moment that the promise allows.
using RawHandle = std::shared_ptr<CUstream_st>;

struct Lane {
  RawHandle raw;
  Stream stream;
  int device = 0;
  bool can_capture = false;
};

/// One allocation's expected contents, and the events that order its reads against its writes. The
/// program adds no other order, so that readiness and reuse are left to the library.
struct Memory {
  Words words;
  Event written;
  std::vector<Event> reads;
  bool in_graph = false;

  void before_read(const Stream& stream) const { stream.wait(written); }
  void after_read(const Stream& stream) { reads.push_back(stream.record()); }
  void before_write(const Stream& stream) const {
    before_read(stream);
    for (const Event& read : reads) stream.wait(read);
  }
  void after_write(const Stream& stream) {
    written = stream.record();
    reads.clear();
  }
};

/// Some words of an allocation.
struct Range {
  DeviceView<Word> view;
  std::shared_ptr<Memory> memory;
  std::size_t offset = 0;

  [[nodiscard]] Range part(std::size_t from, std::size_t count) const {
    return {view.subview(from, count), memory, offset + from};
  }
  [[nodiscard]] Word* begin() const { return memory->words.data() + offset; }
  [[nodiscard]] Word* end() const { return begin() + view.size(); }
};

using AnyBuffer =
    std::variant<DeviceBuffer<Word>, DeviceBuffer<Word, Owning, MallocAsync>,
                 DeviceBuffer<Word, Owning, Malloc>, DeviceBuffer<Word, Owning, CountingPolicy>,
                 DeviceBuffer<Word, Owning, Growable>, DeviceBuffer<Word, Owning, Managed>,
                 DeviceBuffer<Word, Owning, Shareable>, SharedBuffer<Word>>;

struct Entry {
  std::shared_ptr<std::vector<RawHandle>> raw_streams;  // first, so that they outlive the buffer
  AnyBuffer buffer;
  Range range;  // its view is taken once, and so has to survive moves and share()
};

struct Download {
  PinnedBuffer<Word> actual;
  Words expected;
  Event done;
};

/// A download into pageable memory that does not block.
struct StartedDownload {
  Words actual;
  Words expected;
  Transfer transfer;  // last, so that it ends first
};

/// Copies `source` to `destination`, through a temporary.
struct Replay {
  std::shared_ptr<CUgraphExec_st> executable;
  Range source;
  Range destination;
  gpubuf::Graph graph{};           // if the library captured it, in place of `executable`
  std::shared_ptr<Memory> kept{};  // of a buffer that was made in the capture
};

}  // namespace gpubuf::test::model
