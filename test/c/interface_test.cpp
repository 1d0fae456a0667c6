// What the C interface does, and what it refuses.
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <tuple>

#include "c/scene.hpp"
#include "support/hold.hpp"

namespace gpubuf::test::c {
namespace {

cudaStream_t raw(gpubuf_stream* stream) {
  cudaStream_t handle = nullptr;
  REQUIRE_OK(gpubuf_stream_get(stream, &handle));
  return handle;
}

void* address(gpubuf_buffer* buffer) {
  void* data = nullptr;
  REQUIRE_OK(gpubuf_buffer_data(buffer, &data));
  return data;
}

Bytes part(const Bytes& all, std::size_t offset, std::size_t size) {
  return {all.data() + offset, all.data() + offset + size};
}

TEST_CASE_METHOD(Scene, "either of C's frees suits either malloc, and no other pointer") {
  CPool own;
  REQUIRE_OK(gpubuf_pool_create(here, nullptr, own.out()));
  gpubuf_pool* const from = GENERATE(false, true) ? own.get() : nullptr;
  cudaStream_t const stream = GENERATE(false, true) ? raw(home) : nullptr;
  void* first = nullptr;
  void* second = nullptr;
  REQUIRE_OK(gpubuf_malloc(from, 1000, &first));
  REQUIRE_OK(gpubuf_malloc_async(from, 1000, stream, &second));
  REQUIRE_CUDA(cudaMemcpyAsync(second, first, 1000, cudaMemcpyDefault, stream));
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("not a live"), gpubuf_free(address(x)));
  REQUIRE_OK(gpubuf_free_async(first, stream));
  REQUIRE_OK(gpubuf_free(second));
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("not a live"), gpubuf_free_async(second, stream));
  REQUIRE_OK(gpubuf_free(nullptr));
}

TEST_CASE_METHOD(Scene, "C's copies and fills keep to their offsets") {
  CBuffer y;
  REQUIRE_OK(gpubuf_buffer_create(pool, 100, home, y.out()));
  REQUIRE_OK(gpubuf_fill_async("ab", 2, y, 0, 100, home));
  REQUIRE_OK(gpubuf_fill_async("xyz", 3, y, 1, 6, home));
  REQUIRE_OK(gpubuf_upload_async("up", y, 8, 2, home));
  REQUIRE_OK(gpubuf_copy_async(x, 'A', y, 11, 3, home));
  std::string seen(15, ' ');
  REQUIRE_OK(gpubuf_download_async(y, 1, seen.data(), seen.size(), home));
  CHECK(seen == "xyzxyzbupaABCab");

  REQUIRE_OK(gpubuf_write_file_async(x, 10, file, 1000, 200, home));
  REQUIRE_OK(gpubuf_file_sync(file));
  std::uint64_t file_size = 0;
  REQUIRE_OK(gpubuf_file_size(file, &file_size));
  CHECK(file_size == 1200);
  REQUIRE_OK(gpubuf_read_file_async(file, 1020, y, 5, 95, home));
  CHECK(part(read(y), 5, 95) == part(data, 30, 95));

  REQUIRE_OK(gpubuf_buffer_resize(x, 8 * mib));
  CHECK(part(read(x), 0, size) == data);
  CHECK(stats().live_bytes == 8 * mib + 100);
}

TEST_CASE_METHOD(Scene, "C's transfers return while their stream is held") {
  CBuffer y;
  REQUIRE_OK(gpubuf_buffer_create(pool, size, home, y.out()));
  Bytes seen(100);
  std::array<CTransfer, 4> steps;
  const auto start_all = [&] {
    REQUIRE_OK(gpubuf_start_upload(data.data(), y, 1, 300, home, steps[0].out()));
    REQUIRE_OK(gpubuf_start_write_file(y, 3, file, 40, 200, home, steps[1].out()));
    REQUIRE_OK(gpubuf_start_read_file(file, 44, y, 1000, 150, home, steps[2].out()));
    REQUIRE_OK(gpubuf_start_download(y, 1008, seen.data(), 100, home, steps[3].out()));
  };
  REQUIRE_OK(gpubuf_write_file_async(x, 0, file, 0, size, home));  // so that it can be read
  Hold hold(raw(home));
  start_all();
  int ready = 1;
  REQUIRE_OK(gpubuf_transfer_ready(steps[3], &ready));
  CHECK(ready == 0);
  hold.release();
  for (const CTransfer& step : steps) REQUIRE_OK(gpubuf_transfer_wait(step));
  REQUIRE_OK(gpubuf_transfer_ready(steps[3], &ready));
  CHECK(ready == 1);
  CHECK(seen == part(data, 2 + 4 + 8, 100));
}

