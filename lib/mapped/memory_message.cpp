// An export's descriptor, and its way through a Unix socket.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <gpubuf/shareable.hpp>
#include <system_error>

#include "base/text.hpp"

namespace gpubuf {

using detail::formatted;

namespace {

// The descriptor travels beside the first byte. An empty buffer has none.
struct Message {
  static constexpr std::array<char, 8> version_1{'g', 'p', 'u', 'b', 'u', 'f', 0, 1};

  std::array<char, 8> signature{};
  std::uint64_t size_bytes = 0;
};

// A descriptor for the sending process, which SO_PASSPIDFD adds to each message since Linux 6.5.
constexpr int scm_pidfd = 4;

// With room for what else a socket can be set to deliver, such as its peer's credentials.
struct alignas(cmsghdr) Control {
  std::array<std::byte, 512> bytes{};
};

[[noreturn]] void throw_error(int code, const char* call, int socket,
                              const std::string& cause = {}) {
  throw std::system_error(
      code, std::generic_category(),
      formatted("gpubuf: {} on descriptor {}{}{}", call, socket, cause.empty() ? "" : ": ", cause));
}

int option_of(int socket, int option, const char* call) {
  int value = 0;
  socklen_t size = sizeof value;
  if (getsockopt(socket, SOL_SOCKET, option, &value, &size) != 0) throw_error(errno, call, socket);
  return value;
}

// Any other socket would drop the descriptor without a word.
void require_unix_socket(int socket, const char* call) {
  if (option_of(socket, SO_DOMAIN, call) != AF_UNIX)
    throw_error(EAFNOSUPPORT, call, socket, "it is not a Unix socket");
}

msghdr header_for(iovec& part, Control& control) {
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  header.msg_control = control.bytes.data();
  header.msg_controllen = control.bytes.size();
  return header;
}

// Leaves the last descriptor that was sent in `kept`, closes all others, and returns how many were.
std::size_t take_descriptors(msghdr& header, ExportedMemory& kept) noexcept {
  std::size_t count = 0;
  for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry != nullptr;
       entry = CMSG_NXTHDR(&header, entry)) {
    const bool is_sent = entry->cmsg_type == SCM_RIGHTS;
    if (entry->cmsg_level != SOL_SOCKET || (!is_sent && entry->cmsg_type != scm_pidfd)) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < entry->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(entry) + at, sizeof descriptor);
      if (is_sent) {
        kept = ExportedMemory(descriptor, 0);
        ++count;
      } else if (descriptor >= 0) {
        close(descriptor);
      }
    }
  }
  return count;
}

}  // namespace

ExportedMemory::~ExportedMemory() {
  if (fd_ >= 0) close(fd_);
}

void send_memory(int unix_socket, const ExportedMemory& memory) {
  constexpr const char* call = "send_memory";
  require_unix_socket(unix_socket, call);
  Message message{Message::version_1, memory.size_bytes()};
  const int descriptor = memory.fd();
  for (std::size_t sent = 0; sent < sizeof message;) {
    iovec part{reinterpret_cast<std::byte*>(&message) + sent, sizeof message - sent};
    Control control;
    msghdr header = header_for(part, control);
    cmsghdr* const entry = CMSG_FIRSTHDR(&header);
    entry->cmsg_len = CMSG_LEN(sizeof descriptor);
    entry->cmsg_level = SOL_SOCKET;
    entry->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(entry), &descriptor, sizeof descriptor);
    header.msg_controllen =
        sent == 0 && message.size_bytes != 0 ? CMSG_SPACE(sizeof descriptor) : 0;
    const ssize_t result = sendmsg(unix_socket, &header, MSG_NOSIGNAL);
    if (result < 0 && errno != EINTR) throw_error(errno, call, unix_socket);
    if (result > 0) sent += static_cast<std::size_t>(result);
  }
}

ExportedMemory receive_memory(int unix_socket) {
  constexpr const char* call = "receive_memory";
  require_unix_socket(unix_socket, call);
  const bool is_stream = option_of(unix_socket, SO_TYPE, call) == SOCK_STREAM;
  const auto reject = [&](const std::string& cause) {
    throw_error(EBADMSG, call, unix_socket, cause);
  };

  Message message;
  ExportedMemory kept;
  std::size_t received = 0;
  std::size_t descriptors = 0;
  int flags = 0;
  while (received < sizeof message) {
    iovec part{reinterpret_cast<std::byte*>(&message) + received, sizeof message - received};
    Control control;
    msghdr header = header_for(part, control);
    const ssize_t result = recvmsg(unix_socket, &header, MSG_CMSG_CLOEXEC);
    if (result < 0 && errno == EINTR) continue;
    if (result < 0 && received == 0) throw_error(errno, call, unix_socket);
    if (result < 0) break;
    descriptors += take_descriptors(header, kept);
    flags |= header.msg_flags;
    received += static_cast<std::size_t>(result);
    if (result == 0 || !is_stream) break;
  }

  if (received == 0)
    throw_error(ECONNRESET, call, unix_socket, "the other end closed it before a message");
  if (received < sizeof message)
    reject(
        formatted("the message was cut short after {} of its {} bytes", received, sizeof message));
  if (message.signature != Message::version_1 || (flags & MSG_TRUNC) != 0)
    reject("the message is not from send_memory");
  if ((flags & MSG_CTRUNC) != 0 && descriptors == 0)
    throw_error(EMFILE, call, unix_socket, "the message's descriptor could not be delivered");
  if (descriptors != (message.size_bytes != 0 ? 1 : 0))
    reject(
        formatted("{} descriptors came with {} bytes of memory", descriptors, message.size_bytes));
  return {kept.release(), message.size_bytes};
}

}  // namespace gpubuf
