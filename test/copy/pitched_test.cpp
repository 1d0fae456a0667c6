// Images and volumes.
#include <gpubuf/pitched.hpp>
#include <optional>
#include <random>

#include "lifetime/helpers.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/staging.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Image = PitchedBuffer<int, 2>;
using Tile = PitchedView<int, 2>;

template <class From, class To>
concept Copies = requires(From&& from, To&& to, const Stream& stream) {
  copy_async(std::forward<From>(from), std::forward<To>(to), stream);
};

static_assert(std::is_trivially_copyable_v<Tile>);
static_assert(std::convertible_to<Image&, Tile> &&
              std::convertible_to<Image&, PitchedView<const int, 2>>);
static_assert(!std::convertible_to<const Image&, Tile> && !std::convertible_to<Image, Tile> &&
              !std::convertible_to<Image, PitchedView<const int, 2>>);
static_assert(Copies<Image, Tile> && Copies<const Image&, std::vector<int>&>);
static_assert(!Copies<Tile, const Image&> && !Copies<Tile, Image> &&
              !Copies<Tile, std::vector<int>>);
static_assert(!Copies<Tile, PitchedView<float, 2>> && !Copies<Tile, PitchedView<int, 3>> &&
              !Copies<std::vector<int>&, PitchedSpan<int, 2>>);

TEMPLATE_LIST_TEST_CASE("a pitched buffer has rows that suit a texture", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto policy = make_policy<TestType>();
  const Owner<TestType> in_the_way(1, stream, policy);
  const int height = 5;
  PitchedBuffer<Blob<12, 4>, 3, TestType> volume({2, height, 130}, stream, policy);
  CHECK((volume.extent(0) == 2 && volume.extent(1) == 5 && volume.extent(2) == 130));
  CHECK(is_aligned(volume.data(), 512));
  CHECK(volume.pitch_bytes() == 3072);
  const cudaPitchedPtr pointer = volume.subview({1, 1, 1}, {1, 2, 3}).pitched_ptr();
  CHECK(pointer.ptr == volume.view().row(1, 1) + 1);
  CHECK((pointer.pitch == 3072 && pointer.xsize == 36 && pointer.ysize == 5));

  const auto values = pattern<Blob<12, 4>>(volume.size());
  copy_async(values, volume, stream);
  const auto moved = std::move(volume);
  CHECK(same_bytes(to_host(moved, stream), values));
  CHECK(same_bytes(to_host(moved.slice(1), stream), std::span(values).subspan(650)));
}

/// Memory of one kind, with a box laid at random in it and a copy on the host as the model.
template <detail::Element T>
class Block {
public:
  enum Kind { device, pageable, pooled, outside, kinds };

  Block(Kind kind, PitchedExtents<3> extents, std::mt19937& random, const Stream& stream)
      : kind_(kind), extents_(extents), stream_(stream) {
    const auto gap = [&] { return random() % 3 == 0 ? 0 : random() % 9; };
    pitch_ = extents[2] + gap();
    slice_ = pitch_ * extents[1] + gap();
    start_ = gap();
    model = pattern<T>(start_ + slice_ * extents[0], random());
    if (kind == device) device_ = to_device(model, stream);
    if (kind == pageable) host_ = pageable_ = model;
    if (kind == pooled) host_ = pooled_ = PinnedBuffer<T>::from(model);
    if (kind != outside) return;
    void* data = nullptr;
    check_cuda(cudaMallocHost(&data, model.size() * sizeof(T)));
    outside_.reset(data, cudaFreeHost);
    host_ = {static_cast<T*>(data), model.size()};
    std::ranges::copy(model, host_.begin());
  }

  PitchedView<T, 3> view() { return over<PitchedView<T, 3>>(device_.subview(start_)); }
  PitchedSpan<T, 3> span() { return over<PitchedSpan<T, 3>>(host_.subspan(start_)); }
  void for_each_row(std::invocable<std::size_t, std::size_t, T*> auto visit) {
    for (std::size_t z = 0; z < extents_[0]; ++z) {
      for (std::size_t y = 0; y < extents_[1]; ++y) visit(z, y, row(z, y));
    }
  }
  T* row(std::size_t z, std::size_t y) { return &model[start_ + z * slice_ + y * pitch_]; }
  bool is_as_modelled() {
    stream_.synchronize();
    return kind_ == device ? same_bytes(to_host(device_, stream_), model)
                           : same_bytes(host_, model);
  }

  std::vector<T> model;

private:
  template <detail::Pitched Range>
  Range over(detail::TransferRange auto range) {
    return {range, extents_, pitch_ * sizeof(T), slice_ * sizeof(T)};
  }