TEST_CASE_METHOD(Scene, "a buffer that C releases is not reused under another stream's work") {
  const bool is_own_work = GENERATE(false, true);
  Hold hold(raw(other));
  if (is_own_work) {
    REQUIRE_OK(gpubuf_buffer_use_on(x, other));
    REQUIRE_CUDA(cudaMemcpyAsync(pinned_data, address(x), size, cudaMemcpyDefault, raw(other)));
    REQUIRE_OK(gpubuf_buffer_done_on(x, other));
  } else {
    REQUIRE_OK(gpubuf_download_async(x, 0, pinned_data, size, other));
  }
  REQUIRE_OK(x.reset());
  REQUIRE_OK(gpubuf_buffer_create(pool, size, home, x.out()));
  REQUIRE_OK(gpubuf_fill_async("!", 1, x, 0, size, home));
  REQUIRE_OK(gpubuf_stream_synchronize(home));
  CHECK_FALSE(hold.timed_out());
  hold.release();
  REQUIRE_OK(gpubuf_stream_synchronize(other));
  CHECK(pinned_bytes() == data);
}

TEST_CASE_METHOD(Scene, "pinned memory that C releases is not reused under announced work") {
  std::size_t bytes = 0;
  REQUIRE_OK(gpubuf_pinned_buffer_size(pinned, &bytes));
  CHECK(bytes == size);
  std::memset(pinned_data, 7, size);
  Hold hold(raw(home));
  REQUIRE_OK(gpubuf_pinned_buffer_use_on(pinned, home));
  REQUIRE_CUDA(cudaMemcpyAsync(address(x), pinned_data, size, cudaMemcpyDefault, raw(home)));
  REQUIRE_OK(gpubuf_pinned_buffer_done_on(pinned, home));
  REQUIRE_OK(pinned.reset());
  REQUIRE_OK(gpubuf_pinned_buffer_create(pinned_pool, size, pinned.out()));
  REQUIRE_OK(gpubuf_pinned_buffer_data(pinned, &pinned_data));
  std::memset(pinned_data, 9, size);
  hold.release();
  CHECK(read(x) == Bytes(size, 7));
}

TEST_CASE_METHOD(Scene, "C borrows streams and memory, and a buffer outlives its other handles") {
  const RawStream own;
  CStream borrowed;
  REQUIRE_OK(gpubuf_stream_borrow(own.get(), borrowed.out()));
  CHECK(raw(borrowed) == own.get());
  CStream legacy;
  REQUIRE_OK(gpubuf_stream_borrow(nullptr, legacy.out()));
  CHECK(raw(legacy) == cudaStreamLegacy);

  CBuffer view;
  REQUIRE_OK(gpubuf_buffer_borrow(static_cast<char*>(address(x)) + 16, 32, view.out()));
  CHECK(read(view) == part(data, 16, 32));
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("borrowed"), gpubuf_buffer_resize(view, 1));
  REQUIRE_OK(view.reset());

  REQUIRE_OK(pool.reset());
  REQUIRE_OK(home.reset());
  REQUIRE_OK(pinned_pool.reset());
  REQUIRE_OK(gpubuf_download_async(x, 0, pinned_data, size, borrowed));
  REQUIRE_OK(gpubuf_stream_synchronize(borrowed));
  CHECK(pinned_bytes() == data);
}

