// The memory path of a small inference server.
#pragma once

#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <gpubuf/label.hpp>
#include <gpubuf/safetensors.hpp>
#include <map>
#include <span>

#include "jobs/model.hpp"

namespace server {

using namespace gpubuf;

class Server {
public:
  Server(const std::filesystem::path& weights, std::size_t width) : width_(width) {
    load(weights);
    make_state();
    capture_steps();
  }

  /// Queues one step for a batch of tokens, and adds its result to the cache.
  void answer(std::span<const Word> tokens) {
    copy_async(tokens, input_.subview(0, tokens.size()), stream_);
    steps_.at(tokens.size() / width_).launch(stream_);
    append(cache_, output_.subview(0, tokens.size()), stream_);
  }

  [[nodiscard]] HostVector<Word> cache() const { return to_host(cache_, stream_); }
  [[nodiscard]] const DevicePool& pool() const { return pool_; }

private:
  void load(const std::filesystem::path& path) {
    const Label label("weights");
    for (const auto& [name, tensor] : load_safetensors(path, stream_, {.pool = pool_})) {
      layers_.push_back(tensor.as<const Word>());
    }
  }

  void make_state() {
    {
      const Label label("input and output");
      input_ = DeviceBuffer<Word>(batch_sizes.back() * width_, stream_, pool_);
      output_ = DeviceBuffer<Word>(input_.size(), stream_, pool_);
    }
    const Label label("cache");
    cache_ = DeviceBuffer<Word, Owning, Growable>(0, stream_, Growable{.pool = pool_});
  }

  void capture_steps() {
    const GraphMemory memory;
    for (const std::size_t batch : batch_sizes) {
      steps_[batch] = Graph::capture(stream_, memory, [&] { decode(batch * width_); });
    }
  }

  void decode(std::size_t count) {
    DeviceBuffer<Word> x(count, stream_, pool_);
    copy_async(input_.subview(0, count), x, stream_);
    for (const SharedBuffer<const Word>& weights : layers_) {
      weights.use_on(stream_);  // the kernels read it, so the graph must keep it
      const DeviceBuffer<Word> hidden = apply(weights, x, hidden_per_width * count);
      x = apply(weights, hidden, count);
    }
    copy_async(x, output_.subview(0, count), stream_);
  }

  [[nodiscard]] DeviceBuffer<Word> apply(const SharedBuffer<const Word>& weights,
                                         const DeviceBuffer<Word>& x, std::size_t count) const {
    DeviceBuffer<Word> y(count, stream_, pool_);
    launch_layer({x.data(), x.size(), weights.data(), weights.size(), y.data(), count}, stream_);
    return y;
  }

  std::size_t width_;
  Stream stream_ = Stream::create();
  DevicePool pool_{{.backing = Backing::virtual_memory}};
  std::vector<SharedBuffer<const Word>> layers_;
  DeviceBuffer<Word> input_;
  DeviceBuffer<Word> output_;
  DeviceBuffer<Word, Owning, Growable> cache_;
  std::map<std::size_t, Graph> steps_;  // by batch size
};

}  // namespace server
