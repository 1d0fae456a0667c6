// A model that is larger than its pool: each layer is uploaded while the one before it runs.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <gpubuf/graph.hpp>
#include <gpubuf/safetensors.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "groups/groups.hpp"
#include "support/spin.hpp"

namespace bench {
namespace {

using gpubuf::Stream;

/// Each kernel adds up its layer, and takes as long as the layer's copy.
class Layers {
public:
  Layers(const std::vector<std::size_t>& sizes, std::size_t limit)
      : pool({.max_bytes = limit}), sums_(sizes.size(), work) {
    for (const std::size_t bytes : sizes) {
      auto& weights = pinned.emplace_back(bytes / sizeof(unsigned));
      std::iota(weights.begin(), weights.end(), static_cast<unsigned>(pinned.size()) * 1000003);
      expected_.push_back(std::reduce(weights.begin(), weights.end()));
    }
    copy_all();
    seconds_per_byte_ = timed([&] { copy_all(); }).wall /
                        static_cast<double>(std::reduce(sizes.begin(), sizes.end()));
  }

  template <std::invocable<std::size_t> Upload>
  void run(Upload upload) {
    begin();
    for (std::size_t i = 0; i < pinned.size(); ++i) {
      const auto weights = upload(i);
      work.wait(up);
      weights.use_on(work);
      apply(i, weights.data());
    }
  }
  void run_from_pinned() {
    run([&](std::size_t i) { return to_device_async(pinned[i], up, pool); });
  }

  void run_in_two_slots() {
    begin();
    for (std::size_t i = 0; i < pinned.size(); ++i) {
      if (i >= 2) check(cudaStreamWaitEvent(up, used_[i % 2].get()), "cudaStreamWaitEvent");
      copy(i);
      work.wait(up);
      apply(i, reinterpret_cast<const unsigned*>(slots_[i % 2].get()));
      check(cudaEventRecord(used_[i % 2].get(), work), "cudaEventRecord");
    }
  }

  [[nodiscard]] Contender link() {
    return {
        "cudaMemcpy pinned", [this](std::size_t) { return timed([&] { copy_all(); }); }, {}, {}, 1};
  }

  enum class Until { queued, done };
  [[nodiscard]] Contender contender(const char* name, const std::function<void()>& job,
                                    Until until = Until::done) {
    const auto sample = [=, this](std::size_t) {
      fill_async(sums_, 1U, work);
      work.synchronize();
      const Timing timing = timed([&] {
        job();
        if (until == Until::done) work.synchronize();
      });
      if (!std::ranges::equal(to_host(sums_, work), expected_))
        throw std::runtime_error("a layer's sum is wrong");
      return timing;
    };
    return {name, sample, {}, {}, 1};
  }

  const gpubuf::DevicePool pool;
  const Stream up = Stream::create();
  const Stream work = Stream::create();
  std::vector<gpubuf::PinnedVector<unsigned>> pinned;

private:
  [[nodiscard]] std::size_t bytes_of(std::size_t i) const {
    return pinned[i].size() * sizeof(unsigned);
  }
  void begin() {
    fill_async(sums_, 0U, work);
    up.wait(work);
  }
  void copy(std::size_t i) const {
    copy_on(up, slots_[i % 2].get(), pinned[i].data(), bytes_of(i));
  }
  void copy_all() const {
    for (std::size_t i = 0; i < pinned.size(); ++i) copy(i);
    synchronize(up);
  }
  void apply(std::size_t i, const unsigned* weights) {
    const double seconds = seconds_per_byte_ * static_cast<double>(bytes_of(i));
    launch_sum(work, weights, pinned[i].size(), sums_.data() + i,
               std::chrono::nanoseconds(static_cast<long>(seconds * 1e9)));
  }

  gpubuf::DeviceBuffer<unsigned> sums_;
  std::vector<unsigned> expected_;
  std::array<DeviceMemory, 2> slots_{malloc_device(64 * mib), malloc_device(64 * mib)};
  std::array<RawEvent, 2> used_{make_event(), make_event()};
  double seconds_per_byte_ = 0;
};

constexpr Plan layers_plan{.rounds = 7, .budget_seconds = 0.4};

std::vector<Result> compare_sources() {
  Layers layers(std::vector(32, 64 * mib), 256 * mib);
  const Stream& up = layers.up;
  std::vector<std::vector<unsigned>> ordinary;
  gpubuf::Tensors tensors;
  for (const auto& weights : layers.pinned) {
    tensors[std::to_string(ordinary.size())] = gpubuf::Tensor::of(to_device(weights, up).share());
    ordinary.emplace_back(weights.begin(), weights.end());
  }
  const struct Saved {
    std::filesystem::path path = std::filesystem::temp_directory_path() /
                                 ("gpubuf-layers-" + std::to_string(getpid()) + ".safetensors");
    ~Saved() { unlink(path.c_str()); }
  } saved;
  save_safetensors(saved.path, std::exchange(tensors, {}), up);

  const auto from_ordinary = [&](std::size_t i) { return to_device(ordinary[i], up, layers.pool); };
  const auto from_file = [&](std::size_t i) {
    const std::string name = std::to_string(i);
    return load_safetensors(saved.path, up, {.names = {name}, .pool = layers.pool})
        .at(name)
        .as<unsigned>();
  };
  std::vector<Result> results =
      measure({layers.contender("gpubuf pinned", [&] { layers.run_from_pinned(); }),
               layers.contender("gpubuf pageable", [&] { layers.run(from_ordinary); }),
               layers.contender("gpubuf file", [&] { layers.run(from_file); }), layers.link()},
              layers_plan);

  const auto graph = gpubuf::Graph::capture(layers.work, [&] { layers.run_from_pinned(); });
  const auto by_hand = gpubuf::Graph::capture(layers.work, [&] { layers.run_in_two_slots(); });
  for (Result& result :
       measure({layers.contender("gpubuf graph", [&] { graph.launch(layers.work); }),
                layers.contender("two slots, as a graph", [&] { by_hand.launch(layers.work); })},
               layers_plan))
    results.push_back(std::move(result));
  return results;
}

std::vector<Result> compare_at_limit() {
  std::mt19937 random(1);
  std::vector<std::size_t> sizes(48);
  for (std::size_t& bytes : sizes) bytes = (11 + random() % 54) * mib;
  Layers layers(sizes, 128 * mib);
  const auto ours = [&] { layers.run_from_pinned(); };
  return measure({layers.contender("gpubuf", ours),
                  layers.contender("gpubuf, until queued", ours, Layers::Until::queued),
                  layers.contender("two slots", [&] { layers.run_in_two_slots(); })},
                 layers_plan);
}

}  // namespace

void run_layers(Report& report) {
  report.row("layers/even", 2 * gib, compare_sources);
  report.row("layers/uneven", 0, compare_at_limit);
}

}  // namespace bench
