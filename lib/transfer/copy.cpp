#include <gpubuf/copy.hpp>
#include <gpubuf/copy_batch.hpp>
#include <stdexcept>

#include "base/host_memory.hpp"
#include "base/text.hpp"
#include "base/workers.hpp"
#include "cuda/errors.hpp"
#include "staging/ring.hpp"
#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"
#include "transfer/route.hpp"

namespace gpubuf::detail {
namespace {

class ContiguousCargo final : public Cargo {
public:
  ContiguousCargo(const Operand& source, const Operand& destination)
      : from_(source.data), to_(destination.data), uploads_(destination.on_device) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot,
            Caching caching) noexcept override {
    move_bytes(uploads_ ? slot : to_ + offset, uploads_ ? from_ + offset : slot, bytes, caching);
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    check(cudaMemcpyAsync(uploads_ ? to_ + offset : slot, uploads_ ? slot : from_ + offset, bytes,
                          cudaMemcpyDefault, stream),
          "cudaMemcpyAsync", bytes);
  }

private:
  const std::byte* from_;
  std::byte* to_;
  bool uploads_;
};

bool stage(const Operand& source, const Operand& destination, StreamCall& call,
           Completion completion) {
  call.stream().synchronize();
  ContiguousCargo cargo(source, destination);
  return run_ring(cargo, source.bytes,
                  destination.on_device ? Direction::upload : Direction::download, call,
                  completion);
}

bool worth_staging(std::size_t bytes, bool uploads) noexcept {
  return staging_limit() != 0 &&
         bytes >= (uploads ? tuning::smallest_upload : tuning::smallest_download) &&
         most_helpers() >= tuning::fewest_helpers;
}

// A small copy that is waited for goes the same way from every kind of host memory.
HostSide host_side(const Operand& host, Completion completion) {
  if (completion == Completion::queued || host.bytes >= tuning::smallest_upload)
    return classify(host);
  check_host_memory(host.data, host.bytes);
  return {};
}

}  // namespace

void check_copy(const Operand& source, const Operand& destination, std::size_t element_bytes) {
  if (source.bytes != destination.bytes) {
    throw std::invalid_argument(formatted(
        "gpubuf: a copy needs equal sizes, but the source has {} elements ({} bytes) and the "
        "destination {} ({} bytes)",
        source.bytes / element_bytes, source.bytes, destination.bytes / element_bytes,
        destination.bytes));
  }
  check_tickets(source, destination);
  if (source.bytes == 0) return;
  if (source.data == nullptr || destination.data == nullptr) {
    check_array(nullptr, source.bytes, element_bytes, 1);
  }
  const auto from = reinterpret_cast<std::uintptr_t>(source.data);
  const auto to = reinterpret_cast<std::uintptr_t>(destination.data);
  if (const std::size_t apart = from < to ? to - from : from - to; apart < source.bytes) {
    throw std::invalid_argument(formatted(
        "gpubuf: the source and the destination overlap: they have {} bytes and start {} apart",
        source.bytes, apart));
  }
}

void queue_copy(const Operand& source, const Operand& destination, StreamCall& call,
                Completion completion) {
  const bool has_host = !source.on_device || !destination.on_device;
  const HostSide host =
      has_host ? host_side(source.on_device ? destination : source, completion) : HostSide{};
  const bool crosses = crosses_devices(source, destination);
  if (host.pageable) call.stream().require_live("a copy of pageable host memory");
  if (crosses) call.stream().require_live("a copy between devices");
  call.touch(source.ticket.record);
  call.touch(destination.ticket.record);
  if (completion == Completion::queued) call.touch(host.block);

  if (crosses) {
    queue_peer_copy(source, destination, call);
    if (completion == Completion::finished) call.finish();
    return;
  }
  if (host.pageable && worth_staging(source.bytes, destination.on_device) &&
      stage(source, destination, call, completion)) {
    return;
  }
  const cudaError_t result = consume_error(cudaMemcpyAsync(
      destination.data, source.data, source.bytes, cudaMemcpyDefault, call.handle()));
  // CUDA refuses a host range that is only partly registered, or registered in several parts.
  if (result == cudaErrorInvalidValue && has_host && call.stream().is_live() &&
      stage(source, destination, call, completion)) {
    return;
  }
  check(result, "cudaMemcpyAsync", source.bytes);
  if (completion == Completion::finished) {
    call.finish();
  } else if (host.pageable && source.on_device) {
    call.stream().synchronize();  // CUDA 13 no longer promises that this has finished
  }
}

void copy(const Operand& source, const Operand& destination, std::size_t element_bytes,
          const Stream& stream, Completion completion) {
  check_copy(source, destination, element_bytes);
  if (source.bytes == 0) {
    if (completion == Completion::finished) stream.synchronize();
    return;
  }
  call_on(device_for(source, destination, stream), stream, [&](StreamCall& call) {
    if (completion == Completion::finished) call.stream().require_live("a copy that waits");
    queue_copy(source, destination, call, completion);
  });
}

void copy_to_fresh(const Operand& source, const Operand& destination, const Stream& stream) {
  if (destination.bytes >= tuning::touched_from) touch_pages(destination.data, destination.bytes);
  copy(source, destination, 1, stream, Completion::finished);
}

}  // namespace gpubuf::detail