TEST_CASE_METHOD(Scene, "C's default pools are those of C++") {
  CPool device_pool;
  CPinnedPool host_pool;
  REQUIRE_OK(gpubuf_pool_default(here, device_pool.out()));
  REQUIRE_OK(gpubuf_pinned_pool_default(host_pool.out()));
  const DeviceBuffer<char> on_device(12345, raw(home));
  const PinnedVector<char> on_host(54321);
  auto seen = sized<gpubuf_pool_stats>();
  const auto in_cxx = [&] {
    return PoolStats{
        seen.live_bytes,  seen.peak_live_bytes, seen.reserved_bytes, seen.peak_reserved_bytes,
        seen.live_blocks, seen.allocations,     seen.frees,          seen.largest_free_block,
        seen.max_bytes,   seen.graph_bytes};
  };
  REQUIRE_OK(gpubuf_drain());
  REQUIRE_OK(gpubuf_pool_get_stats(device_pool, &seen));
  CHECK(in_cxx() == DevicePool::default_pool().stats());
  REQUIRE_OK(gpubuf_pinned_pool_get_stats(host_pool, &seen));
  CHECK(in_cxx() == PinnedPool::default_pool().stats());
  CHECK(gpubuf_version() == GPUBUF_VERSION);
}

TEST_CASE_METHOD(Scene, "C's pools take their options, trim, and reset their peaks") {
  auto options = sized<gpubuf_pool_options>();
  options.max_bytes = 64 * mib;
  options.initial_bytes = 8 * mib;
  REQUIRE_OK(pool.reset());
  REQUIRE_OK(gpubuf_pool_create(here, &options, pool.out()));
  CHECK(stats().max_bytes == 64 * mib);
  CHECK(stats().reserved_bytes >= 8 * mib);
  REQUIRE_OK(gpubuf_pool_trim(pool, 0));
  REQUIRE_OK(gpubuf_pool_reset_peaks(pool));
  CHECK(stats().peak_reserved_bytes == 0);

  options.bound_idle = 1;
  options.initial_bytes = 0;
  REQUIRE_OK(pool.reset());
  REQUIRE_OK(gpubuf_pool_create(here, &options, pool.out()));
  CBuffer y;
  REQUIRE_OK(gpubuf_buffer_create(pool, 8 * mib, home, y.out()));
  REQUIRE_OK(y.reset());
  CHECK(eventually([&] { return stats().reserved_bytes == 0; }));

  auto pinned_options = sized<gpubuf_pinned_pool_options>();
  pinned_options.max_bytes = 4 * mib;
  REQUIRE_OK(pinned.reset());
  REQUIRE_OK(pinned_pool.reset());
  REQUIRE_OK(gpubuf_pinned_pool_create(&pinned_options, pinned_pool.out()));
  CHECK_FAILS(GPUBUF_OUT_OF_MEMORY, Mentions(5 * mib, 4 * mib),
              gpubuf_pinned_buffer_create(pinned_pool, 5 * mib, pinned.out()));
  REQUIRE_OK(gpubuf_pinned_buffer_create(pinned_pool, mib, pinned.out()));
  REQUIRE_OK(pinned.reset());
  REQUIRE_OK(gpubuf_pinned_pool_trim(pinned_pool, 0));
  REQUIRE_OK(gpubuf_pinned_pool_reset_peaks(pinned_pool));
  auto seen = sized<gpubuf_pool_stats>();
  REQUIRE_OK(gpubuf_pinned_pool_get_stats(pinned_pool, &seen));
  CHECK(std::tuple(seen.frees, seen.peak_reserved_bytes) == std::tuple(1u, 0u));
}

