// A whole job: from the path of a cached safetensors file to its tensors on the device. Freeing is
// not timed. GPUBUF_BENCH_SAFETENSORS names a file to take in place of a made-up one.
#include <sys/mman.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <gpubuf/safetensors.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "groups/groups.hpp"
#include "support/bounce.hpp"

namespace bench {
namespace {

namespace fs = std::filesystem;

/// 300 tensors, whose sizes are log-uniform from 4 KiB to 64 MiB.
void save_model(const fs::path& path, const gpubuf::Stream& stream) {
  constexpr std::size_t count = 300;
  constexpr std::size_t largest = 64 * mib / sizeof(std::uint64_t);
  std::vector<std::uint64_t> words(largest + count);
  std::iota(words.begin(), words.end(), std::uint64_t{1});
  const auto source = gpubuf::to_device(words, stream);
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> halvings(0, 14);
  gpubuf::TensorViews tensors;
  for (std::size_t i = 0; i < count; ++i) {
    const auto size = static_cast<std::size_t>(largest / std::exp2(halvings(random)));
    tensors["layer." + std::to_string(i)] = gpubuf::TensorView::of(source.subview(i, size));
  }
  gpubuf::save_safetensors(path, tensors, stream);
}

class Model {
public:
  explicit Model(const gpubuf::Stream& stream) {
    const char* const given = std::getenv("GPUBUF_BENCH_SAFETENSORS");
    is_temporary_ = given == nullptr;
    path_ = is_temporary_ ? fs::temp_directory_path() / ("gpubuf-bench-" + std::to_string(getpid()))
                          : fs::path(given);
    if (is_temporary_) save_model(path_, stream);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() {
    if (is_temporary_) unlink(path_.c_str());
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

private:
  fs::path path_;
  bool is_temporary_;
};

std::shared_ptr<const std::byte> map(const gpubuf::File& file, int flags = 0) {
  const std::size_t bytes = file.size();
  void* const data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | flags, file.descriptor(), 0);
  if (data == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<const std::byte*>(data), [=](const std::byte*) { munmap(data, bytes); }};
}

void require_equal(const std::byte* device, const std::byte* host, std::size_t bytes) {
  std::vector<std::byte> part(std::min(bytes, 64 * mib));
  for (std::size_t at = 0; at < bytes; at += part.size()) {
    const std::size_t size = std::min(part.size(), bytes - at);
    copy_and_wait(part.data(), device + at, size, cudaMemcpyDeviceToHost);
    if (std::memcmp(part.data(), host + at, size) != 0) throw std::runtime_error("wrong bytes");
  }
}

void require_equal(const gpubuf::Tensors& tensors, const std::byte* file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file, sizeof length);
  const auto* const text = reinterpret_cast<const char*>(file + sizeof length);
  auto header = nlohmann::json::parse(text, text + length);
  header.erase("__metadata__");
  for (const auto& entry : header.items()) {
    const auto [begin, end] = entry.value().at("data_offsets").get<std::array<std::size_t, 2>>();
    require_equal(tensors.at(entry.key()).data.data(), file + sizeof length + length + begin,
                  end - begin);
  }
}

/// Each thread reads pieces into two pinned slots of its own, and uploads them on its own stream.
class Readers {
public:
  explicit Readers(unsigned threads) : crew_(threads), lanes_(threads) {}

  void load(int descriptor, std::byte* device, std::size_t bytes) {
    std::atomic<std::size_t> next{0};
    crew_.run([&](unsigned member) {
      const Lane& lane = lanes_[member];
      for (std::size_t at = 0, turn = 0; (at = next.fetch_add(piece)) < bytes; turn ^= 1U) {
        const std::size_t size = std::min(piece, bytes - at);
        std::byte* const slot = lane.slots.get() + turn * piece;
        check(cudaEventSynchronize(lane.emptied[turn].get()), "cudaEventSynchronize");
        if (pread(descriptor, slot, size, static_cast<off_t>(at)) != static_cast<ssize_t>(size)) {
          throw std::runtime_error("pread fell short");
        }
        copy_on(lane.stream.get(), device + at, slot, size);
        check(cudaEventRecord(lane.emptied[turn].get(), lane.stream.get()), "cudaEventRecord");
      }
      synchronize(lane.stream.get());
    });
  }

private:
  static constexpr std::size_t piece = 2 * mib;  // gave 48 GB/s on an H200, and 512 KiB gave 29

  struct Lane {
    RawStream stream = make_stream();
    PinnedMemory slots = malloc_pinned(2 * piece);
    std::array<RawEvent, 2> emptied{make_event(), make_event()};
  };

  Crew crew_;
  std::vector<Lane> lanes_;
};

std::vector<Result> compare() {
  const auto stream = gpubuf::Stream::create();
  const Model model(stream);
  const auto file = gpubuf::File::open(model.path());
  const std::size_t bytes = file.size();
  const auto contents = map(file, MAP_POPULATE);  // which also brings it into the page cache

  const gpubuf::DevicePool pool;
  const auto load = [&] {
    gpubuf::Tensors tensors = gpubuf::load_safetensors(model.path(), stream, {.pool = pool});
    stream.synchronize();
    return tensors;
  };
  const auto ours = [&](const char* name, bool cold) {
    const auto sample = [&, cold](std::size_t) {
      if (cold) stream.synchronize(), pool.trim();
      gpubuf::Tensors tensors;
      return timed([&] { tensors = load(); });
    };
    return Contender{.name = name,
                     .sample = sample,
                     .begin = [&] { require_equal(load(), contents.get()); },
                     .operations = 1};
  };

  // The baselines parse nothing, and put the whole file in one allocation that is made beforehand.
  const DeviceMemory device = malloc_device(bytes);
  const auto baseline = [&](const char* name, const std::function<void()>& work) {
    const auto verify = [&, work] {
      check(cudaMemset(device.get(), 0, bytes), "cudaMemset");
      synchronize_device();
      work();
      require_equal(device.get(), contents.get(), bytes);
    };
    return Contender{.name = name,
                     .sample = [work](std::size_t) { return timed(work); },
                     .begin = verify,
                     .operations = 1};
  };
  const PinnedMemory pinned = malloc_pinned(bytes);
  std::memcpy(pinned.get(), contents.get(), bytes);
  const auto upload = [&](const std::byte* from) {
    copy_and_wait(device.get(), from, bytes, cudaMemcpyHostToDevice);
  };
  Readers readers(std::clamp(std::thread::hardware_concurrency(), 2U, 16U) - 1);

  return measure(
      {ours("gpubuf", false), ours("gpubuf, empty pool", true),
       baseline("mmap+cudaMemcpy", [&] { upload(map(file).get()); }),
       baseline("pread threads", [&] { readers.load(file.descriptor(), device.get(), bytes); }),
       baseline("cudaMemcpy pinned", [&] { upload(pinned.get()); })},
      job_plan);
}

}  // namespace

void run_safetensors_job(Report& report) { report.row("jobs/safetensors", 0, compare); }

}  // namespace bench
