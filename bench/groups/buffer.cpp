// The everyday buffer: small lists that grow, kernel launches, and images and volumes.
#include <algorithm>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <numeric>
#include <stdexcept>

#include "groups/groups.hpp"
#include "support/count.hpp"

namespace bench {
namespace {

using Word = unsigned;
using List = gpubuf::DeviceBuffer<Word>;
using gpubuf::PitchedExtents;

constexpr std::size_t list_count = 4096;
constexpr std::size_t appends = 200;
constexpr std::size_t piece = 16;
constexpr std::size_t cube = 512;

void require(bool holds) {
  if (!holds) throw std::runtime_error("the result has wrong bytes");
}

/// `add` is given a list, how many words it holds so far, and those to add.
template <std::invocable<List&, std::size_t, gpubuf::DeviceView<const Word>> Add>
Contender growing(std::string name, const List& source, Add add) {
  const auto sample = [&source, add, pool = gpubuf::DevicePool()](std::size_t) {
    const gpubuf::Stream& stream = source.stream();
    std::vector<List> lists;
    for (std::size_t i = 0; i < list_count; ++i) lists.emplace_back(0, stream, pool);
    const Timing timing = timed([&] {
      for (std::size_t size = 0; size < source.size(); size += piece) {
        for (List& list : lists) add(list, size, source.subview(size, piece));
      }
      stream.synchronize();
    });
    const auto expected = to_host(source, stream);
    for (const List& list : lists)
      require(to_host(list.subview(0, source.size()), stream) == expected);
    return timing;
  };
  return {.name = std::move(name), .sample = sample, .operations = 1};
}

std::vector<Result> lists() {
  const gpubuf::Stream stream = gpubuf::Stream::create();
  std::vector<Word> words(appends * piece);
  std::iota(words.begin(), words.end(), 1);
  const List source = to_device(words, stream);
  const auto ours = [&](List& list, std::size_t, auto more) { append(list, more, stream); };
  const auto by_hand = [&](List& list, std::size_t size, auto more) {
    if (size + more.size() > list.size()) list.resize(std::max(2 * size, size + more.size()));
    copy_async(more, list.subview(size, more.size()), stream);
  };
  return measure({growing("gpubuf", source, ours), growing("doubling by hand", source, by_hand)},
                 {.warm_up = 0, .rounds = 3});
}

std::vector<Result> launches() {
  const gpubuf::Stream stream = gpubuf::Stream::create();
  const List one = List::filled(1, 1, stream);
  List total = List::zeroed(1, stream);
  // Fewer than the stream's queue holds, so that the GPU does not set the pace.
  const auto contender = [&](std::string name, auto queue) {
    const auto sample = [&, queue](std::size_t count) {
      fill_async(total, 0, stream);
      stream.synchronize();
      const Timing timing = timed([&] { queue(one, total, count, stream); });
      require(read_value(total, 0, stream) == count);
      return timing;
    };
    return Contender{.name = std::move(name), .sample = sample, .operations = 500};
  };
  return measure({contender("gpubuf", count_by_launch), contender("<<<>>>", count_by_chevrons)},
                 {.rounds = 41});
}

/// A volume on the device twice, for gpubuf and for CUDA, and its words on the host.
struct Volumes {
  explicit Volumes(PitchedExtents<3> extents) : ours(extents, stream), words(ours.size()) {
    check(cudaMalloc3D(&theirs, {extents[2] * sizeof(Word), extents[1], extents[0]}),
          "cudaMalloc3D");
    owner.reset(static_cast<std::byte*>(theirs.ptr));
    std::iota(words.begin(), words.end(), 1);
    copy_sync(words, ours, stream);
    copy_in_cuda(words, {0, 0, 0}, extents, true);
  }

  /// Between dense host memory and a box of the second volume, until the bytes have arrived.
  void copy_in_cuda(std::span<Word> host, PitchedExtents<3> origin, PitchedExtents<3> box,
                    bool up) const {
    const std::size_t width = box[2] * sizeof(Word);
    const cudaPitchedPtr dense{host.data(), width, width, box[1]};
    cudaMemcpy3DParms copy{};
    copy.srcPtr = up ? dense : theirs;
    copy.dstPtr = up ? theirs : dense;
    (up ? copy.dstPos : copy.srcPos) = cudaPos{origin[2] * sizeof(Word), origin[1], origin[0]};
    copy.extent = {width, box[1], box[0]};
    copy.kind = up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (ours.extent(0) > 1) {
      check(cudaMemcpy3D(&copy), "cudaMemcpy3D");
    } else {
      check(cudaMemcpy2D(copy.dstPtr.ptr, copy.dstPtr.pitch, copy.srcPtr.ptr, copy.srcPtr.pitch,
                         width, box[1], copy.kind),
            "cudaMemcpy2D");
    }
    if (up) synchronize(nullptr);
  }