TEST_CASE_METHOD(Scene, "C puts a pool to sleep, and wakes it") {
  int asleep = 0;
  REQUIRE_OK(gpubuf_pool_sleep(pool, nullptr));
  REQUIRE_OK(gpubuf_pool_asleep(pool, &asleep));
  CHECK(asleep == 1);
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("asleep"),
              gpubuf_fill_async("!", 1, x, 0, 1, home));
  REQUIRE_OK(gpubuf_pool_wake(pool));
  CHECK(read(x) == data);

  auto options = sized<gpubuf_sleep_options>();
  options.discard_contents = 1;
  REQUIRE_OK(gpubuf_pool_sleep(pool, &options));
  REQUIRE_OK(gpubuf_pool_wake(pool));
  if (simulated()) CHECK(read(x) != data);  // a GPU may hand the same pages back
}

TEST_CASE_METHOD(Scene, "C's snapshots name the labels that were open") {
  CBuffer y;
  CPinnedBuffer z;
  {
    CLabel outer;
    CLabel inner;
    REQUIRE_OK(gpubuf_label_create("decode", outer.out()));
    REQUIRE_OK(gpubuf_label_create("cache", inner.out()));
    REQUIRE_OK(gpubuf_buffer_create(pool, 12345, home, y.out()));
    REQUIRE_OK(inner.reset());
    REQUIRE_OK(gpubuf_pinned_buffer_create(pinned_pool, 54321, z.out()));
  }
  CSnapshot of_device;
  CSnapshot of_host;
  REQUIRE_OK(gpubuf_pool_snapshot(pool, of_device.out()));
  REQUIRE_OK(gpubuf_pinned_pool_snapshot(pinned_pool, of_host.out()));
  const char* json = nullptr;
  const char* text = nullptr;
  REQUIRE_OK(gpubuf_snapshot_json(of_device, &json));
  REQUIRE_OK(gpubuf_snapshot_html(of_device, &text));
  CHECK_THAT(text, Mentions("<script", "decode"));
  REQUIRE_OK(gpubuf_snapshot_json(of_device, &text));
  CHECK_THAT(json, Mentions("\"decode/cache\"", 12345) && !Mentions("<script"));
  REQUIRE_OK(gpubuf_snapshot_json(of_host, &text));
  CHECK_THAT(text, Mentions("\"decode\"", 54321));
}

TEST_CASE_METHOD(Scene, "C's files are made and opened by path, and their errors have an errno") {
  const std::string path =
      std::filesystem::temp_directory_path() / ("gpubuf-c-" + std::to_string(getpid()));
  auto options = sized<gpubuf_file_options>();
  options.io_mode = GPUBUF_IO_DIRECT;
  CFile out;
  CFile in;
  REQUIRE_OK(gpubuf_file_create(path.c_str(), &options, out.out()));
  REQUIRE_OK(gpubuf_write_file_async(x, 0, out, 0, size, home));
  options.io_mode = 3;
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("io_mode", 3),
              gpubuf_file_create(path.c_str(), &options, in.out()));  // so it is not emptied
  REQUIRE_OK(gpubuf_file_open(path.c_str(), nullptr, in.out()));
  std::filesystem::remove(path);
  REQUIRE_OK(gpubuf_read_file_async(in, 1, x, 0, size - 1, home));
  CHECK(part(read(x), 0, size - 1) == part(data, 1, size - 1));

  CFile missing;
  CHECK_FAILS(GPUBUF_SYSTEM_ERROR, Mentions("gpubuf_file_open", path),
              gpubuf_file_open(path.c_str(), nullptr, missing.out()));
  CHECK(gpubuf_last_error_code() == ENOENT);
}

template <class T>
concept Pointer = std::is_pointer_v<T>;

/// Calls `function` with each handle in turn replaced by each kind of wrong one, and with each
/// other pointer null, but for those that are null already.
class Misuse {
public:
  explicit Misuse(const Scene& scene) : scene_(scene) {}

