// Copies and fills, and when they make the host wait.
#pragma once

#include "sim/work.hpp"

namespace gpubuf::sim::detail {

struct Copy {
  // When a host source is read. A plain copy leaves that to CUDA's rules; a batch member says.
  enum class Read { by_the_rules, during_call, in_stream_order };

  void* destination = nullptr;
  const void* source = nullptr;
  std::size_t width = 0;
  cudaMemcpyKind kind = cudaMemcpyDefault;
  std::size_t rows = 1;
  std::size_t destination_pitch = 0;
  std::size_t source_pitch = 0;
  Read read = Read::by_the_rules;
};

// Which of a pair such as cudaMemcpy and cudaMemcpyAsync was called. Either may or may not wait.
enum class Form { synchronous, asynchronous };

// The copies make one operation, and have no order among themselves.
void submit_copies(std::span<const Copy> copies, cudaStream_t stream, Form form,
                   Engine engine = Engine::copy);

// Repeats `pattern`, of 1, 2 or 4 bytes.
void submit_fill(Extent extent, std::span<const std::byte> pattern, cudaStream_t stream, Form form);

}  // namespace gpubuf::sim::detail
