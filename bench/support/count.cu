#include "support/count.hpp"

#include <gpubuf/launch.hpp>

#include "support/cuda.hpp"

namespace bench {
namespace {

__global__ void add_word(const unsigned* term, unsigned* total) { *total += *term; }

}  // namespace

void count_by_launch(const Counter& term, Counter& total, std::size_t times,
                     const gpubuf::Stream& stream) {
  for (std::size_t i = 0; i < times; ++i) launch(add_word, {1, 1}, stream, term, total);
}

void count_by_chevrons(const Counter& term, Counter& total, std::size_t times,
                       const gpubuf::Stream& stream) {
  const cudaStream_t raw = stream;
  for (std::size_t i = 0; i < times; ++i) add_word<<<1, 1, 0, raw>>>(term.data(), total.data());
  check(cudaGetLastError(), "add_word");
}

}  // namespace bench
