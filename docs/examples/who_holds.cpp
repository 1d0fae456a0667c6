// A small server with a bug: it never drops a request's logits. It runs out of memory, prints the
// message and, given a file name, writes the page there.
#include <cstdio>
#include <deque>
#include <fstream>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/snapshot.hpp>
#include <random>
#include <string>
#include <vector>

using namespace gpubuf;

int main(int argc, char** argv) {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 256 << 20});
  std::vector<DeviceBuffer<float>> weights;
  for (int layer = 0; layer < 6; ++layer) {
    const Label label("weights");
    weights.emplace_back(3 << 20, stream, pool);
  }

  std::deque<DeviceBuffer<float>> sessions;
  std::vector<DeviceBuffer<float>> answers;
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run is the same
  try {
    for (int id = 0; id < 1000; ++id) {
      const std::size_t tokens = 200 + random() % 1400;
      const Label request("request " + std::to_string(id));
      {
        const Label label("kv cache");  // "request 7/kv cache"
        sessions.emplace_back(tokens * 1024, stream, pool);
      }
      if (sessions.size() > 12) sessions.pop_front();
      const DeviceBuffer<float> scratch(tokens * 2048, stream, pool);
      const Label label("logits");
      answers.emplace_back(200'000, stream, pool);
    }
  } catch (const OutOfMemory& error) {
    std::puts(error.what());
    const Snapshot now = snapshot(pool);
    if (argc > 1) std::ofstream(argv[1]) << to_html(now);
    return std::string(error.what()).find("request */logits") != std::string::npos ? 0 : 1;
  }
  return 1;
}