  template <std::regular... Parameters>
  void operator()(gpubuf_status (*function)(Parameters...),
                  std::type_identity_t<Parameters>... arguments) const {
    std::tuple all(arguments...);
    const auto spoil = [&]<std::regular T>(T& argument) {
      if constexpr (Pointer<T>) {
        const T good = argument;
        for (const auto& [wrong, words] : wrong_values(good)) {
          argument = reinterpret_cast<T>(wrong);
          check_refused(std::apply(function, all), words);
        }
        argument = good;
      }
    };
    std::apply([&](Parameters&... each) { (spoil(each), ...); }, all);
  }

private:
  static void check_refused(gpubuf_status status, const char* words) {
    CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions(words), status);
  }
  [[nodiscard]] std::vector<std::pair<void*, const char*>> wrong_values(const void* good) const {
    if (good == nullptr) return {};
    if (reinterpret_cast<std::intptr_t>(good) > 0) return {{nullptr, "is null"}};  // an address
    void* const other_kind = good == scene_.file ? static_cast<void*>(scene_.pool) : scene_.file;
    return {
        {nullptr, "is null"}, {other_kind, "and is a gpubuf_"}, {address(scene_.x), "no handle"}};
  }

  const Scene& scene_;
};

TEST_CASE_METHOD(Scene, "every C function refuses a null or wrong argument, and changes nothing") {
  CTransfer transfer;
  CSnapshot snapshot;
  REQUIRE_OK(gpubuf_start_upload(data.data(), x, 0, size, home, transfer.out()));
  REQUIRE_OK(gpubuf_pool_snapshot(pool, snapshot.out()));
  // Nothing is to be made.
  CStream no_stream;
  CPool no_pool;
  CBuffer no_buffer;
  CPinnedPool no_pinned_pool;
  CPinnedBuffer no_pinned;
  CFile no_file;
  CTransfer no_transfer;
  CSnapshot no_snapshot;
  CLabel no_label;
  cudaStream_t stream = nullptr;
  auto seen = sized<gpubuf_pool_stats>();
  void* pointer = nullptr;
  const char* text = nullptr;
  std::size_t bytes = 0;
  int flag = 0;

  const Misuse misuse(*this);
  misuse(gpubuf_stream_create, here, nullptr, no_stream.out());
  misuse(gpubuf_stream_borrow, nullptr, no_stream.out());
  misuse(gpubuf_stream_get, home, &stream);
  misuse(gpubuf_stream_wait, home, other);
  misuse(gpubuf_stream_synchronize, home);
  misuse(gpubuf_pool_create, here, nullptr, no_pool.out());
  misuse(gpubuf_pool_default, here, no_pool.out());
  misuse(gpubuf_pool_get_stats, pool, &seen);
  misuse(gpubuf_pool_reset_peaks, pool);
  misuse(gpubuf_pool_trim, pool, 0);
  misuse(gpubuf_pool_sleep, pool, nullptr);
  misuse(gpubuf_pool_wake, pool);
  misuse(gpubuf_pool_asleep, pool, &flag);
  misuse(gpubuf_buffer_create, pool, 1, home, no_buffer.out());
  misuse(gpubuf_buffer_borrow, address(x), 1, no_buffer.out());
  misuse(gpubuf_buffer_data, x, &pointer);
  misuse(gpubuf_buffer_size, x, &bytes);
  misuse(gpubuf_buffer_resize, x, 1);
  misuse(gpubuf_buffer_use_on, x, other);
  misuse(gpubuf_buffer_done_on, x, other);
  misuse(gpubuf_pinned_pool_create, nullptr, no_pinned_pool.out());
  misuse(gpubuf_pinned_pool_default, no_pinned_pool.out());
  misuse(gpubuf_pinned_pool_get_stats, pinned_pool, &seen);
  misuse(gpubuf_pinned_pool_reset_peaks, pinned_pool);
  misuse(gpubuf_pinned_pool_trim, pinned_pool, 0);
  misuse(gpubuf_pinned_buffer_create, pinned_pool, 1, no_pinned.out());
  misuse(gpubuf_pinned_buffer_data, pinned, &pointer);
  misuse(gpubuf_pinned_buffer_size, pinned, &bytes);
  misuse(gpubuf_pinned_buffer_use_on, pinned, other);
  misuse(gpubuf_pinned_buffer_done_on, pinned, other);
  misuse(gpubuf_file_open, "/no/such/file", nullptr, no_file.out());
  misuse(gpubuf_file_create, "/no/such/file", nullptr, no_file.out());
  misuse(gpubuf_file_from_descriptor, -1, nullptr, no_file.out());
  misuse(gpubuf_file_size, file, &bytes);
  misuse(gpubuf_file_sync, file);
  misuse(gpubuf_upload_async, "!", x, 0, 1, home);
  misuse(gpubuf_download_async, x, 0, pinned_data, 1, home);
  misuse(gpubuf_copy_async, x, 0, x, 1, 1, home);
  misuse(gpubuf_read_file_async, file, 0, x, 0, 1, home);
  misuse(gpubuf_write_file_async, x, 0, file, 0, 1, home);
  misuse(gpubuf_fill_async, "!", 1, x, 0, 1, home);
  misuse(gpubuf_start_upload, "!", x, 0, 1, home, no_transfer.out());
  misuse(gpubuf_start_download, x, 0, pinned_data, 1, home, no_transfer.out());
  misuse(gpubuf_start_read_file, file, 0, x, 0, 1, home, no_transfer.out());
  misuse(gpubuf_start_write_file, x, 0, file, 0, 1, home, no_transfer.out());
  misuse(gpubuf_transfer_ready, transfer, &flag);
  misuse(gpubuf_transfer_wait, transfer);
  misuse(gpubuf_pool_snapshot, pool, no_snapshot.out());
  misuse(gpubuf_pinned_pool_snapshot, pinned_pool, no_snapshot.out());
  misuse(gpubuf_snapshot_json, snapshot, &text);
  misuse(gpubuf_snapshot_html, snapshot, &text);
  misuse(gpubuf_label_create, "name", no_label.out());

  CHECK(read(x) == data);
  CHECK(stats().allocations == 1);
}

