// Shareable memory, within one process and between two.
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <gpubuf/shareable.hpp>
#include <numeric>
#include <system_error>

#include "lifetime/helpers.hpp"
#include "lifetime/process.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

class Sockets {
public:
  explicit Sockets(int type = SOCK_STREAM) {
    REQUIRE(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends_.data()) == 0);
  }
  Sockets(const Sockets&) = delete;
  Sockets& operator=(const Sockets&) = delete;
  ~Sockets() {
    close(ours());
    close_theirs();
  }

  [[nodiscard]] int ours() const { return ends_[0]; }
  [[nodiscard]] int theirs() const { return ends_[1]; }
  void close_theirs() { close(std::exchange(ends_[1], -1)); }

private:
  std::array<int, 2> ends_{};
};

// test/programs/memory_peer.cpp
class Peer {
public:
  explicit Peer(std::string role) {
    require_child_processes();
    std::string path = this_program().parent_path() / "programs" /
                       (simulated() ? "memory_peer-sim" : "memory_peer-gpu");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets_.theirs(), STDIN_FILENO);
    const std::array<char*, 3> arguments{path.data(), role.data(), nullptr};
    const int failure =
        posix_spawn(&id_, path.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(failure == 0);
    sockets_.close_theirs();
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    if (id_ != 0) kill_now();
  }

  [[nodiscard]] int socket() const { return sockets_.ours(); }
  int wait() {
    int status = -1;
    waitpid(std::exchange(id_, 0), &status, 0);
    return status;
  }
  int kill_now() {
    kill(id_, SIGKILL);
    return wait();
  }

private:
  Sockets sockets_;
  pid_t id_ = 0;
};

ExportedMemory not_memory(std::size_t bytes) {
  return {open("/dev/null", O_RDONLY | O_CLOEXEC), bytes};
}

// The bytes of a real message, without its descriptor.
std::string message_for(std::size_t bytes) {
  const Sockets sockets;
  send_memory(sockets.ours(), not_memory(bytes));
  std::string message(64, 0);
  message.resize(static_cast<std::size_t>(read(sockets.theirs(), message.data(), message.size())));
  return message;
}

void send_bytes(int socket, std::string bytes, const std::vector<int>& descriptors = {}) {
  alignas(cmsghdr) std::array<char, 64> control{};
  iovec part{bytes.data(), bytes.size()};
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  if (const std::size_t size = descriptors.size() * sizeof(int); size != 0) {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* const entry = CMSG_FIRSTHDR(&header);
    entry->cmsg_len = CMSG_LEN(size);
    entry->cmsg_level = SOL_SOCKET;
    entry->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(entry), descriptors.data(), size);
  }
  REQUIRE(sendmsg(socket, &header, 0) == std::ssize(bytes));
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace

TEST_CASE("an import is the exported memory, and outlives its buffer and its descriptor",
          "[shareable]") {
  const Stream stream = Stream::create();
  const Sockets sockets(GENERATE(SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM));
  for (const std::size_t n : {std::size_t{0}, std::size_t{1}, mib / 2, mib + 3}) {
    const auto values = pattern<float>(n);
    DeviceBuffer<float, Owning, Shareable> x(n, stream);
    send_memory(sockets.ours(), export_memory(x));
    ExportedMemory received = receive_memory(sockets.theirs());
    CHECK(received.size_bytes() == x.size_bytes());
    CHECK((n == 0 ? received.fd() == -1 : fcntl(received.fd(), F_GETFD) == FD_CLOEXEC));
    const SharedBuffer<float> y = import_memory<float>(received, stream);
    CHECK(y.stream() == stream);

    copy_sync(values, x, stream);
    x.reset();
    received = {};
    drain();
    CHECK(same_bytes(to_host(y, stream), values));
  }
}

TEST_CASE("an export shows nothing beyond its buffer", "[shareable]") {
  const Stream stream = Stream::create();
  const auto x = filled(original, stream, Shareable());
  const auto neighbour = filled(marker, stream, Shareable());
  stream.synchronize();
  ExportedMemory exported = export_memory(x);
  CHECK(fcntl(exported.fd(), F_GETFD) == FD_CLOEXEC);
  const auto page = to_host(import_memory<int>({exported.release(), 2 * mib}, stream), stream);
  CHECK(all_are(std::span(page).first(count), original));
  CHECK(all_are(std::span(page).subspan(count), 0));
  // The simulator's unwritten bytes are not zero until they are exported.
  if (simulated()) CHECK(read_value(borrow(neighbour.data() + count, 1), 0, stream) == 0);
}

