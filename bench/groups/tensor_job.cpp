// A whole job: from an open file of tensors to all of them on the device. Freeing is not timed.
#include <stdexcept>

#include "groups/groups.hpp"
#include "jobs/load_tensors.hpp"
#include "support/bounce.hpp"

namespace bench {
namespace {

using File = std::span<const std::byte>;
using Index = std::span<const jobs::TensorEntry>;

struct Loaded {
  std::vector<const std::byte*> tensors;
  std::vector<jobs::Tensor> buffers;
  std::vector<DeviceMemory> blocks;
};

Loaded load_with_gpubuf(File file, Index index, const gpubuf::Stream& stream) {
  Loaded loaded;
  loaded.buffers = jobs::load_tensors(file, index, stream);
  for (const jobs::Tensor& tensor : loaded.buffers) loaded.tensors.push_back(tensor.data());
  stream.synchronize();
  return loaded;
}

Loaded load_plainly(File file, Index index) {
  Loaded loaded;
  for (const jobs::TensorEntry& entry : index) {
    std::byte* const device = loaded.blocks.emplace_back(malloc_device(entry.bytes)).get();
    check(cudaMemcpy(device, &file[entry.offset], entry.bytes, cudaMemcpyHostToDevice),
          "cudaMemcpy");
    loaded.tensors.push_back(device);
  }
  synchronize(nullptr);
  return loaded;
}

/// One allocation for the whole file, so no tensor can be freed by itself.
Loaded load_by_hand(File file, Index index, Bounce& bounce) {
  Loaded loaded;
  std::byte* const device = loaded.blocks.emplace_back(malloc_device(file.size())).get();
  for (std::size_t at = 0, i = 0; at < file.size(); at += Bounce::chunk_bytes, ++i) {
    const Bounce::Side& side = bounce.sides[i % 2];
    synchronize(side.stream.get());
    bounce.upload(side, device + at, &file[at], std::min(Bounce::chunk_bytes, file.size() - at));
  }
  for (const jobs::TensorEntry& entry : index) loaded.tensors.push_back(device + entry.offset);
  for (const Bounce::Side& side : bounce.sides) synchronize(side.stream.get());
  return loaded;
}

std::vector<Result> compare() {
  constexpr std::size_t max_bytes = mib;
  const jobs::TensorFile file(3000, max_bytes);
  const Index index = file.index();
  const PinnedMemory scratch = malloc_pinned(max_bytes);

  const auto contender = [&](const char* name, const std::function<Loaded(File)>& load) {
    const auto sample = [&file, load](std::size_t) {
      std::shared_ptr<const std::byte> mapping;
      Loaded loaded;
      return timed([&] {
        mapping = file.map();
        loaded = load({mapping.get(), file.bytes()});
      });
    };
    const auto verify = [&, load] {
      const auto mapping = file.map();
      const Loaded loaded = load({mapping.get(), file.bytes()});
      for (std::size_t i = 0; i < index.size(); ++i) {
        copy_and_wait(scratch.get(), loaded.tensors[i], index[i].bytes, cudaMemcpyDeviceToHost);
        if (std::memcmp(scratch.get(), mapping.get() + index[i].offset, index[i].bytes) != 0) {
          throw std::runtime_error("a tensor has wrong bytes");
        }
      }
    };
    return Contender{.name = name, .sample = sample, .begin = verify, .operations = 1};
  };

  const auto stream = gpubuf::Stream::create();
  Bounce one(1);
  Bounce eight(8);
  return measure(
      {contender("gpubuf", [&](File bytes) { return load_with_gpubuf(bytes, index, stream); }),
       contender("plain", [&](File bytes) { return load_plainly(bytes, index); }),
       contender("by hand", [&](File bytes) { return load_by_hand(bytes, index, one); }),
       contender("by hand, 8 threads",
                 [&](File bytes) { return load_by_hand(bytes, index, eight); })},
      job_plan);
}

}  // namespace

void run_tensor_job(Report& report) { report.row("jobs/load-tensors", 0, compare); }

}  // namespace bench
