// The parts behind snapshots, with no pool.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/label.hpp>
#include <optional>
#include <random>

#include "base/text.hpp"
#include "lifetime/record.hpp"
#include "observe/findings.hpp"
#include "observe/invariants.hpp"
#include "observe/out_of_memory.hpp"
#include "observe/snapshot_builder.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

using namespace detail;
using namespace std::string_literals;
using State = Snapshot::State;

/// Returns the highest id that they had.
LabelId make_labels(int count) {
  static int serial = 0;
  LabelId highest = 0;
  for (int i = 0; i < count; ++i) {
    const Label label("request " + std::to_string(++serial));
    highest = std::max(highest, current_label());
  }
  return highest;
}

std::string path_of(const LabelReader& reader, LabelId label) {
  const LabelPath path = reader.path(label);
  return path ? *path : "";
}

TEST_CASE("paths stay while a block or a reader needs them, and do not pile up") {
  heap::Block* node = nullptr;
  pool_blocks().take(std::span(&node, 1));
  LabelId& field = static_cast<PoolBlock*>(node)->label;
  {
    const Label label("weights");
    set_label(field);
  }
  const LabelId weights = field;
  CHECK(make_labels(60'000) < 30'000);
  {
    const LabelReader reader;
    CHECK(path_of(reader, weights) == "weights");
    set_label(field, 0);
    make_labels(10'000);
    CHECK(path_of(reader, weights) == "weights");
  }
  make_labels(10'000);
  CHECK(path_of(LabelReader(), weights) != "weights");
  pool_blocks().give(std::span(&node, 1));
}

TEST_CASE("readers that always overlap do not make paths pile up") {
  std::unique_ptr<LabelReader> reader;
  LabelId highest = 0;
  for (int i = 0; i < 60; ++i) {
    reader = std::make_unique<LabelReader>();
    highest = std::max(highest, make_labels(1000));
  }
  CHECK(highest < 30'000);
}

TEST_CASE("a builder gives each byte the state that a model gives it") {
  constexpr std::size_t page_size = 16;
  constexpr std::size_t size = 8 * page_size;
  constexpr std::size_t missing_page = 3;
  const PoolHistory history(nullptr);
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    SnapshotBuilder builder(0, history);
    std::vector<std::optional<State>> expected(size, State::waiting);  // nothing is a block
    std::vector<std::uintptr_t> of_graphs;
    const auto each_range = [&](std::size_t longest, const auto& visit) {
      for (std::size_t from = 0, to = 0; from < size; from = to) {
        to = std::min(size, from + 1 + random() % longest);
        visit(from, to);
      }
    };
    each_range(40, [&](std::size_t from, std::size_t to) {
      const auto state = static_cast<State>(random() % 3);
      if (random() % 4 == 0) return;
      builder.add_free(from, to - from, state);
      std::ranges::fill(std::span(expected).subspan(from, to - from), state);
    });
    each_range(24, [&](std::size_t from, std::size_t to) {
      const bool is_mapped = to <= missing_page * page_size || from / page_size > missing_page;
      if (!is_mapped || random() % 4 != 0) return;
      builder.add_block({from, to - from, to - from});
      if (expected[from] == State::graph) of_graphs.push_back(from);
      std::ranges::fill(std::span(expected).subspan(from, to - from), std::nullopt);
    });
    for (std::size_t page = size / page_size; page-- != 0;) {
      if (page != missing_page) builder.add_page(page * page_size, page_size);
      const auto bytes = std::span(expected).subspan(page * page_size, page_size);
      const auto keeps = [](std::optional<State> state) { return !state || state == State::graph; };
      if (std::ranges::any_of(bytes, keeps))
        std::ranges::replace_if(bytes, std::not_fn(keeps), State::stranded);
    }

    const Snapshot now = std::move(builder).finish({});
    bool agrees = true;
    for (const Snapshot::FreeRange& range : now.free_ranges) {
      for (const auto state : std::span(expected).subspan(range.address, range.size))
        agrees &= state == range.state;
    }
    for (const Snapshot::Block& block : now.blocks)
      agrees &= block.in_graph == std::ranges::binary_search(of_graphs, block.address);
    CAPTURE(seed);
    REQUIRE(agrees);
    REQUIRE(flaw_of(now) == "");
  }
}

TEST_CASE("the JSON is as documented, and stranded bytes are shared by size") {
  const PoolHistory history(nullptr);
  SnapshotBuilder builder(1, history);
  const Label label("kv");
  builder.add_page(1000, 100);
  builder.add_page(1100, 100);
  builder.add_block({1000, 30, 25, 7, current_label(), false});
  builder.add_block({1030, 10, 10, 0, 0, true});
  builder.add_free(1150, 50, State::idle);
  Snapshot now = std::move(builder).finish({.allocations = 5, .max_bytes = unlimited});
  now.history.push_back({-9, 1000, 25, 7, 1, false});
  std::string json = to_json(now);
  std::erase(json, '\n');
  CHECK(json ==
        R"({"format": "gpubuf-snapshot", "version": 1, "device": 1, "asleep": false,)"
        R"("stats": {"live_bytes": 35, "peak_live_bytes": 35, "reserved_bytes": 200, )"
        R"("peak_reserved_bytes": 200, "live_blocks": 2, "allocations": 5, "frees": 3, )"
        R"("largest_free_block": 0, "max_bytes": null, "graph_bytes": 10},)"
        R"("split": {"live_bytes": 30, "graph_bytes": 10, "waiting_bytes": 50, )"
        R"("idle_bytes": 50, "stranded_bytes": 60},"labels": ["","kv"],)"
        R"("holders": [{"label": 1, "bytes": 25, "blocks": 1, "stranded_bytes": 45},)"
        R"({"label": 0, "bytes": 10, "blocks": 1, "stranded_bytes": 15}],)"
        R"("pages": {"columns": ["address", "size"], "rows": [[1000,100],[1100,100]]},)"
        R"("blocks": {"columns": ["address", "size", "bytes", "stream", "label", "in_graph"], )"
        R"("rows": [[1000,30,25,7,1,false],[1030,10,10,0,0,true]]},)"
        R"("free_ranges": {"columns": ["address", "size", "state"], )"
        R"("rows": [[1040,60,"stranded"],[1100,50,"waiting"],[1150,50,"idle"]]},)"
        R"("history": {"columns": ["time_ns", "address", "bytes", "stream", "label", "is_free"], )"
        R"("rows": [[-9,1000,25,7,1,false]]},"dropped_events": 0, "refused_bytes": 0})");
}

TEST_CASE("any bytes are quoted as valid UTF-8 with no control character or tag") {
  CHECK(in_quotes("é→😀 a/b") == "\"é→😀 a/b\"");
  CHECK(in_quotes("\"\\\n\0\x1b\x7f"s) == R"("\"\\\u000a\u0000\u001b\u007f")");
  CHECK(in_quotes("</script><!--") == R"("\u003c/script>\u003c!--")");
  CHECK(in_quotes("\xc2\x9b\xe2\x80\xa8") == R"("\u009b\u2028")");
  // Alone, cut short, too long, a surrogate, and beyond Unicode.
  for (const std::string bad :
       {"\x80", "\xff", "\xe2\x82", "\xc0\xbc", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    std::string replaced;
    for (std::size_t i = 0; i < bad.size(); ++i) replaced += "\\ufffd";
    CHECK(in_quotes(bad) == '"' + replaced + '"');
    CHECK(in_quotes(bad + '"') == '"' + replaced + "\\\"\"");
  }
}

TEST_CASE("a summary joins labels that differ in an id, if they are many, and sums up the rest") {
  Snapshot now;
  const auto add = [&](const std::string& label, std::size_t bytes) {
    now.holders.push_back({static_cast<std::uint32_t>(now.labels.size()), bytes, 1});
    now.labels.push_back(label);
  };
  add("", 5);
  for (char letter = 'a'; letter < 'k'; ++letter) {
    const std::string number = std::to_string(letter);
    add("job " + number + "f-c" + number + "/layer" + number, 100);
    add({letter}, 1);
  }
  add("gpu 0", 20);
  add("gpu 1", 10);
  CHECK_THAT(summary(now),
             Mentions("\"job *-*/layer*\" (10 labels): 1000 bytes", "\"gpu 0\": 20 bytes",
                      "\"gpu 1\": 10", "(no label): 5 bytes", "6 other labels: 6 bytes"));
}

TEST_CASE("a pool's handler is not asked about another pool's shortage, or under a lock") {
  OutOfMemoryHook outer;
  OutOfMemoryHook inner;
  int calls = 0;
  outer.set([&](std::size_t) { return ++calls == 0; });
  const auto fail = [] { throw OutOfMemory(1, "full"); };
  const auto look = [] { return PoolSurvey{0, [] { return Snapshot(); }}; };
  CHECK_THROWS_AS(outer.retrying([&] { inner.retrying(fail, look); }, look), OutOfMemory);
  Mutex<LockRank::settings> mutex;
  const std::lock_guard lock(mutex);
  CHECK_THROWS_AS(outer.retrying(fail, look), OutOfMemory);
  CHECK(calls == 0);
}

}  // namespace
}  // namespace gpubuf::test
