#include <algorithm>
#include <cstring>
#include <gpubuf/detail/pitched_operand.hpp>
#include <gpubuf/fill.hpp>

#include "copy/route.hpp"
#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"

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

void fill_by_kernel(const Rows& rows, const Box& box, const std::byte* pattern, std::size_t bytes,
                    cudaStream_t stream) {
  // A short pattern is repeated, for the widest stores.
  const bool widens = sizeof(Word16) % bytes == 0 && box.width % sizeof(Word16) == 0;
  const std::size_t stride = widens ? sizeof(Word16) : bytes;
  for (std::size_t at = 0; at < stride; at += FillJob::max_bytes) {
    FillJob job{rows,   box.width / stride,   box.height,
                stride, box.bytes() / stride, std::min(FillJob::max_bytes, stride - at),
                {}};
    job.rows.data += at;
    for (std::size_t i = 0; i < job.bytes; ++i) job.pattern[i] = pattern[(at + i) % bytes];
    check(launch_fill(job, stream), "cudaLaunchKernel", box.bytes());
  }
}

void queue_fill(const Operand& to, const std::byte* pattern, std::size_t bytes,
                cudaStream_t stream) {
  const auto address = reinterpret_cast<CUdeviceptr>(to.data);
  if (std::uint8_t word = 0; is_word(to, pattern, bytes, word))
    return queue_memset(to.data, word, to.bytes, stream);
  if (std::uint32_t word = 0; is_word(to, pattern, bytes, word)) {
    return check(driver().memset_32(address, word, to.bytes / sizeof(word), stream),
                 "cuMemsetD32Async", to.bytes);
  }
  if (std::uint16_t word = 0; is_word(to, pattern, bytes, word)) {
    return check(driver().memset_16(address, word, to.bytes / sizeof(word), stream),
                 "cuMemsetD16Async", to.bytes);
  }
  fill_by_kernel({to.data, 0, 0}, {to.bytes, 1, 1}, pattern, bytes, stream);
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

void fill_pitched(const PitchedOperand& destination, const void* pattern, std::size_t pattern_bytes,
                  const Stream& stream) {
  const Box box = destination.box();
  if (box.bytes() == destination.whole.bytes)
    return fill(destination.whole, pattern, pattern_bytes, stream);
  check_operand(destination.whole);
  call_on(destination.whole.ticket.device, stream, [&](StreamCall& call) {
    call.touch(destination.whole.ticket.record);
    fill_by_kernel({destination.whole.data, destination.pitch, destination.slice_pitch}, box,
                   static_cast<const std::byte*>(pattern), pattern_bytes, call.handle());
  });
}

void fill_contents(const Ticket& ticket, const void* pattern, std::size_t pattern_bytes) {
  fill({static_cast<std::byte*>(ticket.record->data), ticket.record->bytes, ticket, true}, pattern,
       pattern_bytes, home_stream(ticket));
}

}  // namespace gpubuf::detail
