// The library's side of test/safetensors/safetensors_test.py.
//   dump FILE      prints what it loads: a line of JSON, and then the bytes in the order of the
//   names copy FILE NEW  loads and saves make NEW       saves a few typed buffers
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/safetensors.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

using namespace gpubuf;

namespace {

void dump(const Tensors& tensors, const Stream& stream) {
  nlohmann::json listed = nlohmann::json::array();
  for (const auto& [name, tensor] : tensors) {
    listed.push_back(
        {name, std::string(dtype_name(tensor.dtype)), tensor.shape, tensor.data.size()});
  }
  std::cout << nlohmann::json{{"metadata", tensors.metadata}, {"tensors", listed}} << '\n';
  for (const auto& [name, tensor] : tensors) {
    const auto bytes = to_host(tensor.data, stream);
    std::cout.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

void make(const std::string& path, const Stream& stream) {
  const auto matrix = to_device(std::vector<float>{1, 2, 3, 4, 5, 6.5}, stream);
  const auto steps = to_device(std::vector<std::int64_t>{-7}, stream);
  const auto mask = to_device(std::array{true, false, true}, stream);

  TensorViews views{{"matrix", TensorView::of(matrix, TensorShape{2, 3})},
                    {"steps", TensorView::of(steps, TensorShape{})},
                    {"mask", TensorView::of(mask)}};
  views.metadata["format"] = "pt";
  save_safetensors(path, views, stream);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const Stream stream = Stream::create();
  if (words.at(0) == "dump") {
    dump(load_safetensors(words.at(1), stream), stream);
  } else if (words.at(0) == "copy") {
    save_safetensors(words.at(2), load_safetensors(words.at(1), stream), stream);
  } else {
    make(words.at(1), stream);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
