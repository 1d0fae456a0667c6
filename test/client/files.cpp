#include <array>
#include <gpubuf/file.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/safetensors.hpp>
#include <gpubuf/transfer.hpp>
#include <span>
#include <utility>
#include <vector>

#include "client.hpp"

using namespace gpubuf;

namespace {

struct Weight {
  float value;
};

}  // namespace

template <>
inline constexpr std::optional<Dtype> gpubuf::dtype_of<Weight> = Dtype::f32;

static_assert(dtype_of<float> == Dtype::f32 && !dtype_of<client::Scratch>);
static_assert(max_safetensors_header >= 100'000'000 && max_tensor_dimensions >= 64);
static_assert(std::same_as<Tensors, TensorMap<Tensor>>);

namespace {

const std::vector<float> values{1, 2, 3, 4};

void use_transfers(const Stream& s) {
  DeviceBuffer<float> x(4, s);
  std::vector<float> vector = values, back(4);
  start_copy(std::move(vector), x, s);
  const Transfer t = start_copy(x, back, s);
  t.wait();
  EXPECT(t.ready() && back == values && Transfer().ready());

  const client::Scratch scratch;
  const File file = File::create(scratch.path);
  DeviceBuffer<float> y(4, s);
  Transfer u = start_copy(x, file.range(0, 16), s);
  u.wait();
  u = start_copy(file.range(), y, s);
  EXPECT(to_host(y, s) == values);
}

void use_plain_files(const Stream& s) {
  const client::Scratch scratch;
  DeviceBuffer<float> x = to_device(values, s);
  const File out = File::create(scratch.path, FileOptions{.io_mode = IoMode::cached});
  copy_sync(x, out.range(0, x.size_bytes()), s);
  copy_async(x, File::open_for_update(scratch.path).range(16, 16), s);
  out.sync();

  const File in = File::open(scratch.path);
  EXPECT(in.size() == 32 && in.path() == scratch.path.string());
  const FileRange part = File::from_descriptor(in.descriptor()).range().subrange(8, 16);
  EXPECT(part.offset() == 8 && part.size_bytes() == 16 && part.io_mode() == IoMode::automatic);
  const std::vector<float> middle{3, 4, 1, 2};
  EXPECT(to_host(to_device<float>(part, s), s) == middle);
  EXPECT(to_host(to_device<float>(part, s, Malloc()), s) == middle);
  EXPECT(to_device(part, s, DevicePool::default_pool()).size() == 16);
  copy_async(part, x, s);
  EXPECT(to_host(x, s) == middle);

  bool finished = false;
  const ProgressCallback note = [&](std::size_t done, std::size_t total) {
    finished = done == total;
  };
  copy_sync(in.range(0, 16).with_io_mode(IoMode::direct).with_progress(note), x, s);
  EXPECT(finished && to_host(x, s) == values);

  std::array<float, 1> word{7};
  out.write(0, std::as_bytes(std::span(word)));
  CopyBatch batch;
  batch.add(in.range(0, 4), x.subview(0, 1));
  batch.add(x.subview(3), out.range(32, 4));
  batch.submit(s);
  in.read(32, std::as_writable_bytes(std::span(word)));
  EXPECT(read_value(x, 0, s) == 7 && word[0] == 4);
}

void use_safetensors(const Stream& s) {
  const client::Scratch scratch;
  const SharedBuffer<float> x = to_device(values, s).share();
  TensorViews views{{"weight", TensorView::of(x, TensorShape{2, 2})}};
  views.metadata = TensorMetadata{{"format", "pt"}};
  const TensorView& view = views.at("weight");
  EXPECT(view.dtype == Dtype::f32 && view.shape.size() == 2 && view.data.size() == 16);
  save_safetensors(scratch.path, views, s);

  Tensors tensors = load_safetensors(scratch.path, s);
  const Tensor& weight = tensors.at("weight");
  EXPECT(weight.dtype == Dtype::f32 && weight.shape == view.shape && weight.data.size() == 16);
  EXPECT(weight.as<Weight>().size() == 4 && tensors.metadata.at("format") == "pt");
  tensors["bias"] = Tensor::of(x);
  save_safetensors(scratch.path, tensors, s);

  const TensorInfos infos = list_safetensors(scratch.path);
  EXPECT(infos.at("bias") == TensorInfo{.dtype = Dtype::f32, .shape = {4}, .size_bytes = 16});
  std::size_t read = 0;
  const LoadOptions options{.names = {"bias", "weight"},
                            .filter = [](const std::string& name) { return name == "bias"; },
                            .pool = DevicePool::default_pool(),
                            .io_mode = IoMode::cached,
                            .progress = [&](std::size_t done, std::size_t) { read = done; }};
  tensors = load_safetensors(scratch.path, s, options);
  const SharedBuffer<float> bias = tensors.at("bias").as<float>();
  EXPECT(tensors.size() == 1 && read == 16 && to_host(bias, s) == values);
}

void use_dtypes() {
  using enum Dtype;
  const auto have_bits = [](std::size_t bits, std::initializer_list<Dtype> dtypes) {
    for (const Dtype dtype : dtypes) EXPECT(dtype_bits(dtype) == bits);
  };
  have_bits(4, {f4});
  have_bits(6, {f6_e2m3, f6_e3m2});
  have_bits(8, {boolean, u8, i8, f8_e5m2, f8_e4m3, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz});
  have_bits(16, {i16, u16, f16, bf16});
  have_bits(32, {i32, u32, f32});
  have_bits(64, {c64, f64, i64, u64});
  EXPECT(dtype_name(bf16) == "BF16");
}

}  // namespace

void client::use_files() {
  const Stream stream = Stream::create();
  use_transfers(stream);
  use_plain_files(stream);
  use_safetensors(stream);
  use_dtypes();
}
