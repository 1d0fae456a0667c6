// Many small copies at once.
#include <fmt/format.h>

#include "groups/groups.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

constexpr std::size_t piece_count = 4096;

enum class Memory { pageable, pinned, device };

struct Case {
  Memory memory;  // of the end that is not the device buffer
  Direction direction;
  Cache cache;
  std::size_t bytes;
};

/// What the baselines are given.
struct Lists {
  std::vector<void*> to;
  std::vector<void*> from;
  std::vector<std::size_t> sizes;
  cudaMemcpyKind kind;
};

void copy_in_loop(Lists& lists, cudaStream_t stream) {
  for (std::size_t i = 0; i < piece_count; ++i) {
    check(cudaMemcpyAsync(lists.to[i], lists.from[i], lists.sizes[i], lists.kind, stream),
          "cudaMemcpyAsync");
  }
}

#if CUDART_VERSION >= 12080
void copy_in_batch(Lists& lists, cudaStream_t stream) {
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  std::size_t first = 0;
#if CUDART_VERSION >= 13000
  const cudaError_t code =
      cudaMemcpyBatchAsync(lists.to.data(), lists.from.data(), lists.sizes.data(), piece_count,
                           &attributes, &first, 1, stream);
#else
  std::size_t failed = 0;
  const cudaError_t code =
      cudaMemcpyBatchAsync(lists.to.data(), lists.from.data(), lists.sizes.data(), piece_count,
                           &attributes, &first, 1, &failed, stream);
#endif
  check(code, "cudaMemcpyBatchAsync");
}
#endif

class Batches {
public:
  Batches(Area& area, const Case& work) : area_(area), case_(work) {}

  std::vector<Result> run() {
    std::vector<Contender> contenders{
        contender("gpubuf", true, [this](std::size_t offset) { return submit(offset, false); }),
        contender("gpubuf with add", true,
                  [this](std::size_t offset) { return submit(offset, true); }),
        contender("cudaMemcpyAsync loop", false,
                  [this](std::size_t offset) { return baseline(offset, copy_in_loop); })};
#if CUDART_VERSION >= 12080
    contenders.push_back(contender("cudaMemcpyBatchAsync", false, [this](std::size_t offset) {
      return baseline(offset, copy_in_batch);
    }));
#endif
    return measure(contenders, {.warm_up = 0, .budget_seconds = 0.03});
  }

private:
  // The gaps keep neighbouring pieces from being merged into one copy.
  [[nodiscard]] std::size_t stride() const { return 2 * case_.bytes; }
  [[nodiscard]] bool down() const { return case_.direction == Direction::down; }

  [[nodiscard]] std::byte* device_end(bool ours) const {
    return ours ? area_.our_device.data() : area_.driver_device.get();
  }
  [[nodiscard]] std::byte* other_end(bool ours) const {
    if (case_.memory == Memory::device) return area_.reference.get();
    if (case_.memory == Memory::pageable) return area_.pageable.get();
    return ours ? area_.our_pinned.data() : area_.driver_pinned.get();
  }

  Contender contender(const char* name, bool ours, const std::function<Timing(std::size_t)>& copy) {
    const auto sample = [=, this](std::size_t count) {
      const std::size_t window = piece_count * stride();
      if (case_.cache == Cache::hot) copy(0);  // untimed, as for a single copy
      Timing total;
      for (std::size_t i = 0; i < count; ++i) {
        if (case_.cache == Cache::hot) {
          for (std::size_t at = 0; at < window; at += stride()) {
            touch({other_end(ours) + at, case_.bytes});
          }
        }
        total.wall += copy(area_.walk.next(window, Area::bytes, case_.cache)).wall;
      }
      return total;
    };
    const auto verify = [=, this] {
      std::byte* const to = down() ? other_end(ours) : device_end(ours);
      area_.verify({{to, !down(), 0, case_.bytes, piece_count, stride()}}, [&] { copy(0); });
    };
    return {name, sample, verify};
  }

  void add_pieces(std::size_t offset) {
    const auto reference = gpubuf::borrow(area_.reference.get(), Area::bytes, 0);
    std::byte* const host = other_end(true);
    batch_.clear();
    for (std::size_t i = 0; i < piece_count; ++i, offset += stride()) {
      const auto view = area_.our_device.subview(offset, case_.bytes);
      if (case_.memory == Memory::device) {
        batch_.add(reference.subview(offset, case_.bytes), view);
      } else if (down()) {
        batch_.add(view, std::span(host + offset, case_.bytes));
      } else {
        batch_.add(std::span(host + offset, case_.bytes), view);
      }
    }
  }

  Timing submit(std::size_t offset, bool time_adding) {
    if (!time_adding) add_pieces(offset);
    return timed([&] {
      if (time_adding) add_pieces(offset);
      batch_.submit(area_.stream);
      area_.stream.synchronize();
    });
  }

  Timing baseline(std::size_t offset, void (*copy)(Lists&, cudaStream_t)) const {
    Lists lists{{}, {}, std::vector<std::size_t>(piece_count, case_.bytes), cudaMemcpyHostToDevice};
    for (std::size_t i = 0; i < piece_count; ++i, offset += stride()) {
      lists.to.push_back(device_end(false) + offset);
      lists.from.push_back(other_end(false) + offset);
    }
    if (case_.memory == Memory::device) lists.kind = cudaMemcpyDeviceToDevice;
    if (down()) {
      lists.to.swap(lists.from);
      lists.kind = cudaMemcpyDeviceToHost;
    }
    return timed([&] {
      copy(lists, area_.stream);
      synchronize(area_.stream);
    });
  }

  Area& area_;
  Case case_;
  gpubuf::CopyBatch batch_;
};

}  // namespace

void run_batch(Report& report, LazyArea& area) {
  const auto sweep = [&](const char* name, Memory memory, Direction direction, Cache cache) {
    for (const std::size_t bytes : {std::size_t{256}, 4 * kib, 64 * kib}) {
      if (cache == Cache::hot && bytes == 64 * kib) continue;  // no cache holds that much
      const Case work{memory, direction, cache, bytes};
      report.row(fmt::format("batch/{}/{}/{}/{}", name, name_of(direction), name_of(cache),
                             size_name(bytes)),
                 piece_count * bytes, [&] { return Batches(area.get(), work).run(); });
    }
  };
  for (const Direction direction : {Direction::up, Direction::down}) {
    sweep("pageable", Memory::pageable, direction, Cache::cold);
    sweep("pageable", Memory::pageable, direction, Cache::hot);
    sweep("pinned", Memory::pinned, direction, Cache::cold);
  }
  sweep("device", Memory::device, Direction::across, Cache::cold);
}

}  // namespace bench
