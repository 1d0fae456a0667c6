// Loading and saving safetensors files. safetensors_test.py compares with the format's own library.
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <fstream>
#include <gpubuf/safetensors.hpp>
#include <random>
#include <set>

#include "lifetime/helpers.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

static_assert(dtype_of<long long> == Dtype::i64 && dtype_of<std::uint16_t> == Dtype::u16);
static_assert(!detail::TensorElement<Blob<4>> && detail::TensorElement<const float>);

struct Scratch {
  Scratch() {
    std::string name = fs::temp_directory_path() / "gpubuf-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    folder = name;
    path = folder / "model.safetensors";
  }
  ~Scratch() { fs::remove_all(folder); }

  fs::path write(const std::string& name, const std::string& bytes) const {
    fs::create_directories((folder / name).parent_path());
    fs::remove(folder / name);  // emptying a file can wait for the disk
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }
  [[nodiscard]] std::ptrdiff_t files() const {
    return std::distance(fs::directory_iterator(folder), {});
  }

  Tensor tensor(std::size_t count, std::uint64_t seed) const {
    return Tensor::of(to_device(pattern(count, seed), stream).share());
  }

  // The message, once it is known that nothing was allocated.
  std::string refusal(const std::string& name, const std::string& bytes) const {
    const fs::path file = write(name, bytes);
    std::string message = message_of<std::runtime_error>(
        [&] { return load_safetensors(file, stream, {.pool = pool}); });
    CHECK(pool.stats().peak_reserved_bytes == 0);
    return message;
  }

  fs::path folder;
  fs::path path;
  Stream stream = Stream::create();
  DevicePool pool;
};

std::string length_of(std::uint64_t bytes) {
  return {reinterpret_cast<const char*>(&bytes), sizeof bytes};
}

std::string file_of(const std::string& header, const std::string& data = {}) {
  return length_of(header.size()) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string text_of(const Tensor& tensor, const Stream& stream) {
  const auto letters = to_host(tensor.data.reinterpret_as<char>(), stream);
  return {letters.begin(), letters.end()};
}

// The format's rules, written again in the plainest way, for the types that the fuzzer uses.
bool is_valid(const std::string& header, std::size_t data_bytes) try {
  const std::map<std::string, double> bits{{"F4", 4},   {"U8", 8},   {"I8", 8},
                                           {"F16", 16}, {"I16", 16}, {"U16", 16},
                                           {"F32", 32}, {"I32", 32}, {"U32", 32}};
  const json document = json::parse(header);
  if (!document.is_object() || header.find('\0') != std::string::npos) return false;
  const auto are_counts = [](const json& list) {
    return list.is_array() &&
           std::ranges::all_of(list, [](const json& each) { return each.is_number_unsigned(); });
  };
  std::vector<std::pair<std::size_t, std::size_t>> ranges;
  for (const auto& [name, value] : document.items()) {
    if (name == "__metadata__") {
      if (!value.is_null()) static_cast<void>(value.get<std::map<std::string, std::string>>());
      continue;
    }
    const json& offsets = value.at("data_offsets");
    if (!are_counts(value.at("shape")) || !are_counts(offsets) || offsets.size() != 2) return false;
    double size = bits.at(value.at("dtype").get<std::string>()) / 8;
    for (const json& extent : value.at("shape")) size *= extent.get<double>();
    const auto [begin, end] = ranges.emplace_back(offsets[0], offsets[1]);
    if (begin > end || size != static_cast<double>(end - begin)) return false;
  }
  std::ranges::sort(ranges);
  std::size_t reached = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != std::exchange(reached, end)) return false;
  }
  return reached == data_bytes;
} catch (const std::exception&) {
  return false;
}

bool has_equal_keys(const std::string& header) {
  std::vector<std::set<json>> keys;
  bool found = false;
  const auto note = [&](int, json::parse_event_t event, const json& parsed) {
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key) found |= !keys.back().insert(parsed).second;
    return true;
  };
  return !json::parse(header, note, false).is_discarded() && found;
}

