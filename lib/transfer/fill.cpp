#include <algorithm>
#include <cstring>
#include <gpubuf/fill.hpp>

#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "transfer/route.hpp"

namespace gpubuf::detail {
namespace {

// CUDA's own memsets serve if the pattern repeats with the size of their word.
template <std::unsigned_integral Word>
bool is_word(const Operand& destination, const std::byte* pattern, std::size_t bytes, Word& word) {
  if ((bytes | reinterpret_cast<std::uintptr_t>(destination.data)) % sizeof(Word) != 0)
    return false;
  std::memcpy(&word, pattern, sizeof(Word));
  return std::equal(pattern + sizeof(Word), pattern + bytes, pattern);
}

void queue_fill(const Operand& to, const std::byte* pattern, std::size_t bytes,
                cudaStream_t stream) {
  const auto address = reinterpret_cast<CUdeviceptr>(to.data);
  if (std::uint8_t word = 0; is_word(to, pattern, bytes, word)) {
    return check(cudaMemsetAsync(to.data, word, to.bytes, stream), "cudaMemsetAsync", to.bytes);
  }
  if (std::uint32_t word = 0; is_word(to, pattern, bytes, word)) {
    return check(driver().memset_32(address, word, to.bytes / sizeof(word), stream),
                 "cuMemsetD32Async", to.bytes);
  }
  if (std::uint16_t word = 0; is_word(to, pattern, bytes, word)) {
    return check(driver().memset_16(address, word, to.bytes / sizeof(word), stream),
                 "cuMemsetD16Async", to.bytes);
  }
  for (std::size_t at = 0; at < bytes; at += FillJob::max_bytes) {
    FillJob job{
        to.data + at, bytes, to.bytes / bytes, std::min(FillJob::max_bytes, bytes - at), {}};
    std::memcpy(job.pattern, pattern + at, job.bytes);
    check(launch_fill(job, stream), "cudaLaunchKernel", to.bytes);
  }
}

}  // namespace

void fill(const Operand& destination, const void* pattern, std::size_t pattern_bytes,
          const Stream& stream) {
  check_operand(destination);
  if (destination.bytes == 0) return;
  call_on(destination.ticket.device, stream, [&](StreamCall& call) {
    call.touch(destination.ticket.record);
    queue_fill(destination, static_cast<const std::byte*>(pattern), pattern_bytes, call.handle());
  });
}

void fill_contents(const Ticket& ticket, const void* pattern, std::size_t pattern_bytes) {
  fill({static_cast<std::byte*>(ticket.record->data), ticket.record->bytes, ticket, true}, pattern,
       pattern_bytes, home_stream(ticket));
}

}  // namespace gpubuf::detail