TEST_CASE_METHOD(Scene, "a released C handle stays refused when its slot is used again") {
  gpubuf_buffer* const stale = x;
  REQUIRE_OK(x.reset());
  REQUIRE_OK(gpubuf_buffer_create(pool, size, home, x.out()));
  const Mentions released("gpubuf_buffer that has been released");
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, released, gpubuf_buffer_resize(stale, 1));
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, released, gpubuf_buffer_release(stale));
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT,
              Mentions("gpubuf_pool_release: `pool`", "is a gpubuf_buffer"),
              gpubuf_pool_release(reinterpret_cast<gpubuf_pool*>(x.get())));
  CHECK(stats().live_bytes == size);
}

TEST_CASE_METHOD(Scene, "C's wrong sizes, addresses and options are refused by their numbers") {
  const auto refused = [](gpubuf_status status, const Mentions& words) {
    CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, words, status);
  };
  refused(gpubuf_upload_async(data.data(), x, 4000, 97, home), Mentions(4000, 97, size));
  refused(gpubuf_copy_async(x, SIZE_MAX, x, 0, 2, home), Mentions(SIZE_MAX));
  refused(gpubuf_copy_async(x, 0, x, 1, 2, home), Mentions("overlap"));
  refused(gpubuf_fill_async("abc", 3, x, 0, 10, home), Mentions("10 bytes", "of 3"));
  refused(gpubuf_fill_async("", 0, x, 0, 10, home), Mentions("of 0"));
  refused(gpubuf_fill_async(address(x), 1, x, 0, 10, home), Mentions("device"));
  refused(gpubuf_upload_async(pinned.get(), x, 0, 1, home), Mentions("gpubuf_pinned_buffer"));
  CStream stream;
  refused(gpubuf_stream_borrow(reinterpret_cast<cudaStream_t>(home.get()), stream.out()),
          Mentions("`raw`", "gpubuf_stream"));
  CBuffer y;
  refused(gpubuf_buffer_borrow(x.get(), 1, y.out()), Mentions("`data`", "gpubuf_buffer"));

  gpubuf_buffer* result = x;
  refused(gpubuf_buffer_create(pool, SIZE_MAX, home, &result), Mentions(SIZE_MAX));
  CHECK(result == nullptr);

  CPool made;
  gpubuf_pool_options options{};
  refused(gpubuf_pool_create(here, &options, made.out()),
          Mentions("struct_size is 0", sizeof(options)));
  options.struct_size = sizeof(options);
  options.backing = -1;
  refused(gpubuf_pool_create(here, &options, made.out()), Mentions("backing", -1));
  options.max_idle_bytes = 77;
  refused(gpubuf_pool_create(here, &options, made.out()), Mentions("bound_idle", 77));
  refused(gpubuf_pool_create(99, nullptr, made.out()), Mentions(99));
  CHECK(read(x) == data);
}

