// The driver's functions. None is exported: a program gets them from the runtime, by name.
#pragma once

#include <cuda.h>

#include "sim/call.hpp"

namespace gpubuf::sim::detail {

// The driver's result codes have the numbers of the runtime's.
template <std::invocable Body>
CUresult driver_call(const char* name, Body body) {
  return static_cast<CUresult>(call(name, Api::driver, body));
}

struct EntryPoint {
  // `Declared` is the toolkit's type for the function, so a wrong signature does not compile.
  template <class Declared>
  requires std::is_function_v<Declared>
  static EntryPoint of(std::string_view name, Declared* legacy, Declared* per_thread = nullptr) {
    return {name, reinterpret_cast<void*>(legacy),
            reinterpret_cast<void*>(per_thread ? per_thread : legacy)};
  }

  std::string_view name;
  void* legacy;
  void* per_thread;
  unsigned since = 0;  // the CUDA version that gave the name this signature; list the newest first
};

#define SIM_ENTRY_POINT(name, ...) EntryPoint::of<decltype(name)>(#name, __VA_ARGS__)

CUcontext context_handle(int device, bool other = false);

std::vector<EntryPoint> context_entry_points();
std::vector<EntryPoint> stream_entry_points();
std::vector<EntryPoint> pointer_entry_points();
std::vector<EntryPoint> virtual_memory_entry_points();

}  // namespace gpubuf::sim::detail
