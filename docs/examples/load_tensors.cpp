// Loads a memory-mapped file of thousands of tensors with one batch, and checks every byte.
#include "jobs/load_tensors.hpp"

#include <algorithm>
#include <cstdio>

int main() {
  const jobs::TensorFile file(2000, 64 << 10);
  const auto mapping = file.map();
  const std::span bytes(mapping.get(), file.bytes());

  const auto stream = gpubuf::Stream::create();
  const auto tensors = jobs::load_tensors(bytes, file.index(), stream);

  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto expected = bytes.subspan(file.index()[i].offset, file.index()[i].bytes);
    if (!std::ranges::equal(gpubuf::to_host(tensors[i], stream), expected)) {
      std::fprintf(stderr, "tensor %zu differs from the file\n", i);
      return 1;
    }
  }
  std::printf("loaded and verified %zu tensors, %zu bytes\n", tensors.size(), file.bytes());
}