TEST_CASE("an import stays mapped for the work on it", "[shareable][lifetime]") {
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  auto x = filled(original, home, Shareable());
  home.synchronize();
  SharedBuffer<const int> y = import_memory<const int>(export_memory(x), home);
  PinnedVector<int> seen(count);
  Hold hold(other);
  copy_async(y, seen, other);
  x.reset();
  y.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  hold.release();
  other.synchronize();
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("memory goes to another process and back, after each exporter has let go",
          "[shareable]") {
  const Stream stream = Stream::create();
  Peer peer("answer");
  std::vector<int> values(mib + 1);
  std::iota(values.begin(), values.end(), 0);
  const Sockets relay;
  {
    const auto question = to_device(values, stream, Shareable());
    stream.synchronize();
    send_memory(relay.ours(), export_memory(question));
  }
  drain();  // only the message in flight keeps the memory now
  send_bytes(peer.socket(), "!");
  send_memory(peer.socket(), receive_memory(relay.theirs()));
  REQUIRE(peer.wait() == 0);

  std::iota(values.begin(), values.end(), 1);
  CHECK(same_bytes(to_host(import_memory<int>(receive_memory(peer.socket()), stream), stream),
                   values));
}

TEST_CASE("an exporter sees what another process writes", "[shareable]") {
  const Stream stream = Stream::create();
  Peer peer("overwrite");
  const auto x = filled(original, stream, Shareable());
  stream.synchronize();
  send_memory(peer.socket(), export_memory(x));
  REQUIRE(peer.wait() == 0);
  CHECK(all_are(to_host(x.subview(0, 10), stream), original));
  CHECK(all_are(to_host(x.subview(10), stream), 7));
}

TEST_CASE("memory outlives an exporter that is killed", "[shareable]") {
  const Stream stream = Stream::create();
  Peer peer("offer");
  const ExportedMemory received = receive_memory(peer.socket());
  SharedBuffer<int> y;
  if (GENERATE(false, true)) y = import_memory<int>(received, stream);
  REQUIRE(WIFSIGNALED(peer.kill_now()));
  if (y.empty()) y = import_memory<int>(received, stream);
  CHECK(y.size() == 1000);
  CHECK(all_are(to_host(y, stream), 5));
  fill_async(y, 6, stream);
  CHECK(all_are(to_host(y, stream), 6));
  CHECK_REFUSED(std::system_error, Mentions("closed"), receive_memory(peer.socket()));
  CHECK_REFUSED(std::system_error, Mentions("send_memory", "pipe"),
                send_memory(peer.socket(), received));
}

TEST_CASE("a message that is cut short or is not ours is refused, and leaks no descriptor",
          "[shareable]") {
  const std::string message = message_for(100);
  const ExportedMemory file = not_memory(100);
  const int type = GENERATE(SOCK_STREAM, SOCK_SEQPACKET);
  const auto refusal = [&](const std::string& bytes, const std::vector<int>& descriptors) {
    Sockets sockets(type);
    send_bytes(sockets.theirs(), bytes, descriptors);
    sockets.close_theirs();
    return message_of<std::system_error>([&] { return receive_memory(sockets.ours()); });
  };
  const auto before = open_descriptors();
  for (std::size_t size = 1; size < message.size(); ++size) {
    CHECK_THAT(refusal(message.substr(0, size), {file.fd()}),
               Mentions("cut short", size, message.size()));
  }
  CHECK_THAT(refusal(std::string(16, 'x'), {file.fd()}), Mentions("not from send_memory"));
  CHECK_THAT(refusal(message, {}), Mentions("0 descriptors", 100));
  CHECK_THAT(refusal(message, {file.fd(), file.fd(), file.fd()}), Mentions("3 descriptors"));
  CHECK(open_descriptors() <= before);
}

TEST_CASE("a message may come in pieces, between other bytes", "[shareable]") {
  const std::string message = message_for(100);
  const Sockets sockets;
  send_bytes(sockets.theirs(), message.substr(0, 3), {not_memory(100).fd()});
  send_bytes(sockets.theirs(), message.substr(3) + "!");
  CHECK(receive_memory(sockets.ours()).size_bytes() == 100);
  char next = 0;
  CHECK((read(sockets.ours(), &next, 1) == 1 && next == '!'));
}

TEST_CASE("a socket that delivers its peer's process leaks no descriptor", "[shareable]") {
  constexpr int so_passpidfd = 76;
  const Sockets sockets;
  const int on = 1;
  if (setsockopt(sockets.ours(), SOL_SOCKET, so_passpidfd, &on, sizeof on) != 0)
    SKIP("this Linux has no SO_PASSPIDFD");
  const std::ptrdiff_t before = open_descriptors();
  send_memory(sockets.theirs(), not_memory(100));
  CHECK(receive_memory(sockets.ours()).size_bytes() == 100);
  CHECK(open_descriptors() == before);
}

TEST_CASE("only a Unix socket carries memory, and one that does not block says so", "[shareable]") {
  const ExportedMemory file = not_memory(1);
  CHECK_REFUSED(std::system_error, Mentions("send_memory", file.fd(), "non-socket"),
                send_memory(file.fd(), file));
  const ExportedMemory unconnected(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), 0);
  if (unconnected.fd() >= 0) {
    CHECK_REFUSED(std::system_error, Mentions("not a Unix socket"),
                  send_memory(unconnected.fd(), file));
  }
  const Sockets sockets(SOCK_STREAM | SOCK_NONBLOCK);
  CHECK_REFUSED(std::system_error, Mentions("temporarily unavailable"),
                receive_memory(sockets.ours()));
}

TEST_CASE("a descriptor that is not GPU memory of the stated size is refused", "[shareable]") {
  const Stream stream = Stream::create();
  const ExportedMemory file = not_memory(100);
  CHECK_REFUSED(CudaError, Mentions("descriptor", file.fd(), "not exported memory"),
                import_memory<int>(file, stream));

  const auto x = filled(original, stream, Shareable());
  const auto claiming = [&](std::size_t bytes) {
    return ExportedMemory(export_memory(x).release(), bytes);
  };
  CHECK_REFUSED(CudaError, Mentions("descriptor", 8 * mib),
                import_memory<int>(claiming(8 * mib), stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(102, 4), import_memory<int>(claiming(102), stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(SIZE_MAX),
                import_memory<char>(claiming(SIZE_MAX), stream));
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(all_are(to_host(import_memory<int>(export_memory(x), stream), stream), original));
}

TEST_CASE("an export and an import spoil no capture, and the graph keeps the import",
          "[shareable][graph]") {
  const Stream stream = Stream::create();
  const auto x = filled(original, stream, Shareable());
  const Graph graph(
      stream, [&] { fill_async(import_memory<int>(export_memory(x), stream), marker, stream); });
  drain();
  graph.launch(stream);
  stream.synchronize();
  CHECK(all_are(to_host(x, stream), marker));
}

}  // namespace gpubuf::test::lifetime
