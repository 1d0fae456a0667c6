// The page, as headless Chromium shows it.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include "lifetime/process.hpp"
#include "observe/helpers.hpp"
#include "support/messages.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test {
namespace {

// What a test's script can do, in the ways that a reader of the page can.
constexpr const char* actions = R"(
  const map = byId("map");
  const mouse = (type, canvas, x, y) => {
    const box = canvas.getBoundingClientRect();
    canvas.dispatchEvent(new MouseEvent(type, {clientX: box.left + x, clientY: box.top + y}));
  };
  const say = (what, value) => said.push(`${what}=${value};`);
  const hover = (canvas, x, y) => (mouse("mousemove", canvas, x, y), byId("tip").innerText);
  const share = (canvas, colour, x = 0, width = canvas.width) => {
    const pixels = canvas.getContext("2d").getImageData(x, 0, width, canvas.height).data;
    const wanted = colour.match(/\w\w/g).map((part) => parseInt(part, 16));
    let hits = 0, all = 0;
    for (let i = 0; i < pixels.length; i += 4) {
      all += pixels[i + 3] > 0;
      hits += wanted.every((part, j) => pixels[i + j] === part);
    }
    return hits / all;
  };
  const firstHolder = colours[0], stranded = colours[freeStates.stranded.ink];
)";

void require_chromium() {
  if (test::has_host_sanitizer()) SKIP("the page is the same in a build without sanitizers");
  if (!lifetime::complaints_of("chromium --version >/dev/null").ends_with("32512")) return;
  SKIP("chromium is not installed");
}

/// The page's text, and then what `script` says. Any error in a script is said too.
std::string seen_on(const Snapshot& now, const std::string& script) {
  const ScratchPath folder(".page");
  std::filesystem::create_directory(folder.path);
  std::string page = to_html(now);
  page.insert(page.find("<style>"),
              "<script>const said = []; onerror = (error) => said.push(`ERROR ${error}`)</script>");
  std::ofstream(folder.path + "/page.html")
      << page << "<script>const text = document.body.innerText;" << actions << script
      << "</script><script>document.documentElement.textContent = `${text}\\n${said.join('')}END`"
      << "</script>";
  // As root, in a container, it does not start with its sandbox.
  const std::string seen = lifetime::complaints_of(
      "chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
      "--host-resolver-rules='MAP * ~NOTFOUND' --window-size=1200,900 --user-data-dir='" +
      folder.path + "' --dump-dom 'file://" + folder.path + "/page.html'");
  const std::size_t start = seen.find("<html");
  REQUIRE_THAT(seen.substr(0, 20'000), Mentions("END</html>"));
  std::string shown = seen.substr(start, seen.find("</html>") - start);
  CHECK_THAT(shown, !Mentions("ERROR") && !Mentions("NaN") && !Mentions("undefined"));
  return shown;
}

TEMPLATE_LIST_TEST_CASE("the page of a fragmented pool shows the holes and who makes them", "",
                        PoolKinds) {
  require_chromium();
  const TestType kind(32 * mib);
  const auto kept = fragment(kind);
  CHECK_THROWS_AS(kind.make(8 * mib), OutOfMemory);
  CHECK_THAT(seen_on(snapshot(kind.pool), R"(
               say("mostly holes", share(map, stranded) > 0.8);
               say("blocks show", share(map, firstHolder) > 0);
               say("hole", hover(map, 20, 5));)"),
             Mentions("Fragmentation", "\"tokens\" strands", "tokens\t1.9 MiB", "no history",
                      "ran out on a request of 8.0 MiB", "mostly holes=true", "blocks show=true",
                      "hole=Free: stranded"));
}

TEMPLATE_LIST_TEST_CASE("the page of a leaking pool shows who grows", "", PoolKinds) {
  require_chromium();
  const Debugging debugging({.history = true});
  const TestType kind(32 * mib);
  const auto kept = leak(kind);
  CHECK_THAT(seen_on(snapshot(kind.pool), R"(
               const chart = byId("history");
               say("at first", share(chart, firstHolder, 0, 1));
               say("at last", share(chart, firstHolder, chart.width - 1, 1).toFixed(1));
               say("latest", hover(chart, chart.width - 1, 50));
               byId("holders").rows[1].click();
               say("after picking weights", share(map, firstHolder));
               byId("filter").value = "wei";
               byId("filter").dispatchEvent(new Event("input"));
               say("filtered", byId("holders").rows.length);)"),
             Mentions("request */logits (160 labels)\t20.0 MiB", "+20.0 MiB",
                      "481 allocations and frees", "at first=0;", "at last=0.7;", "latest=28.",
                      "after picking weights=0;", "filtered=1;"));
}

TEST_CASE("labels stay text in the page, and an empty pool has one too") {
  require_chromium();
  const OnHost kind(32 * mib);
  CHECK_THAT(seen_on(snapshot(kind.pool), R"(say("tip", hover(map, 1, 1));)"),
             Mentions("Pinned pool", "The pool has none", "tip=;"));

  const Debugging debugging({.history = true});
  const Label label("<!--</script><img src=x onerror=\"said.push('RAN')\">&amp;${1}\\\xff");
  std::vector<OnHost::Buffer> kept;
  for (int i = 0; i < 16; ++i) kept.push_back(kind.make(mib));
  const std::string text =
      "&lt;!--&lt;/script&gt;&lt;img src=x onerror=\"said.push('RAN')\"&gt;&amp;amp;${1}\\\uFFFD";
  CHECK_THAT(seen_on(snapshot(kind.pool), R"(
               say("tip", hover(map, 1, 1));
               hover(byId("history"), byId("history").width - 1, 50);
               say("images", document.images.length);
               say("loaded", performance.getEntriesByType("resource").length);)"),
             Mentions(text + "\t16.0 MiB", "tip=" + text + "\n1.0 MiB", "images=0;loaded=0;END"));
}

TEST_CASE("among a million blocks, zooming in and hovering gives one's label, size and stream") {
  require_chromium();
  constexpr std::uint32_t blocks = 1'000'000;
  constexpr std::uintptr_t base = 0x7f00'0000'0000;
  constexpr std::size_t size = 512;
  Snapshot now;
  now.device = 0;
  now.labels = {"", "tokens"};
  now.pages = {{base, blocks * size}};
  now.split.live_bytes = blocks * size;
  now.holders = {{1, blocks * std::size_t{500}, blocks}};
  for (std::uint32_t i = 0; i < blocks; ++i)
    now.blocks.push_back({base + i * size, size, 500, 0xabc0, 1});
  CHECK_THAT(seen_on(now, R"(
               say("far", hover(map, 0, 5));
               for (let i = 0; i < 7; ++i) mouse("click", map, 0, 5);
               byId("pan").value = byId("pan").max;
               byId("pan").dispatchEvent(new Event("input"));
               say("last", hover(map, map.width - 5, map.height - 10));
               say("few elements", document.querySelectorAll("*").length < 200);)"),
             Mentions("1,000,000", "here: click to zoom",
                      "last=tokens\n500 B (500 bytes)\nstream: 0xabc0\nat 0x7f001e847e00",
                      "few elements=true"));
}

}  // namespace
}  // namespace gpubuf::test
