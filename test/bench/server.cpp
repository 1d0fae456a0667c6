// Loads a model, captures a step for each batch size, answers requests, sleeps, wakes and answers
// more with the same graphs. Given a path, it writes a page there that shows who holds the memory.
#include <cstdio>
#include <fstream>
#include <gpubuf/snapshot.hpp>

#include "jobs/server.hpp"

using namespace server;

namespace {

void show(const char* moment, const DevicePool& pool) {
  const PoolStats stats = pool.stats();
  std::printf("%-8s %3zu MiB live, %3zu MiB reserved, %zu MiB for graphs\n", moment,
              stats.live_bytes >> 20, stats.reserved_bytes >> 20, stats.graph_bytes >> 20);
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr std::size_t requests = 48;
  const Model model(4, 750'000, 16'384);
  Server server(model.path, model.width);
  const DevicePool& pool = server.pool();
  show("loaded", pool);
  for (std::size_t i = 0; i < requests / 2; ++i) server.answer(model.request(i));

  pool.sleep();
  show("asleep", pool);
  pool.wake();

  for (std::size_t i = requests / 2; i < requests; ++i) server.answer(model.request(i));
  const bool is_right = model.is_right(server.cache(), requests);
  show("served", pool);
  if (argc > 1) {
    std::ofstream page;
    page.exceptions(std::ios::failbit | std::ios::badbit);
    page.open(argv[1]);
    page << to_html(snapshot(pool)) << std::flush;
  }
  std::puts(is_right ? "every answer is right" : "an answer is wrong");
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