  Kind kind_;
  PitchedExtents<3> extents_;
  Stream stream_;
  std::size_t pitch_;
  std::size_t slice_;
  std::size_t start_;
  DeviceBuffer<T> device_;
  std::vector<T> pageable_;
  PinnedBuffer<T> pooled_;
  std::shared_ptr<void> outside_;
  std::span<T> host_;
};

const PitchedExtents<3> shapes[] = {{1, 1, 7},    {1, 9, 5},    {6, 1, 33},
                                    {3, 4, 16},   {9, 2, 3},    {40, 40, 1},
                                    {1, 1500, 3}, {2, 3, 1000}, {3, 100, 1027}};

TEMPLATE_TEST_CASE("a copy between any two layouts moves the box, and leaves the gaps alone", "",
                   std::uint8_t, std::uint32_t, (Blob<16, 16>)) {
  using B = Block<TestType>;
  const FreshStaging staging({.enabled = GENERATE(true, false)});
  const Stream stream = Stream::create();
  std::mt19937 random(1);
  for (const PitchedExtents<3> extents : shapes) {
    for (int route = 0; route < 2 * B::kinds; ++route) {
      CAPTURE(extents.values, route);
      const auto kind = static_cast<typename B::Kind>(route / 2);
      const bool uploads = route % 2 == 0;
      B from(uploads ? kind : B::device, extents, random, stream);
      B to(uploads ? B::device : kind, extents, random, stream);
      const auto copy = [&](auto source, auto destination) {
        random() % 2 == 0 ? copy_async(source, destination, stream)
                          : copy_sync(source, destination, stream);
      };
      if (kind == B::device) {
        copy(from.view(), to.view());
      } else {
        uploads ? copy(from.span(), to.view()) : copy(from.view(), to.span());
      }
      to.for_each_row([&](std::size_t z, std::size_t y, TestType* row) {
        std::copy_n(from.row(z, y), extents[2], row);
      });
      REQUIRE(to.is_as_modelled());
    }
  }
}

TEMPLATE_TEST_CASE("a fill sets the box, and leaves the gaps alone", "", std::uint8_t,
                   std::uint32_t, Blob<3>, (Blob<16, 16>), Blob<1030>) {
  const Stream stream = Stream::create();
  std::mt19937 random(2);
  for (const PitchedExtents<3> extents : std::span(shapes).first(7)) {
    CAPTURE(extents.values);
    Block<TestType> block(Block<TestType>::device, extents, random, stream);
    const TestType value = pattern<TestType>(1, random())[0];
    fill_async(block.view(), value, stream);
    block.for_each_row([&](auto, auto, TestType* row) { std::fill_n(row, extents[2], value); });
    REQUIRE(block.is_as_modelled());
    fill_bytes_async(block.view(), 0, stream);
    block.for_each_row(
        [&](auto, auto, TestType* row) { std::fill_n(row, extents[2], TestType()); });
    REQUIRE(block.is_as_modelled());
  }
}

TEST_CASE("an image that is longer than its ring goes up and down") {
  const FreshStaging staging({.max_bytes = 2 * mib});
  const Stream stream = Stream::create();
  const std::size_t height = 1000;
  const std::size_t width = 1531;
  const auto pixels = pattern<float>(height * width);
  PitchedBuffer<float, 2> image({height, width}, stream);
  copy_async(pixels, image, stream);
  CHECK(same_bytes(to_host(image, stream), pixels));
}

TEST_CASE("parts of one volume are copied unless they share an element") {
  const Stream stream = Stream::create();
  auto memory = DeviceBuffer<int>::zeroed(1000, stream);
  const PitchedView<int, 3> volume(memory, {5, 5, 5}, GENERATE(0U, 28U));
  std::mt19937 random(3);
  for (int i = 0; i < 500; ++i) {
    std::array<std::size_t, 3> size{};
    std::array<std::size_t, 3> from{};
    std::array<std::size_t, 3> to{};
    bool meet = true;
    for (std::size_t d = 0; d < 3; ++d) {
      size[d] = 1 + random() % 5;
      from[d] = random() % (6 - size[d]);
      to[d] = random() % (6 - size[d]);
      meet &= std::max(from[d], to[d]) - std::min(from[d], to[d]) < size[d];
    }
    CAPTURE(size, from, to);
    const std::string message = message_of<std::invalid_argument>(
        [&] { copy_async(volume.subview(from, size), volume.subview(to, size), stream); });
    REQUIRE((message.find("overlap") != std::string::npos) == meet);
  }
}

