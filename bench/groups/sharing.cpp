// Passing a buffer through a socket and mapping it again, within one process. Freeing is not timed.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <gpubuf/shareable.hpp>
#include <numeric>
#include <stdexcept>
#include <system_error>

#include "groups/groups.hpp"

namespace bench {
namespace {

using Word = std::uint64_t;

struct Sockets {
  Sockets() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
  }
  Sockets(const Sockets&) = delete;
  Sockets& operator=(const Sockets&) = delete;
  ~Sockets() {
    for (const int end : ends) close(end);
  }

  std::array<int, 2> ends{};
};

std::vector<Result> export_and_import(std::size_t bytes) {
  using Buffer = gpubuf::DeviceBuffer<Word, gpubuf::Owning, gpubuf::Shareable>;
  const auto stream = gpubuf::Stream::create();
  const Sockets sockets;
  const auto pass = [&](const Buffer& buffer) {
    gpubuf::send_memory(sockets.ends[0], gpubuf::export_memory(buffer));
    return gpubuf::import_memory<Word>(gpubuf::receive_memory(sockets.ends[1]), stream);
  };

  // Each sample has new memory, since the driver may remember what it has exported.
  const auto sample = [&](std::size_t) {
    gpubuf::drain();
    const Buffer buffer(bytes / sizeof(Word), stream);
    gpubuf::SharedBuffer<Word> imported;
    return timed([&] { imported = pass(buffer); });
  };
  const auto verify = [&] {
    std::vector<Word> words(bytes / sizeof(Word));
    std::iota(words.begin(), words.end(), Word{1});
    Buffer buffer(words.size(), stream);
    const auto imported = pass(buffer);
    gpubuf::copy_sync(words, buffer, stream);
    if (!std::ranges::equal(gpubuf::to_host(imported, stream), words)) {
      throw std::runtime_error("the import has wrong bytes");
    }
  };
  auto results = measure({{.name = "gpubuf", .sample = sample, .begin = verify, .operations = 1}});
  gpubuf::drain();
  return results;
}

}  // namespace

void run_sharing(Report& report) {
  report.row("policy/export-import/1GiB", 0, [] { return export_and_import(gib); });
}

}  // namespace bench