void mutate(std::string& header, std::mt19937& random) {
  static const std::vector<std::string> pieces{"0",
                                               "1",
                                               "8",
                                               "-1",
                                               "1.0",
                                               "1e1",
                                               "4294967296",
                                               "9223372036854775808",
                                               "18446744073709551615",
                                               "18446744073709551616",
                                               "null",
                                               "[]",
                                               "{}",
                                               "[",
                                               "\"",
                                               ",",
                                               " ",
                                               "\xff",
                                               "\"a\"",
                                               "\"x\":[{}],",
                                               std::string(1, '\0')};
  const std::string& piece = pieces[random() % pieces.size()];
  const std::size_t at = random() % (header.size() + 1);
  const std::size_t digit = std::min(header.find_first_of("0123456789", at), header.size());
  switch (random() % 5) {
    case 0:
      header.replace(digit, 1, std::to_string(random() % 10));
      break;
    case 1:
      header.replace(digit, 1, piece);
      break;
    case 2:
      header.insert(at, piece);
      break;
    case 3:
      header.erase(at, 1 + random() % 60);
      break;
    default:
      header.insert(at, header.substr(random() % (header.size() + 1), random() % 60));
  }
}

}  // namespace

TEST_CASE_METHOD(Scratch, "saved tensors load with their types, shapes, bytes and metadata",
                 "[safetensors]") {
  Tensors saved;
  for (int type = 0; type <= static_cast<int>(Dtype::u64); ++type) {
    const auto dtype = static_cast<Dtype>(type);
    const auto bytes = pattern<std::byte>(3 * dtype_bits(dtype), saved.size());
    saved[std::string(dtype_name(dtype))] = {dtype, {3, 8}, to_device(bytes, stream).share()};
  }
  saved["large"] = tensor(3 * mib + 1, 99);
  saved["scalar"] = Tensor::of(to_device(std::array{2.5}, stream).share(), TensorShape{});
  saved["empty"] = {Dtype::f16, {4, 0}, {}};
  saved[std::string("\"\\\n\0重み", 10)] = tensor(1, 98);
  saved.metadata = {{"format", "pt"}, {"\"},", "é\t"}};
  save_safetensors(path, saved, stream);
  CHECK(files() == 1);

  const IoMode mode = GENERATE(IoMode::automatic, IoMode::direct);
  const Tensors loaded = load_safetensors(path, stream, {.pool = pool, .io_mode = mode});
  const TensorInfos listed = list_safetensors(path);
  REQUIRE((loaded.size() == 26 && listed.size() == 26));
  CHECK((loaded.metadata == saved.metadata && listed.metadata == saved.metadata));
  CHECK(pool.stats().live_blocks == 25);
  for (const auto& [name, expected] : saved) {
    const Tensor& got = loaded.at(name);
    CHECK((got.dtype == expected.dtype && got.shape == expected.shape));
    CHECK(listed.at(name) == TensorInfo{got.dtype, got.shape, expected.data.size()});
    CHECK(same_bytes(to_host(got.data, stream), to_host(expected.data, stream)));
  }
  CHECK(read_value(loaded.at("scalar").as<const double>(), 0, stream) == 2.5);
  CHECK_REFUSED(std::invalid_argument, Mentions("BF16", "F32"), loaded.at("BF16").as<float>());
  CHECK_REFUSED(std::out_of_range, Mentions("bais", 26), loaded.at("bais"));

  const std::string bytes = contents_of(path);
  const std::size_t length = *reinterpret_cast<const std::uint64_t*>(bytes.data());
  const json header = json::parse(bytes.substr(8, length));
  for (const auto& [name, info] : listed) {
    const std::size_t offset = length + header[name]["data_offsets"][0].get<std::size_t>();
    CHECK(offset % std::max<std::size_t>(dtype_bits(info.dtype) / 8, 1) == 0);
  }
}

TEST_CASE_METHOD(Scratch, "a header may be padded, unaligned, in any order, and have other fields",
                 "[safetensors]") {
  const std::string header =
      " {" + entry("b", "U8", "[1]", "[0,1]") + R"(,"__metadata__":null,)" +
      R"("a":{"data_offsets":[1,5],"x":{"shape":[{}]},"shape":[],"dtype":"F32"}})" + "\n    ";
  const Tensors tensors = load_safetensors(write("odd", file_of(header, "12345")), stream);
  CHECK(text_of(tensors.at("b"), stream) == "1");
  CHECK(text_of(tensors.at("a"), stream) == "2345");
  CHECK(tensors.at("a").as<float>().size() == 1);

  save_safetensors(path, Tensors(), stream);
  CHECK(load_safetensors(path, stream).empty());
}

