// A made-up model: its file, and what it must answer.
#pragma once

#include <unistd.h>

#include <array>
#include <filesystem>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/safetensors.hpp>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "jobs/layer.hpp"

namespace server {

inline constexpr std::array<std::size_t, 4> batch_sizes{1, 2, 4, 8};
inline constexpr std::size_t hidden_per_width = 4;

/// Writes its weights to a temporary safetensors file, which goes with it.
class Model {
public:
  Model(std::size_t layers, std::size_t weights_per_layer, std::size_t words_per_token)
      : width(words_per_token), sums_(batch_sizes.back() * width) {
    const gpubuf::Stream stream = gpubuf::Stream::create();
    const gpubuf::DevicePool pool;
    gpubuf::Tensors tensors;
    std::vector<Word> weights(weights_per_layer);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      std::iota(weights.begin(), weights.end(), static_cast<Word>(layer * 1000003));
      tensors["layer." + std::to_string(layer)] =
          gpubuf::Tensor::of(gpubuf::to_device(weights, stream, pool).share());
      for (std::size_t i = 0; i < sums_.size(); ++i)
        sums_[i] += 2 * weights[weight_index(i, weights.size())];
    }
    save_safetensors(path, tensors, stream);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() { unlink(path.c_str()); }

  /// The tokens of a request, and what a step must make of them.
  [[nodiscard]] std::vector<Word> request(std::size_t number) const {
    std::vector<Word> tokens(batch_sizes[number % batch_sizes.size()] * width);
    std::iota(tokens.begin(), tokens.end(), static_cast<Word>(number));
    return tokens;
  }
  /// Whether a cache holds the answers to the first `requests`, one after the other.
  [[nodiscard]] bool is_right(std::span<const Word> cache, std::size_t requests) const {
    std::size_t at = 0;
    for (std::size_t number = 0; number < requests; ++number) {
      const std::vector<Word> tokens = request(number);
      for (std::size_t i = 0; i < tokens.size(); ++i, ++at) {
        if (at == cache.size() || cache[at] != tokens[i] + sums_[i]) return false;
      }
    }
    return at == cache.size();
  }

  const std::size_t width;
  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     ("gpubuf-model-" + std::to_string(getpid()) + ".safetensors");

private:
  std::vector<Word> sums_;
};

}  // namespace server