TEST_CASE_METHOD(Scene, "C's structs may come from an older or a newer header") {
  struct {
    gpubuf_pool_options known = sized<gpubuf_pool_options>();
    std::int64_t added = 1;
  } options;
  options.known.struct_size = sizeof(options);
  options.known.max_bytes = 64 * mib;
  CPool made;
  CHECK_FAILS(GPUBUF_INVALID_ARGUMENT, Mentions("offset", sizeof(options.known)),
              gpubuf_pool_create(here, &options.known, made.out()));
  options.added = 0;
  REQUIRE_OK(gpubuf_pool_create(here, &options.known, made.out()));
  options.known.struct_size = offsetof(gpubuf_pool_options, initial_bytes);
  options.known.backing = 99;
  REQUIRE_OK(made.reset());
  REQUIRE_OK(gpubuf_pool_create(here, &options.known, made.out()));

  struct {
    gpubuf_pool_stats known = sized<gpubuf_pool_stats>();
    std::int64_t added = 1;
  } seen;
  seen.known.struct_size = sizeof(seen);
  REQUIRE_OK(gpubuf_pool_get_stats(made, &seen.known));
  CHECK(seen.known.max_bytes == 64 * mib);
  CHECK(seen.known.struct_size == sizeof(seen.known));
  CHECK(seen.added == 0);
  seen.known.struct_size = offsetof(gpubuf_pool_stats, peak_live_bytes);
  seen.known.peak_live_bytes = 1;
  REQUIRE_OK(gpubuf_pool_get_stats(pool, &seen.known));
  CHECK(seen.known.live_bytes == size);
  CHECK(seen.known.peak_live_bytes == 1);
}

TEST_CASE_METHOD(Scene,
                 "C's last error is the thread's own, and a long one is cut between characters") {
  for (const char* const start : {"/", "/x"}) {
    std::string path = start;
    for (int i = 0; i < 4000; ++i) path += "\u00e9";
    CFile missing;
    CHECK(gpubuf_file_open(path.c_str(), nullptr, missing.out()) == GPUBUF_SYSTEM_ERROR);
    REQUIRE_OK(gpubuf_stream_synchronize(home));
    CHECK(std::string(gpubuf_last_error()).ends_with("\u00e9..."));
  }
  CHECK(std::async(std::launch::async, [] { return std::string(gpubuf_last_error()); })
            .get()
            .empty());
  CHECK(std::string(gpubuf_status_name(-1)) == "an unknown status");
}

TEST_CASE_METHOD(Scene, "threads make and release C handles side by side") {
  const auto work = [&](std::size_t bytes) {
    std::vector<gpubuf_buffer*> buffers(100);
    bool is_right = true;
    for (int round = 0; round < 5; ++round) {
      for (gpubuf_buffer*& y : buffers)
        is_right &= gpubuf_buffer_create(pool, bytes, home, &y) == GPUBUF_OK;
      for (gpubuf_buffer* const y : buffers) {
        std::size_t seen = 0;
        is_right &= gpubuf_buffer_size(y, &seen) == GPUBUF_OK && seen == bytes &&
                    gpubuf_buffer_release(y) == GPUBUF_OK;
      }
    }
    return is_right;
  };
  std::vector<std::future<bool>> threads;
  for (std::size_t i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (std::future<bool>& thread : threads) CHECK(thread.get());
  CHECK(stats().live_blocks == 1);
}

}  // namespace
}  // namespace gpubuf::test::c