TEST_CASE_METHOD(Scratch, "only the chosen tensors are loaded, and progress counts just those",
                 "[safetensors]") {
  Tensors saved;
  for (std::size_t i = 0; i < 3000; ++i) saved["t" + std::to_string(i)] = tensor(i % 50, i);
  save_safetensors(path, saved, stream);

  const Tensors two =
      load_safetensors(path, stream, {.names = {"t7", "t2999", "t7"}, .pool = pool});
  CHECK((two.size() == 2 && pool.stats().live_blocks == 2));
  CHECK_REFUSED(std::out_of_range, Mentions("t3000", path.string()),
                load_safetensors(path, stream, {.names = {"t1", "t3000"}}));

  std::vector<std::size_t> done;
  std::size_t total = 0;
  const Tensors some =
      load_safetensors(path, stream,
                       {.filter = [](const std::string& name) { return !name.ends_with('3'); },
                        .progress = [&](std::size_t so_far,
                                        std::size_t all) { done.push_back(so_far), total = all; }});
  CHECK(some.size() == 2700);
  std::size_t bytes = 0;
  for (const auto& [name, got] : some) {
    const std::size_t i = std::stoul(name.substr(1));
    REQUIRE(same_bytes(to_host(got.data, stream), pattern(i % 50, i)));
    bytes += got.data.size();
  }
  CHECK((std::ranges::is_sorted(done) && done.back() == bytes && total == bytes));
}

TEST_CASE_METHOD(Scratch, "an index loads its shards through links, and opens only those it needs",
                 "[safetensors]") {
  write("blobs/1", file_of("{" + entry("a", "U8", "[2]", "[0,2]") + "," +
                               entry("unlisted", "U8", "[1]", "[2,3]") + "}",
                           "aax"));
  write("snapshot/more/two",
        file_of(R"({"__metadata__":{"k":"v"},)" + entry("b", "I8", "[1]", "[0,1]") + "}", "b"));
  write("blobs/index",
        "\xef\xbb\xbf"
        R"({"metadata":{"total_size":3},"weight_map":{"a":"one","b":"more/two"}})"
        "\r\n");
  const fs::path index = folder / "snapshot/model.safetensors.index.json";
  fs::create_symlink("../blobs/index", index);
  fs::create_symlink("../blobs/1", folder / "snapshot/one");

  const Tensors tensors = load_safetensors(index, stream);
  CHECK((tensors.size() == 2 && tensors.metadata.at("k") == "v"));
  CHECK(text_of(tensors.at("a"), stream) + text_of(tensors.at("b"), stream) == "aab");
  CHECK(list_safetensors(folder / "snapshot") == list_safetensors(index));
  CHECK_REFUSED(std::system_error, Mentions("blobs", "no safetensors file"),
                load_safetensors(folder / "blobs", stream));
  fs::remove(folder / "snapshot/more/two");
  CHECK(load_safetensors(index, stream, {.names = {"a"}}).size() == 1);
  CHECK_REFUSED(std::system_error, Mentions("more/two"),
                load_safetensors(index, stream, {.pool = pool}));
  CHECK(pool.stats().peak_reserved_bytes == 0);
}

TEST_CASE_METHOD(Scratch, "more shards load than there are descriptors, unless one changes",
                 "[safetensors]") {
  const auto write_shard = [&](const std::string& name, const char* dtype) {
    write(name, file_of("{" + entry(name, dtype, "[3]", "[0,3]") + "}", name));
  };
  json map;
  for (int i = 100; i < 300; ++i) {
    write_shard(std::to_string(i), "U8");
    map[std::to_string(i)] = std::to_string(i);
  }
  const fs::path index = write("index.json", json{{"weight_map", map}}.dump());
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const std::shared_ptr<rlimit> restores(&usual,
                                         [](rlimit* old) { setrlimit(RLIMIT_NOFILE, old); });
  const auto in_use = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  const rlimit tight{static_cast<rlim_t>(in_use) + 100, usual.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &tight) == 0);

  CHECK(list_safetensors(index).size() == 200);
  std::size_t last = 0;
  const auto note = [&](std::size_t done, std::size_t total) { last = total == 600 ? done : 0; };
  const Tensors tensors =
      load_safetensors(index, stream, {.io_mode = IoMode::direct, .progress = note});
  CHECK((tensors.size() == 200 && last == 600));
  for (const auto& [name, got] : tensors) CHECK(text_of(got, stream) == name);

  const auto change = [&](std::size_t, std::size_t) { write_shard("299", "I8"); };
  CHECK_REFUSED(std::runtime_error, Mentions("'299'", "changed"),
                load_safetensors(index, stream, {.progress = change}));
}

