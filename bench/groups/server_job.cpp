// A whole job: load a model, capture its steps, answer, sleep, wake, answer, and read the cache.
#include <fstream>
#include <stdexcept>

#include <nlohmann/json.hpp>
#include "groups/groups.hpp"
#include "jobs/server.hpp"
#include "load/trial.hpp"

namespace bench {
namespace {

using server::Word;

constexpr std::size_t requests = 256;

/// The same in plain CUDA. Its memory moves when it wakes, so it captures again.
class PlainServer {
public:
  PlainServer(const std::filesystem::path& path, std::size_t width) : width_(width) {
    std::ifstream file(path, std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    std::uint64_t length = 0;
    file.read(reinterpret_cast<char*>(&length), sizeof(length));
    std::string header(length, ' ');
    file.read(header.data(), static_cast<std::streamsize>(length));
    std::vector<char> bytes;
    for (const nlohmann::json& tensor : nlohmann::json::parse(header)) {
      if (!tensor.contains("data_offsets")) continue;
      const auto [begin, end] = tensor["data_offsets"].get<std::pair<std::size_t, std::size_t>>();
      bytes.resize(end - begin);
      file.seekg(static_cast<std::streamoff>(sizeof(length) + length + begin));
      file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
      layers_.push_back({malloc_device(bytes.size()), bytes.size()});
      copy_and_wait(layers_.back().device.get(), bytes.data(), bytes.size(), cudaMemcpyDefault);
    }
    capture_steps();
  }

  void answer(std::span<const Word> tokens) {
    const std::size_t bytes = tokens.size_bytes();
    copy_on(stream(), tokens_.get(), tokens.data(), bytes);
    check(cudaGraphLaunch(steps_.at(tokens.size() / width_).get(), stream()), "cudaGraphLaunch");
    if (cache_.bytes + bytes > capacity_) {
      DeviceMemory larger = malloc_device(capacity_ = 2 * (cache_.bytes + bytes));
      copy_on(stream(), larger.get(), cache_.device.get(), cache_.bytes);
      cache_.device = std::move(larger);
    }
    copy_on(stream(), cache_.device.get() + cache_.bytes, tokens_.get(), bytes);
    cache_.bytes += bytes;
  }

  void sleep_and_wake() {
    synchronize(stream());
    std::vector<Array*> arrays{&cache_};
    for (Array& layer : layers_) arrays.push_back(&layer);
    std::vector<PinnedMemory> saved;
    for (Array* const array : arrays) {
      copy_and_wait(saved.emplace_back(malloc_pinned(array->bytes)).get(), array->device.get(),
                    array->bytes, cudaMemcpyDefault);
      array->device.reset();
    }
    steps_.clear();
    check(cudaDeviceGraphMemTrim(0), "cudaDeviceGraphMemTrim");

    for (std::size_t i = 0; i < arrays.size(); ++i) {
      arrays[i]->device = malloc_device(i == 0 ? capacity_ : arrays[i]->bytes);
      copy_on(stream(), arrays[i]->device.get(), saved[i].get(), arrays[i]->bytes);
    }
    capture_steps();
    synchronize(stream());
  }

  [[nodiscard]] std::vector<Word> cache() const {
    std::vector<Word> words(cache_.bytes / sizeof(Word));
    copy_on(stream(), words.data(), cache_.device.get(), cache_.bytes);
    synchronize(stream());
    return words;
  }

private:
  struct Array {
    DeviceMemory device;
    std::size_t bytes = 0;

    [[nodiscard]] Word* words() const { return reinterpret_cast<Word*>(device.get()); }
  };

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  void decode(std::size_t count) const {
    auto* const x = reinterpret_cast<Word*>(tokens_.get());
    const std::size_t wide = server::hidden_per_width * count;
    for (const Array& layer : layers_) {
      Word* hidden = nullptr;
      check(cudaMallocAsync(reinterpret_cast<void**>(&hidden), wide * sizeof(Word), stream()),
            "cudaMallocAsync");
      const std::size_t weights = layer.bytes / sizeof(Word);
      server::launch_layer({x, count, layer.words(), weights, hidden, wide}, stream());
      server::launch_layer({hidden, wide, layer.words(), weights, x, count}, stream());
      check(cudaFreeAsync(hidden, stream()), "cudaFreeAsync");
    }
  }

  void capture_steps() {
    for (const std::size_t batch : server::batch_sizes) {
      const RawGraph graph = capture(stream(), [&] { decode(batch * width_); });
      steps_[batch] = instantiate(graph.get());
    }
  }

  std::size_t width_;
  RawStream stream_ = make_stream();
  std::vector<Array> layers_;
  DeviceMemory tokens_ = malloc_device(server::batch_sizes.back() * width_ * sizeof(Word));
  Array cache_;
  std::size_t capacity_ = 0;
  std::map<std::size_t, RawExecutable> steps_;
};

class OurServer : public server::Server {
public:
  using Server::Server;

  void sleep_and_wake() const {
    pool().sleep();
    pool().wake();
  }
};

template <std::constructible_from<std::filesystem::path, std::size_t> Server>
load::Outcome serve(const server::Model& model, const std::vector<std::vector<Word>>& tokens) {
  const double start = now();
  Server server(model.path, model.width);
  for (std::size_t i = 0; i < requests; ++i) {
    if (i == requests / 2) server.sleep_and_wake();
    server.answer(tokens[i]);
  }
  const auto cache = server.cache();
  const double seconds = now() - start;
  if (!model.is_right(cache, requests)) throw std::runtime_error("an answer is wrong");
  return {.seconds = seconds};
}

}  // namespace

void run_server_job(Report& report) {
  report.row("jobs/server", 0, [] {
    const server::Model model(24, 8 * mib, 64 * kib);
    std::vector<std::vector<Word>> tokens(requests);
    for (std::size_t i = 0; i < requests; ++i) tokens[i] = model.request(i);
    return load::compare({{"gpubuf", [&] { return serve<OurServer>(model, tokens); }},
                          {"plain", [&] { return serve<PlainServer>(model, tokens); }}},
                         3);
  });
}

}  // namespace bench
