// The stand-in for a kernel.
#include <algorithm>
#include <set>

#include "sim/work.hpp"

namespace gpubuf::sim {
namespace {

using namespace detail;

// Device bytes as one piece of host memory. Mapped pages are apart on the host, so a range across
// several is gathered before the body runs and scattered afterwards.
struct Window {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::vector<const Span*> spans{};
  std::unique_ptr<Storage> gathered{};
  std::byte* data = nullptr;
};

// Those of the body that is running, sorted.
std::vector<Window>& open_windows() { return immortal<std::vector<Window>>(); }

// Ranges that touch share a window, so that a body sees its own writes through either.
std::vector<Window> make_windows(const std::vector<Span>& spans) {
  std::vector<const Span*> sorted;
  for (const Span& span : spans) {
    if (is_device_address(span.extent.address)) sorted.push_back(&span);
  }
  std::ranges::sort(sorted, {}, [](const Span* span) { return span->extent.address; });
  std::vector<Window> windows;
  for (const Span* span : sorted) {
    const std::uintptr_t begin = span->extent.address;
    if (windows.empty() || windows.back().end < begin) windows.push_back({.begin = begin});
    windows.back().end = std::max(windows.back().end, begin + span->extent.width);
    windows.back().spans.push_back(span);
  }
  return windows;
}

void open(Window& window) {
  const std::size_t size = window.end - window.begin;
  const Region& first = *window.spans.front()->regions.front();
  if (window.end <= first.end()) {
    window.data = first.storage->touch(window.begin - first.begin, size);
    return;
  }
  window.gathered = std::make_unique<Storage>(size);
  window.data = window.gathered->expose();
  for (const Span* span : window.spans) {
    span->read(0, window.data + (span->extent.address - window.begin), span->extent.width);
  }
}

void close_window(const Window& window) {
  for (const Span* span : window.spans) {
    if (!window.gathered || !span->extent.write) continue;
    span->write(0, window.data + (span->extent.address - window.begin), span->extent.width);
  }
}

void run_kernel(const std::function<void()>& body, const std::vector<Span>& spans) noexcept {
  if (!body || !std::ranges::all_of(spans, &Span::is_intact)) return;
  auto& windows = open_windows() = make_windows(spans);
  std::ranges::for_each(windows, open);
  body();
  std::ranges::for_each(windows, close_window);
  windows.clear();
}

const char* intern(std::string_view name) {
  auto& names = immortal<std::set<std::string, std::less<>>>();
  const auto known = names.find(name);
  return (known != names.end() ? known : names.emplace(name).first)->c_str();
}

}  // namespace

cudaError_t launch(cudaStream_t stream, std::string_view name, std::vector<Access> accesses,
                   std::function<void()> body) {
  return call("cudaLaunchKernel", [&] {
    const auto target = find_stream(stream);
    if (target->device != current_device()) {
      refuse(ViolationKind::wrong_device,
             std::string(name) + " goes to a stream of device " + std::to_string(target->device) +
                 " while device " + std::to_string(current_device()) + " is current",
             cudaErrorInvalidResourceHandle);
    }
    Work work{.name = intern(name)};
    for (const Access& access : accesses) {
      if (access.bytes == 0) continue;
      work.extents.push_back({.address = address_of(access.pointer),
                              .width = access.bytes,
                              .write = access.mode == AccessMode::write,
                              .pageable = device_at(target->device).features.host_page_tables &&
                                          is_pageable(address_of(access.pointer))});
    }
    work.run = [kernel = std::move(body)](const std::vector<Span>& spans) {
      run_kernel(kernel, spans);
    };
    submit(*target, std::move(work));
  });
}

void* host_address(const void* pointer) noexcept {
  const std::uintptr_t address = address_of(pointer);
  if (!is_device_address(address)) return to_pointer(address);
  const Lock lock;
  const auto& windows = open_windows();
  const auto window = std::ranges::upper_bound(windows, address, {}, &Window::end);
  if (window != windows.end() && window->begin <= address) {
    return window->data + (address - window->begin);
  }
  const auto region = region_at(address);
  return region ? region->storage->expose() + (address - region->begin) : to_pointer(address);
}

}  // namespace gpubuf::sim