TEST_CASE_METHOD(Scratch, "a bad index is refused before any allocation", "[safetensors]") {
  const std::string good =
      write("good", file_of("{" + entry("a", "U8", "[1]", "[0,1]") + "}", "a"));
  write("sub/good", contents_of(good));
  write("sub/short", "1234");
  const auto with = [&](const std::string& map) {
    return refusal("sub/index.json", R"({"weight_map":)" + map + "}");
  };
  for (const std::string& shard : {good, std::string("../good"), std::string("x/../../good"),
                                   std::string(), std::string("good\\u0000x")}) {
    CHECK_THAT(with(R"({"a":")" + shard + "\"}"),
               Mentions("index.json", "'a'", "within the index's folder"));
  }
  CHECK_THAT(with(R"({"a":["good"]})"), Mentions("no file name"));
  CHECK_THAT(with(R"({"a":"good","a":"good"})"), Mentions("'a' twice"));
  CHECK_THAT(with(R"({"a":"good","b":"good"})"), Mentions("'b'", "sub/good", "does not have it"));
  CHECK_THAT(with(R"({"a":"good","z":"short"})"), Mentions("sub/short", "4 bytes"));
  CHECK_THAT(with("[]"), Mentions("weight_map is not an object"));
  CHECK_THAT(refusal("CONFIG.JSON", "{}"), Mentions("no weight_map"));
  const fs::path huge = write("huge.json", "{}");
  fs::resize_file(huge, max_safetensors_header + 1);
  CHECK_REFUSED(std::runtime_error, Mentions(max_safetensors_header), list_safetensors(huge));
}

