// DevicePool, with its statistics, snapshots and labels.
#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/snapshot.hpp>

#include "base/text.hpp"
#include "pool/device_pool_state.hpp"
#include "python/bindings.hpp"

namespace gpubuf::python {
namespace {

using Bytes = std::optional<std::size_t>;

Bytes limit_in(const PoolStats& stats) {
  return stats.max_bytes == unlimited ? Bytes() : stats.max_bytes;
}

void bind_stats(nb::module_& module) {
  nb::class_<PoolStats>(module, "PoolStats", "A pool's counters at one instant.")
      .def_ro("live_bytes", &PoolStats::live_bytes)
      .def_ro("peak_live_bytes", &PoolStats::peak_live_bytes)
      .def_ro("reserved_bytes", &PoolStats::reserved_bytes)
      .def_ro("peak_reserved_bytes", &PoolStats::peak_reserved_bytes)
      .def_ro("live_blocks", &PoolStats::live_blocks)
      .def_ro("allocations", &PoolStats::allocations)
      .def_ro("frees", &PoolStats::frees)
      .def_ro("largest_free_block", &PoolStats::largest_free_block)
      .def_ro("graph_bytes", &PoolStats::graph_bytes)
      .def_prop_ro("max_bytes", limit_in)
      .def("__repr__", [](const PoolStats& stats) {
        return formatted("<gpubuf.PoolStats: {} bytes live in {} blocks, {} reserved>",
                         stats.live_bytes, stats.live_blocks, stats.reserved_bytes);
      });
}

nb::dict holders_in(const Snapshot& snapshot) {
  nb::dict holders;
  for (const Snapshot::Holder& holder : snapshot.holders)
    holders[decoded(snapshot.labels[holder.label], "replace")] = holder.bytes;
  return holders;
}

/// A Label that ends when it is told to, and not when Python collects it.
struct OpenLabel {
  explicit OpenLabel(const std::string& name) : label(std::in_place, name) {}

  std::optional<Label> label;
};

void bind_snapshot(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot", "Who holds a pool's memory, at one instant.")
      .def_ro("stats", &Snapshot::stats)
      .def_prop_ro("holders", holders_in, "The live bytes of each label, the largest first.")
      .def("to_json", to_json, Unlocked())
      .def("to_html", to_html, Unlocked());

  nb::class_<OpenLabel>(module, "OpenLabel")
      .def(nb::init<const std::string&>(), "name"_a)
      .def("close", [](OpenLabel& self) { self.label.reset(); });
}

void construct(DevicePool* self, Bytes max_bytes, std::size_t initial_bytes, Bytes max_idle_bytes,
               int device, bool peer_access) {
  new (self) DevicePool({.max_bytes = max_bytes.value_or(unlimited),
                         .initial_bytes = initial_bytes,
                         .max_idle_bytes = max_idle_bytes.value_or(unlimited),
                         .device = device,
                         .peer_access = peer_access});
}

std::vector<std::uintptr_t> held_among(const DevicePool& pool,
                                       std::vector<std::uintptr_t> addresses) {
  const std::vector<Snapshot::Block> blocks = snapshot(pool).blocks;
  std::erase_if(addresses, [&](std::uintptr_t address) {
    const auto next = std::ranges::upper_bound(blocks, address, {}, &Snapshot::Block::address);
    return next == blocks.begin() || address - next[-1].address >= next[-1].size;
  });
  return addresses;
}

}  // namespace

void bind_pool(nb::module_& module) {
  using Self = const DevicePool&;
  bind_stats(module);
  bind_snapshot(module);
  nb::class_<DevicePool>(module, "DevicePool")
      .def("__init__", construct, "max_bytes"_a.none(), "initial_bytes"_a,
           "max_idle_bytes"_a.none(), "device"_a, "peer_access"_a, Unlocked())
      .def(nb::init<Self>())
      .def_static("default_pool", &DevicePool::default_pool, Unlocked())
      .def_prop_ro("device", &DevicePool::device)
      .def_prop_ro("asleep", &DevicePool::asleep)
      .def("stats", &DevicePool::stats, Unlocked())
      .def("reset_peaks", &DevicePool::reset_peaks, Unlocked())
      .def("trim", &DevicePool::trim, Unlocked())
      .def(
          "sleep", [](Self self, bool keep_contents) { self.sleep({keep_contents}); },
          nb::kw_only(), "keep_contents"_a, Unlocked())
      .def("wake", &DevicePool::wake, Unlocked())
      .def("_held_among", held_among, Unlocked())
      .def("snapshot", nb::overload_cast<Self>(snapshot), Unlocked())
      .def(nb::self == nb::self)
      .def("__hash__",
           [](Self self) { return std::hash<const void*>()(&DevicePoolState::of(self)); });
}

}  // namespace gpubuf::python