TEST_CASE("a bad shape is refused with its numbers") {
  const Stream stream = Stream::create();
  Image image({30, 40}, stream);
  Image turned({40, 30}, stream);
  std::vector<int> host(1199);
  DeviceBuffer<int> flat(100, stream);
  using std::invalid_argument;
  CHECK_REFUSED(invalid_argument, Mentions("(30, 40)", "(40, 30)"),
                copy_async(image, turned, stream));
  CHECK_REFUSED(invalid_argument, Mentions("(30, 40)", 1199), copy_async(host, image, stream));
  CHECK_REFUSED(std::out_of_range, Mentions("(29, 0)", "(2, 1)", "(30, 40)"),
                image.subview({29, 0}, {2, 1}));
  CHECK_THROWS_AS(image.subview({-1, 0}, {2, 1}), std::out_of_range);
  CHECK_REFUSED(invalid_argument, Mentions(440, 400), Tile(flat, {11, 10}));
  CHECK_REFUSED(invalid_argument, Mentions("overlap", 36), Tile(flat, {2, 10}, 36));
  CHECK_REFUSED(invalid_argument, Mentions("alignment", 42), Tile(flat, {2, 10}, 42));
  CHECK_THROWS_AS(Image({-1, 4}, stream), std::length_error);
  CHECK_THROWS_AS(Image({SIZE_MAX / 512, 4}, stream), std::length_error);

  const Tile tile = image;
  image.reset();
  CHECK_REFUSED(invalid_argument, Mentions("ended"), fill_async(tile, 0, stream));
  CHECK_REFUSED(invalid_argument, Mentions("ended"), to_host(tile, stream));
}

TEST_CASE("an empty image is valid everywhere") {
  const Stream stream = Stream::create();
  Image whole({3, 4}, stream);
  Image none;
  Image flat({0, 4}, stream);
  Image thin({3, 0}, stream);
  for (const Tile tile : {none.view(), flat.view(), thin.view(), whole.subview({3, 1}, {0, 2})}) {
    fill_async(tile, 1, stream);
    copy_async(tile, tile, stream);
    CHECK(to_host(tile, stream).empty());
  }
}

TEST_CASE("a view can be laid over the memory of cudaMallocPitch") {
  const Stream stream = Stream::create();
  cudaPitchedPtr pointer{nullptr, 0, 120, 4};
  REQUIRE_CUDA(cudaMallocPitch(&pointer.ptr, &pointer.pitch, 120, 8));
  const std::shared_ptr<void> owner(pointer.ptr, cudaFree);
  const PitchedView<Blob<12, 4>, 3> volume(pointer, {2, 3, 10});
  const auto values = pattern<Blob<12, 4>>(volume.size());
  copy_sync(values, volume, stream);
  std::vector<Blob<12, 4>> second(30);
  REQUIRE_CUDA(cudaMemcpy2D(second.data(), 120, static_cast<char*>(pointer.ptr) + 4 * pointer.pitch,
                            pointer.pitch, 120, 3, cudaMemcpyDefault));
  CHECK(same_bytes(second, std::span(values).subspan(30)));
  CHECK_REFUSED(std::invalid_argument, Mentions("strides", 12), volume.strides());
}

TEST_CASE("a tile protects its image on another stream, and in a graph") {
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  PinnedVector<int> seen(64);
  PitchedBuffer<int, 3> volume({8, 9, 10}, home, pool);
  const auto face = volume.subview({0, 0, 3}, {8, 8, 1});
  fill_async(volume, original, home);
  std::optional<Graph> graph;
  const bool captures = GENERATE(false, true);
  if (captures) graph.emplace(other, [&] { copy_async(face, seen, other); });
  Hold hold(other);
  captures ? graph->launch(other) : copy_async(face, seen, other);
  volume.reset();
  PitchedBuffer<int, 3> next({8, 9, 10}, home, pool);
  fill_async(next, marker, home);
  let_run(home);
  hold.release();
  other.synchronize();
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("an mdspan has a view's extents and strides") {
  const Stream stream = Stream::create();
  PitchedBuffer<int, 3> volume({4, 5, 6}, stream);
  const auto part = as_mdspan(volume.subview({1, 2, 3}, {2, 3, 1}));
  CHECK(part.data_handle() == volume.data() + 640 + 256 + 3);
  CHECK((part.extent(0) == 2 && part.extent(1) == 3 && part.extent(2) == 1));
  CHECK((part.stride(0) == 640 && part.stride(1) == 128 && part.stride(2) == 1));

  std::vector<int> host{0, 1, 2, 3, 4, 5};
  const PitchedSpan<int, 2> rows(host, {2, 2}, 3 * sizeof(int));
  CHECK((rows(1, 1) == 4 && as_mdspan(rows)(1, 0) == 3));
}

}  // namespace
}  // namespace gpubuf::test::lifetime
