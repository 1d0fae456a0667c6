// The runtime's copies and fills.
#include <algorithm>
#include <array>

#include "sim/capture.hpp"
#include "sim/memory/copy.hpp"

using namespace gpubuf::sim::detail;

namespace {

cudaError_t copy(const char* name, Copy what, cudaStream_t stream, Form form) {
  return call(name, [&] { submit_copies({&what, 1}, stream, form); });
}

cudaError_t copy_peer(const char* name, Copy what, int to, int from, cudaStream_t stream,
                      Form form) {
  return call(name, [&] {
    make_context(to);
    make_context(from);
    for (const auto& [pointer, device] :
         {std::pair<const void*, int>{what.destination, to}, {what.source, from}}) {
      const auto region = identify(address_of(pointer));
      if (!region || region->host_can_read() || region->device == device) continue;
      refuse(gpubuf::sim::ViolationKind::wrong_device,
             hex(address_of(pointer)) + " is not on device " + std::to_string(device));
    }
    submit_copies({&what, 1}, stream, form, Engine::peer_copy);
  });
}

cudaError_t fill(const char* name, Extent extent, int value, cudaStream_t stream, Form form) {
  const std::array pattern{static_cast<std::byte>(value)};
  return call(name, [&] { submit_fill(extent, pattern, stream, form); });
}

#if CUDART_VERSION >= 12080
bool has_registered_side(const Copy& copy) {
  return std::ranges::any_of(std::array<const void*, 2>{copy.source, copy.destination},
                             [](const void* side) {
                               const auto region = region_at(address_of(side));
                               return region && region->kind == Region::Kind::registered;
                             });
}

cudaError_t copy_batch(void* const* destinations, const void* const* sources,
                       const std::size_t* sizes, std::size_t count,
                       const cudaMemcpyAttributes* attributes, const std::size_t* starts,
                       std::size_t attribute_count, cudaStream_t stream) {
  return call("cudaMemcpyBatchAsync", [&] {
    require(stream != nullptr && stream != cudaStreamLegacy);
    forbid_on_capturing_stream(*find_stream(stream));
    require(destinations && sources && sizes && attributes && starts);
    require(attribute_count > 0 && starts[0] == 0);
    std::vector<Copy> copies;
    for (std::size_t run = 0; run < attribute_count; ++run) {
      const std::size_t end = run + 1 < attribute_count ? starts[run + 1] : count;
      const auto order = attributes[run].srcAccessOrder;
      require(starts[run] < end && end <= count);
      require(order >= cudaMemcpySrcAccessOrderStream && order <= cudaMemcpySrcAccessOrderAny);
      const auto read = order == cudaMemcpySrcAccessOrderDuringApiCall
                            ? Copy::Read::during_call
                            : Copy::Read::in_stream_order;
      for (std::size_t i = starts[run]; i < end; ++i) {
        copies.push_back({.destination = destinations[i],
                          .source = sources[i],
                          .width = sizes[i],
                          .read = read});
      }
    }
    const int device = find_stream(stream)->device;
    if (device_at(device).features.wsl2 && std::ranges::any_of(copies, has_registered_side)) {
      device_at(device).poisoned = true;
      return drop_work(device);
    }
    submit_copies(copies, stream, Form::asynchronous);
  });
}
#endif

}  // namespace

SIM_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes,
                                  cudaMemcpyKind kind) {
  return copy("cudaMemcpy", {to, from, bytes, kind}, cudaStreamLegacy, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemcpy_ptds(void* to, const void* from, std::size_t bytes,
                                       cudaMemcpyKind kind) {
  return copy("cudaMemcpy", {to, from, bytes, kind}, cudaStreamPerThread, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                       cudaMemcpyKind kind, cudaStream_t stream) {
  return copy("cudaMemcpyAsync", {to, from, bytes, kind}, stream, Form::asynchronous);
}

SIM_EXPORT cudaError_t cudaMemcpy2D(void* to, std::size_t to_pitch, const void* from,
                                    std::size_t from_pitch, std::size_t width, std::size_t height,
                                    cudaMemcpyKind kind) {
  return copy("cudaMemcpy2D", {to, from, width, kind, height, to_pitch, from_pitch},
              cudaStreamLegacy, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemcpy2D_ptds(void* to, std::size_t to_pitch, const void* from,
                                         std::size_t from_pitch, std::size_t width,
                                         std::size_t height, cudaMemcpyKind kind) {
  return copy("cudaMemcpy2D", {to, from, width, kind, height, to_pitch, from_pitch},
              cudaStreamPerThread, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                                         std::size_t from_pitch, std::size_t width,
                                         std::size_t height, cudaMemcpyKind kind,
                                         cudaStream_t stream) {
  return copy("cudaMemcpy2DAsync", {to, from, width, kind, height, to_pitch, from_pitch}, stream,
              Form::asynchronous);
}

SIM_EXPORT cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                                      std::size_t bytes) {
  return copy_peer("cudaMemcpyPeer", {to, from, bytes, cudaMemcpyDeviceToDevice}, to_device,
                   from_device, cudaStreamLegacy, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from,
                                           int from_device, std::size_t bytes,
                                           cudaStream_t stream) {
  return copy_peer("cudaMemcpyPeerAsync", {to, from, bytes, cudaMemcpyDeviceToDevice}, to_device,
                   from_device, stream, Form::asynchronous);
}

#if CUDART_VERSION >= 13000
SIM_EXPORT cudaError_t cudaMemcpyBatchAsync(void* const* to, const void* const* from,
                                            const std::size_t* sizes, std::size_t count,
                                            cudaMemcpyAttributes* attributes, std::size_t* starts,
                                            std::size_t attribute_count, cudaStream_t stream) {
  return copy_batch(to, from, sizes, count, attributes, starts, attribute_count, stream);
}
#elif CUDART_VERSION >= 12080
SIM_EXPORT cudaError_t cudaMemcpyBatchAsync(void** to, void** from, std::size_t* sizes,
                                            std::size_t count, cudaMemcpyAttributes* attributes,
                                            std::size_t* starts, std::size_t attribute_count,
                                            std::size_t* failed_index, cudaStream_t stream) {
  if (failed_index != nullptr) *failed_index = SIZE_MAX;
  return copy_batch(to, from, sizes, count, attributes, starts, attribute_count, stream);
}
#endif

SIM_EXPORT cudaError_t cudaMemset(void* to, int value, std::size_t bytes) {
  return fill("cudaMemset", {address_of(to), bytes}, value, cudaStreamLegacy, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemset_ptds(void* to, int value, std::size_t bytes) {
  return fill("cudaMemset", {address_of(to), bytes}, value, cudaStreamPerThread, Form::synchronous);
}

SIM_EXPORT cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes,
                                       cudaStream_t stream) {
  return fill("cudaMemsetAsync", {address_of(to), bytes}, value, stream, Form::asynchronous);
}

SIM_EXPORT cudaError_t cudaMemset2DAsync(void* to, std::size_t pitch, int value, std::size_t width,
                                         std::size_t height, cudaStream_t stream) {
  return fill("cudaMemset2DAsync", {address_of(to), width, height, pitch}, value, stream,
              Form::asynchronous);
}
