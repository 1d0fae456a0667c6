#include <gpubuf/copy.hpp>
#include <optional>

#include "base/host_memory.hpp"
#include "base/text.hpp"
#include "base/workers.hpp"
#include "copy/route.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "pinned/pinned_pool_state.hpp"
#include "staging/cargo.hpp"
#include "staging/ring_shape.hpp"
#include "staging/stage.hpp"
#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {
namespace {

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
    refuse(
        "a copy needs equal sizes, but the source has {} elements ({} bytes) and the destination "
        "{} ({} bytes)",
        source.bytes / element_bytes, source.bytes, destination.bytes / element_bytes,
        destination.bytes);
  }
  check_operands(source, destination);
  if (source.bytes == 0) return;
  for (const Operand* const side : {&source, &destination})
    check_array(side->data, side->bytes, element_bytes, 1);
  const auto from = reinterpret_cast<std::uintptr_t>(source.data);
  const auto to = reinterpret_cast<std::uintptr_t>(destination.data);
  if (const std::size_t apart = from < to ? to - from : from - to; apart < source.bytes) {
    refuse("the source and the destination overlap: they have {} bytes and start {} apart",
           source.bytes, apart);
  }
}

bool queue_copy(const Operand& source, const Operand& destination, StreamCall& call,
                Completion completion) {
  const ActiveStream& stream = call.stream();
  Route route = choose_route(source, destination, stream,
                             [&](const Operand& host) { return host_side(host, completion); });
  if (completion == Completion::finished) route.records[2] = nullptr;
  route.protect(call);

  const bool pageable = route.kind == Route::Kind::pageable;
  ContiguousCargo cargo(source.data, destination.data, source.bytes, route.direction);
  bool is_for_ring = pageable && worth_staging(source.bytes, destination.on_device);
  // With no workers CUDA's own copy is as fast, but it makes one at a time.
  std::optional<RingShare> turn_with_cuda;
  if (is_for_ring && cpus_are_too_busy(source.bytes)) {
    is_for_ring = !turn_with_cuda.emplace().is_first();
    if (is_for_ring) turn_with_cuda.reset();
  }
  if (route.kind == Route::Kind::peer) {
    check(cudaMemcpyPeerAsync(destination.data, destination.ticket.device, source.data,
                              source.ticket.device, source.bytes, call.handle()),
          "cudaMemcpyPeerAsync", source.bytes);
  } else if (is_for_ring && try_stage(cargo, source.bytes, route.direction, stream, completion)) {
    return false;
  } else if (const cudaError_t result = cudaMemcpyAsync(destination.data, source.data, source.bytes,
                                                        cudaMemcpyDefault, call.handle());
             !route.has_host()) {
    check(result, "cudaMemcpyAsync", source.bytes);
  } else if (!check_copy_result(result, "cudaMemcpyAsync", source.bytes, stream)) {
    stage(cargo, source.bytes, route.direction, stream, completion);
    return false;
  }
  if (completion == Completion::finished) {
    call.finish();
  } else if (pageable) {
    finish_with_pageable(route.direction, stream);
  }
  return completion == Completion::queued && route.kind == Route::Kind::pinned;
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

// A copy of a pinned source could not stand in for the wait: earlier work may yet write it.
void copy_and_release(const Operand& source, const Operand& destination, std::size_t element_bytes,
                      const Stream& stream, const char* captured_as) {
  check_copy(source, destination, element_bytes);
  if (source.bytes == 0) return;
  call_on(device_for(source, destination, stream), stream, [&](StreamCall& call) {
    if (captured_as != nullptr) call.stream().require_live(captured_as);
    if (queue_copy(source, destination, call, Completion::queued) && call.stream().is_live())
      call.finish();
  });
}

void check_append(const Operand& source, std::size_t element_bytes, const Stream& stream) {
  check_operand(source);
  check_array(source.data, source.bytes, element_bytes, 1);
  if (!source.on_device && source.bytes != 0) check_host_memory(source.data, source.bytes);
  StreamScope(stream).stream().require_live("append");
}

void make_pages(const Operand& destination) noexcept {
  if (destination.bytes >= tuning::touched_from) touch_pages(destination.data, destination.bytes);
}

HostSide classify(const Operand& host) {
  if (PoolBlock* const block = PinnedPoolState::find(host.data, host.bytes)) {
    return {false, block};
  }
  return {kind_of_host_memory(host.data, host.bytes) == PointerKind::pageable, nullptr};
}

void finish_with_pageable(Direction direction, const ActiveStream& stream) {
  if (direction == Direction::download || stream.context().traits().uses_host_page_tables)
    stream.synchronize();
}

bool check_copy_result(cudaError_t result, const char* call, std::size_t bytes,
                       const ActiveStream& stream) {
  if (consume_error(result) == cudaErrorInvalidValue && stream.is_live()) return false;
  check(result, call, bytes);
  return true;
}

}  // namespace gpubuf::detail
