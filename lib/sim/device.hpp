// Devices and their primary contexts.
#pragma once

#include "sim/call.hpp"

namespace gpubuf::sim::detail {

using DeviceSet = std::uint32_t;

constexpr DeviceSet only(int device) { return DeviceSet{1} << device; }

struct Device {
  Features features;
  std::size_t memory_limit = default_memory_limit;
  Usage usage;
  std::uint64_t context_id = 0;  // 0 while there is no context
  bool poisoned = false;
  bool kernels_loaded = false;  // the library's
  int waiting_frees = 0;        // which hold the driver's lock
  DeviceSet peers = 0;          // whose cudaMalloc memory this device's kernels may touch

  std::size_t free_bytes() const {
    return memory_limit > usage.device_bytes ? memory_limit - usage.device_bytes : 0;
  }
};

// A free that waits for the device holds this, and most calls of other threads wait for it.
class DriverLock {
public:
  explicit DriverLock(int device);
  ~DriverLock();
  DriverLock(const DriverLock&) = delete;
  DriverLock& operator=(const DriverLock&) = delete;

  static void await(int device);

private:
  int device_;
};

int& device_count();

// Any device below max_devices, visible or not.
Device& device_at(int device);

// Fails unless the device is visible.
int checked_device(int device);

int current_device();
void make_context(int device);
int bind_context(int device);

// The current context's device, for a driver call, which never makes one.
int require_context();

void require_healthy(int device);
bool can_access_peer(int device, int peer);
int device_attribute(int attribute, int device);

// Counts `bytes` against the limit, or fails with out of memory.
void charge(int device, std::size_t bytes);
void refund(int device, std::size_t bytes) noexcept;

inline constexpr int greatest_priority = -5;

}  // namespace gpubuf::sim::detail
