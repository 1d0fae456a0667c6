// What a handle of cuMemCreate stands for, and its way to another process.
#pragma once

#include "sim/memory/region.hpp"

namespace gpubuf::sim::detail {

// Mappings share both pointers, so the memory lasts until it is released and unmapped.
struct Physical {
  std::shared_ptr<const Charge> charge;
  std::shared_ptr<Storage> storage;
  bool rdma = false;
  bool exportable = false;
};

// A new descriptor, of a file in memory that keeps the bytes alive.
int export_to_file(const Physical& physical);

// Fails unless export_to_file made the file.
Physical import_from_file(int file);

}  // namespace gpubuf::sim::detail
