#include "sim/memory/physical_memory.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <map>

namespace gpubuf::sim::detail {
namespace {

// Follows the bytes in an exported file.
struct Trailer {
  static constexpr std::uint64_t signature = 0x6d69'7366'7562'7570;

  std::uint64_t mark = signature;
  std::int32_t device = 0;
  std::int32_t rdma = 0;
};

// Memory that this process has already is charged once, and has one history of races.
struct Known {
  std::weak_ptr<const Charge> charge;
  std::weak_ptr<Storage> storage;
};

auto& known_files() { return immortal<std::map<ino_t, Known>>(); }

struct stat status_of(int file) {
  struct stat status {};
  require(fstat(file, &status) == 0, cudaErrorOperatingSystem);
  return status;
}

void remember(int file, const Physical& physical) {
  std::erase_if(known_files(), [](const auto& entry) { return entry.second.storage.expired(); });
  known_files()[status_of(file).st_ino] = {physical.charge, physical.storage};
}

}  // namespace

int export_to_file(const Physical& physical) {
  require(physical.exportable);
  const int file = physical.storage->share();
  const Trailer trailer{.device = physical.charge->device, .rdma = physical.rdma};
  require(pwrite(file, &trailer, sizeof trailer, static_cast<off_t>(physical.charge->bytes)) ==
              ssize_t{sizeof trailer},
          cudaErrorOperatingSystem);
  remember(file, physical);
  const int exported = dup(file);
  require(exported >= 0, cudaErrorOperatingSystem);
  return exported;
}

Physical import_from_file(int file) {
  const struct stat status = status_of(file);
  Trailer trailer;
  const off_t end = status.st_size - off_t{sizeof trailer};
  require(end > 0 && pread(file, &trailer, sizeof trailer, end) == ssize_t{sizeof trailer} &&
          trailer.mark == Trailer::signature);
  const int device = checked_device(trailer.device);
  const auto bytes = static_cast<std::size_t>(end);

  const Known& known = known_files()[status.st_ino];
  Physical physical{known.charge.lock(), known.storage.lock(), trailer.rdma != 0};
  if (!physical.charge) physical.charge = std::make_shared<Charge>(device, bytes);
  if (!physical.storage) physical.storage = std::make_shared<Storage>(bytes, file);
  remember(file, physical);
  return physical;
}

}  // namespace gpubuf::sim::detail
