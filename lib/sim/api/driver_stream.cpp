// The driver's functions that take a stream. Each has a twin in which 0 is the per-thread stream.
#include <atomic>

#include "sim/api/driver.hpp"
#include "sim/capture.hpp"
#include "sim/event.hpp"
#include "sim/memory/copy.hpp"
#include "sim/work.hpp"

namespace gpubuf::sim::detail {
namespace {

template <bool PerThread>
CUstream meaning(CUstream stream) {
  return PerThread ? or_per_thread(stream) : stream;
}

template <bool PerThread>
CUresult stream_get_context(CUstream stream, CUcontext* context) {
  return driver_call("cuStreamGetCtx", [&] {
    const auto found = find_stream(meaning<PerThread>(stream));
    output(context) = context_handle(found->device, found->in_other_context);
  });
}

// Since CUDA 12.5, the name has a third argument that receives the green context.
template <bool PerThread>
CUresult stream_get_contexts(CUstream stream, CUcontext* context, void** green) {
  if (green != nullptr) *green = nullptr;
  return stream_get_context<PerThread>(stream, context);
}

template <bool PerThread>
CUresult stream_get_id(CUstream handle, unsigned long long* id) {
  return driver_call("cuStreamGetId", [&] {
    const auto stream = find_stream(meaning<PerThread>(handle));
    forbid_on_capturing_stream(*stream);
    output(id) = stream->id;
  });
}

template <bool PerThread>
CUresult stream_is_capturing(CUstream stream, CUstreamCaptureStatus* status) {
  return driver_call("cuStreamIsCapturing", [&] {
    output(status) = static_cast<CUstreamCaptureStatus>(
        capture_status(*find_stream(meaning<PerThread>(stream))));
  });
}

template <bool PerThread>
CUresult event_record(CUevent event, CUstream stream) {
  return driver_call("cuEventRecord", [&] { record_event(event, meaning<PerThread>(stream), 0); });
}

template <bool PerThread, std::unsigned_integral Word>
CUresult fill_words(CUdeviceptr address, Word value, std::size_t count, CUstream stream) {
  return driver_call(sizeof(Word) == 2 ? "cuMemsetD16Async" : "cuMemsetD32Async", [&] {
    require_context();
    require(count <= SIZE_MAX / sizeof(Word));
    submit_fill({address, count * sizeof(Word)}, std::as_bytes(std::span(&value, 1)),
                meaning<PerThread>(stream), Form::asynchronous);
  });
}

// A word in device memory would order two streams in a way that the checks cannot follow.
Work work_on_word(CUdeviceptr address, bool write) {
  require_context();
  require(address % sizeof(cuuint32_t) == 0 && !is_pageable(address));
  const auto region = region_at(address);
  require(region && region->is_host_memory(), cudaErrorNotSupported);
  return {.name = this_thread().call,
          .extents = {{.address = address, .width = sizeof(cuuint32_t), .write = write}}};
}

std::atomic_ref<cuuint32_t> word_at(CUdeviceptr address) {
  return std::atomic_ref(*reinterpret_cast<cuuint32_t*>(address));
}

bool passes(cuuint32_t word, cuuint32_t value, unsigned test) {
  switch (test) {
    case CU_STREAM_WAIT_VALUE_GEQ:
      return static_cast<std::int32_t>(word - value) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
      return word == value;
    case CU_STREAM_WAIT_VALUE_AND:
      return (word & value) != 0;
    default:
      return ~(word | value) != 0;
  }
}

template <bool PerThread>
CUresult wait_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned test) {
  return driver_call("cuStreamWaitValue32", [&] {
    require(test <= CU_STREAM_WAIT_VALUE_NOR);
    Work work = work_on_word(address, false);
    work.gate = [=](const std::vector<Span>& spans) {
      return !spans[0].is_intact() ||
             passes(word_at(address).load(std::memory_order_acquire), value, test);
    };
    submit(*find_stream(meaning<PerThread>(stream)), std::move(work));
  });
}

template <bool PerThread>
CUresult write_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return driver_call("cuStreamWriteValue32", [&] {
    require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    Work work = work_on_word(address, true);
    work.host_polls = true;
    work.run = [=](const std::vector<Span>& spans) {
      if (spans[0].is_intact()) word_at(address).store(value, std::memory_order_release);
    };
    submit(*find_stream(meaning<PerThread>(stream)), std::move(work));
  });
}

CUresult exchange_mode(CUstreamCaptureMode* mode) {
  return driver_call("cuThreadExchangeStreamCaptureMode", [&] {
    auto swapped = static_cast<cudaStreamCaptureMode>(output(mode));
    exchange_capture_mode(swapped);
    *mode = static_cast<CUstreamCaptureMode>(swapped);
  });
}

}  // namespace

std::vector<EntryPoint> stream_entry_points() {
  using Half = unsigned short;
  return {
      {"cuStreamGetCtx", reinterpret_cast<void*>(stream_get_contexts<false>),
       reinterpret_cast<void*>(stream_get_contexts<true>), 12050},
      SIM_ENTRY_POINT(cuStreamGetCtx, stream_get_context<false>, stream_get_context<true>),
      SIM_ENTRY_POINT(cuStreamGetId, stream_get_id<false>, stream_get_id<true>),
      SIM_ENTRY_POINT(cuStreamIsCapturing, stream_is_capturing<false>, stream_is_capturing<true>),
      SIM_ENTRY_POINT(cuEventRecord, event_record<false>, event_record<true>),
      SIM_ENTRY_POINT(cuMemsetD16Async, fill_words<false, Half>, fill_words<true, Half>),
      SIM_ENTRY_POINT(cuMemsetD32Async, fill_words<false, unsigned>, fill_words<true, unsigned>),
      SIM_ENTRY_POINT(cuStreamWaitValue32, wait_value<false>, wait_value<true>),
      SIM_ENTRY_POINT(cuStreamWriteValue32, write_value<false>, write_value<true>),
      SIM_ENTRY_POINT(cuThreadExchangeStreamCaptureMode, exchange_mode)};
}

}  // namespace gpubuf::sim::detail
