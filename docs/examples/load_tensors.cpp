// Loads a safetensors file or index, and lists its tensors. With no argument, it saves a small
// model, loads it back and checks every value.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/safetensors.hpp>

using namespace gpubuf;
namespace fs = std::filesystem;

namespace {

void list(const fs::path& path, const Stream& stream) {
  std::size_t bytes = 0;
  const Tensors tensors = load_safetensors(path, stream);
  for (const auto& [name, tensor] : tensors) {
    std::string shape;
    for (const std::size_t extent : tensor.shape)
      shape += (shape.empty() ? "" : ",") + std::to_string(extent);
    std::printf("%s: %s [%s]\n", name.c_str(), std::string(dtype_name(tensor.dtype)).c_str(),
                shape.c_str());
    bytes += tensor.data.size();
  }
  stream.synchronize();
  std::printf("loaded %zu tensors, %zu bytes\n", tensors.size(), bytes);
}

void save(const fs::path& path, const Stream& stream) {
  DeviceBuffer<float> weight(1024 * 768, stream);
  DeviceBuffer<float> bias(1024, stream);
  fill_async(weight, 0.5F, stream);
  fill_async(bias, -1.0F, stream);

  TensorViews model{{"weight", TensorView::of(weight, TensorShape{1024, 768})},
                    {"bias", TensorView::of(bias)}};
  model.metadata["format"] = "pt";
  save_safetensors(path, model, stream);
}

bool load_and_check(const fs::path& path, const Stream& stream) {
  const Tensors tensors = load_safetensors(path, stream);
  const SharedBuffer<float> bias = tensors.at("bias").as<float>();

  const DevicePool pool;
  const Tensors chosen = load_safetensors(path, stream, {.names = {"weight"}, .pool = pool});

  const Tensor& weight = chosen.at("weight");
  return chosen.size() == 1 && weight.shape == TensorShape{1024, 768} &&
         std::ranges::count(to_host(weight.as<float>(), stream), 0.5F) == 1024 * 768 &&
         std::ranges::count(to_host(bias, stream), -1.0F) == 1024;
}

}  // namespace

int main(int argc, char** argv) try {
  const Stream stream = Stream::create();
  if (argc > 1) {
    list(argv[1], stream);
    return 0;
  }
  const fs::path path =
      fs::temp_directory_path() / ("gpubuf-" + std::to_string(getpid()) + ".safetensors");
  save(path, stream);
  const bool is_right = load_and_check(path, stream);
  fs::remove(path);
  std::puts(is_right ? "the model came back as it was saved" : "the model came back changed");
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