TEST_CASE_METHOD(Scratch, "a bad header is refused before any allocation, with its cause",
                 "[safetensors]") {
  const std::string a = entry("a", "F32", "[2]", "[0,8]");
  const auto beside_a = [&](const std::string& other, std::size_t data_bytes = 12) {
    return refusal("bad", file_of("{" + a + "," + other + "}", std::string(data_bytes, 'x')));
  };
  const auto b = [&](const std::string& dtype, const std::string& shape,
                     const std::string& offsets) {
    return beside_a(entry("b", dtype, shape, offsets));
  };
  CHECK_THAT(b("F32", "[2]", "[4,12]"), Mentions("/bad'", "'b'", "overlaps 'a'", 4, 8));
  CHECK_THAT(b("F32", "[2]", "[8,16]"), Mentions("'b'", 16, "cut short after 12"));
  CHECK_THAT(b("F32", "[1]", "[12,8]"), Mentions("begins at 12 but ends at 8"));
  CHECK_THAT(b("U8", "[2]", "[10,12]"), Mentions("no tensor has bytes 8 to 10"));
  CHECK_THAT(b("U8", "[2]", "[8,10]"), Mentions("no tensor has bytes 10 to 12"));
  CHECK_THAT(b("F64", "[1]", "[8,12]"), Mentions("F64 of shape [1] takes 8 bytes, not 4"));
  CHECK_THAT(b("F4", "[7]", "[8,12]"), Mentions("28 bits"));
  CHECK_THAT(b("F32", "[4611686018427387905]", "[8,12]"), Mentions("overflows"));
  CHECK_THAT(b("F31", "[1]", "[8,12]"), Mentions("'F31' is unknown"));
  CHECK_THAT(b("F32", "[-1]", "[8,12]"), Mentions("shape is not a list of integers"));
  CHECK_THAT(b("F32", "[1]", "[8]"), Mentions("no pair of data_offsets"));
  CHECK_THAT(b("F32", json(TensorShape(65, 1)).dump(), "[8,12]"), Mentions("more than 64"));
  CHECK_THAT(beside_a(a, 8), Mentions("'a'", "twice"));
  CHECK_THAT(beside_a(R"("__metadata__":{"n":1})", 8), Mentions("'n' is not a string"));
  CHECK_THAT(beside_a(R"("b":{"x":)" + std::string(100'000, '[')), Mentions("nested"));
  CHECK(beside_a('"' + std::string(100'000, 'n') + "\":1").size() < 1000);
  CHECK_THAT(refusal("bad", file_of("[]")), Mentions("not an object"));
  CHECK_THAT(refusal("bad", file_of(std::string("{}\0x", 4))), Mentions("byte 10 is zero"));
  CHECK_THAT(refusal("bad", length_of(max_safetensors_header + 1)),
             Mentions(max_safetensors_header + 1, "limit"));
  CHECK_THAT(refusal("bad", length_of(UINT64_MAX) + "{}"), Mentions(UINT64_MAX, "limit"));
  const std::string whole = file_of("{" + a + "}", "12345678");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_THAT(refusal("bad", whole.substr(0, size)),
               Mentions(size < 8 ? "alone takes 8" : "cut short"));
  }
}

TEST_CASE_METHOD(Scratch, "a mutated header is accepted exactly if it keeps the format's rules",
                 "[safetensors]") {
  const std::string original =
      R"({"__metadata__":{"k":"v1"},)" + entry("a", "F32", "[2,1]", "[0,8]") + "," +
      entry("b", "U8", "[0,3]", "[8,8]") + "," + entry("c", "F4", "[2]", "[8,9]") + "," +
      entry("d", "I16", "[]", "[9,11]") + "}  ";
  const char* const wanted = std::getenv("GPUBUF_FUZZ_HEADERS");
  const unsigned rounds = wanted != nullptr ? static_cast<unsigned>(std::stoul(wanted)) : 3000;
  unsigned accepted = 0;
  for (unsigned seed = 0; seed < rounds; ++seed) {
    std::mt19937 random(seed);
    std::string header = original;
    for (unsigned changes = 1 + seed % 3; changes != 0; --changes) mutate(header, random);
    const std::string data(seed % 16 == 0 ? random() % 13 : 11, 'x');
    INFO("seed " << seed << ": " << header);
    const auto allocations = pool.stats().allocations;
    try {
      const Tensors tensors =
          load_safetensors(write("fuzz", file_of(header, data)), stream, {.pool = pool});
      REQUIRE(is_valid(header, data.size()));
      std::string loaded;
      for (const auto& [name, got] : tensors) loaded += text_of(got, stream);
      REQUIRE(loaded == data);
      ++accepted;
    } catch (const std::runtime_error& error) {
      const std::string message = error.what();
      INFO(message);
      // is_valid sees only the last of two equal keys, and computes sizes without overflow.
      const bool may_differ = Mentions("overflows").match(message) || has_equal_keys(header);
      REQUIRE((may_differ || !is_valid(header, data.size())));
      REQUIRE_THAT(message, Mentions("is not a valid safetensors file"));
      REQUIRE(pool.stats().allocations == allocations);
    }
  }
  CHECK((accepted > rounds / 50 && accepted < rounds / 2));
}

TEST_CASE_METHOD(Scratch, "a failed save leaves the old file whole, and nothing beside it",
                 "[safetensors]") {
  save_safetensors(path, Tensors{{"old", tensor(10, 1)}}, stream);
  const std::string old = contents_of(path);
  const Tensor good = tensor(mib, 2);
  const auto save = [&](const std::string& name, const Tensor& value) {
    save_safetensors(path, Tensors{{"good", good}, {name, value}}, stream);
  };
  CHECK_REFUSED(std::invalid_argument, Mentions("'x'", "takes 12 bytes", 4 * mib),
                save("x", {Dtype::f32, {3}, good.data}));
  CHECK_REFUSED(std::invalid_argument, Mentions("__metadata__"), save("__metadata__", good));
  CHECK_REFUSED(std::invalid_argument, Mentions("UTF-8"), save("caf\xe9", good));
  CHECK_REFUSED(std::invalid_argument, Mentions("[2,3]", 4 * mib),
                TensorView::of(good.data, TensorShape{2, 3}));

  DeviceBuffer<float> gone(10, stream);
  const TensorViews ended{{"x", TensorView::of(gone)}};
  gone.reset();
  CHECK_REFUSED(std::invalid_argument, Mentions("ended"), save_safetensors(path, ended, stream));

  // As on a full disk, a write fails halfway.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{mib, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string message = message_of<std::system_error>([&] { save("x", good); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(message, Mentions("model.safetensors", "too large"));
  CHECK(same_bytes(contents_of(path), old));
  CHECK(files() == 1);
}

TEST_CASE_METHOD(Scratch, "a save keeps a file's permissions, and replaces a link but no pipe",
                 "[safetensors]") {
  const Tensors tensors{{"x", tensor(10, 1)}};
  const fs::path blob = write("blob", "old");
  fs::permissions(blob, fs::perms(0640));
  fs::create_symlink(blob, path);
  save_safetensors(path, tensors, stream);
  CHECK(fs::symlink_status(path).permissions() == fs::perms(0640));
  CHECK(contents_of(blob) == "old");
  save_safetensors(folder / std::string(255, 'n'), tensors, stream);

  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  for (const fs::path& bad : {folder / "pipe", folder, folder / "absent/x"}) {
    CHECK_REFUSED(std::system_error, Mentions(bad.string()),
                  save_safetensors(bad, tensors, stream));
  }
  CHECK_REFUSED(std::invalid_argument, Mentions("index"),
                save_safetensors(folder / "x.json", tensors, stream));
  CHECK(files() == 4);
}

TEST_CASE_METHOD(Scratch, "a save leaves the same people able to read a file", "[safetensors]") {
  constexpr uid_t owner = 4242;
  constexpr gid_t group = 4343;
  constexpr uid_t stranger = 4444;
  const Tensors tensors{{"x", tensor(10, 1)}};
  write("model.safetensors", "old");
  if (chown(path.c_str(), owner, group) != 0) SKIP("only root can give a file away");
  const auto check_kept = [&](mode_t mode) {
    struct stat status {};
    REQUIRE(stat(path.c_str(), &status) == 0);
    CHECK((status.st_uid == owner && status.st_gid == group));
    CHECK((status.st_mode & ACCESSPERMS) == mode);
    CHECK(list_safetensors(path).contains("x"));
    CHECK(files() == 1);
  };
  fs::permissions(path, fs::perms(0640));
  save_safetensors(path, tensors, stream);
  check_kept(0640);

  // As the file's owner, who is not in its group. This changes only the calling thread.
  fs::permissions(folder, fs::perms::all);
  std::ofstream(path) << "old";
  setfsuid(owner);
  CHECK_NOTHROW(save_safetensors(path, tensors, stream));
  setfsuid(geteuid());
  check_kept(0640);

  // An access list: a version, then kind, rights and id for the owner, one more user, the group,
  // the mask and the others.
  const std::array<std::uint32_t, 11> list{2,   0x60001, ~0U, 0x40002, stranger, 0x00004,
                                           ~0U, 0x40010, ~0U, 0x00020, ~0U};
  const char* const name = "system.posix_acl_access";
  if (setxattr(path.c_str(), name, list.data(), sizeof list, 0) != 0)
    SKIP("the file system has no access lists");
  save_safetensors(path, tensors, stream);
  std::array<std::uint32_t, 11> kept{};
  CHECK(getxattr(path.c_str(), name, kept.data(), sizeof kept) == sizeof kept);
  CHECK(kept == list);
}

TEST_CASE_METHOD(Scratch, "threads that save to one path and load from it see only whole files",
                 "[safetensors]") {
  const auto work = [&](int id) {
    const Stream own = Stream::create();
    bool whole = true;
    for (int round = 0; round < 5; ++round) {
      DeviceBuffer<int> values(100'000, own);
      fill_async(values, id, own);
      TensorViews views{{"x", TensorView::of(values)}};
      views.metadata["id"] = std::to_string(id);
      save_safetensors(path, views, own);
      const Tensors loaded = load_safetensors(path, own);
      whole &= lifetime::all_are(to_host(loaded.at("x").as<int>(), own),
                                 std::stoi(loaded.metadata.at("id")));
    }
    return whole;
  };
  std::vector<std::future<bool>> threads;
  for (int id = 0; id < 4; ++id) threads.push_back(std::async(std::launch::async, work, id));
  for (auto& thread : threads) CHECK(thread.get());
  CHECK(files() == 1);
}

TEST_CASE_METHOD(Scratch, "a load that does not fit, or is captured, keeps no memory",
                 "[safetensors]") {
  const Tensors tensors{{"a", tensor(mib, 1)}, {"b", tensor(mib, 2)}, {"c", tensor(mib, 3)}};
  save_safetensors(path, tensors, stream);
  const DevicePool small({.max_bytes = 8 * mib});
  CHECK_THROWS_AS(load_safetensors(path, stream, {.pool = small}), OutOfMemory);
  CHECK(load_safetensors(path, stream, {.names = {"a", "c"}, .pool = small}).size() == 2);
  const Graph graph(stream, [&] {
    CHECK_REFUSED(std::invalid_argument, Mentions("captured"),
                  load_safetensors(path, stream, {.pool = small}));
    CHECK_REFUSED(std::invalid_argument, Mentions("captured"),
                  save_safetensors(path, tensors, stream));
  });
  CHECK(small.stats().live_bytes == 0);
}

}  // namespace gpubuf::test