  gpubuf::Stream stream = gpubuf::Stream::create();
  gpubuf::PitchedBuffer<Word, 3> ours;
  std::vector<Word> words;
  cudaPitchedPtr theirs{};
  DeviceMemory owner;
};

Contender verified(std::string name, const std::function<void()>& copy,
                   std::function<void()> verify) {
  Contender contender = repeating(std::move(name), copy);
  contender.begin = std::move(verify);
  return contender;
}

std::vector<Result> whole(PitchedExtents<3> extents, bool up) {
  Volumes volumes(extents);
  std::vector<Word> back(volumes.words.size());
  const auto ours = [&](bool uploads) {
    uploads ? copy_sync(volumes.words, volumes.ours, volumes.stream)
            : copy_sync(volumes.ours, back, volumes.stream);
  };
  const auto theirs = [&](bool uploads) {
    volumes.copy_in_cuda(uploads ? volumes.words : back, {0, 0, 0}, extents, uploads);
  };
  const auto contender = [&](std::string name, auto copy) {
    return verified(
        std::move(name), [=] { copy(up); },
        [&, copy] {
          for (Word& word : volumes.words) ++word;
          copy(true);
          copy(false);
          require(back == volumes.words);
        });
  };
  return measure({contender("gpubuf", ours),
                  contender(extents[0] > 1 ? "cudaMemcpy3D" : "cudaMemcpy2D", theirs)});
}

std::vector<Result> face(std::size_t axis) {
  Volumes volumes({cube, cube, cube});
  PitchedExtents<3> origin;
  PitchedExtents<3> box{cube, cube, cube};
  origin.values[axis] = cube - 1;
  box.values[axis] = 1;
  const auto part = volumes.ours.subview(origin, box);
  const auto model =
      gpubuf::PitchedSpan<Word, 3>(volumes.words, {cube, cube, cube}).subview(origin, box);
  std::vector<Word> expected;
  for (std::size_t z = 0; z < box[0]; ++z) {
    for (std::size_t y = 0; y < box[1]; ++y)
      expected.insert(expected.end(), model.row(z, y), model.row(z, y) + box[2]);
  }

  std::vector<Word> pageable(part.size());
  gpubuf::PinnedVector<Word> pinned(part.size());
  const auto ours = [&](std::span<Word> host) { copy_sync(part, host, volumes.stream); };
  const auto theirs = [&](std::span<Word> host) { volumes.copy_in_cuda(host, origin, box, false); };
  const auto contender = [&](std::string name, auto copy, std::span<Word> host) {
    return verified(
        std::move(name), [=] { copy(host); },
        [&, copy, host] {
          std::ranges::fill(host, 0);
          copy(host);
          require(std::ranges::equal(host, expected));
        });
  };
  return measure({contender("gpubuf pageable", ours, pageable),
                  contender("cudaMemcpy3D pageable", theirs, pageable),
                  contender("gpubuf pinned", ours, pinned),
                  contender("cudaMemcpy3D pinned", theirs, pinned)});
}

}  // namespace

void run_buffer(Report& report) {
  report.row("buffer/lists", 0, lists);
  report.row("buffer/launch", 0, launches);
  // The widths leave a gap after each row.
  const std::pair<std::string, PitchedExtents<3>> shapes[] = {{"image", {1, 16768, 16010}},
                                                              {"volume", {512, 525, 1000}}};
  for (const auto& shape : shapes) {
    const PitchedExtents<3> extents = shape.second;
    for (const bool up : {true, false}) {
      report.row("buffer/" + shape.first + (up ? "/up/1GiB" : "/down/1GiB"),
                 extents[0] * extents[1] * extents[2] * sizeof(Word),
                 [=] { return whole(extents, up); });
    }
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    report.row(std::string("buffer/face/") + "zyx"[axis], cube * cube * sizeof(Word),
               [=] { return face(axis); });
  }
}

}  // namespace bench
