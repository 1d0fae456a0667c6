// The other process of the sharing tests. Its standard input is a Unix socket.
#include <unistd.h>

#include <gpubuf/gpubuf.hpp>
#include <gpubuf/shareable.hpp>
#include <string_view>

using namespace gpubuf;

namespace {

constexpr int channel = STDIN_FILENO;

bool await_turn() {
  char byte = 0;
  return read(channel, &byte, 1) == 1;
}

// Takes memory that its owner has dropped, and answers with new memory that holds each value
// plus 1.
bool answer(const Stream& stream) {
  if (!await_turn()) return false;
  const SharedBuffer<int> question = import_memory<int>(receive_memory(channel), stream);
  auto values = to_host(question, stream);
  for (int& value : values) ++value;
  const auto reply = to_device(values, stream, Shareable());
  stream.synchronize();
  send_memory(channel, export_memory(reply));
  return true;
}

// Writes to memory that its owner keeps.
bool overwrite(const Stream& stream) {
  fill_async(import_memory<int>(receive_memory(channel), stream).slice(10), 7, stream);
  drain();
  return true;
}

// Exports memory, and waits to be killed.
bool offer(const Stream& stream) {
  DeviceBuffer<int, Owning, Shareable> buffer(1000, stream);
  fill_async(buffer, 5, stream);
  stream.synchronize();
  send_memory(channel, export_memory(buffer));
  return await_turn();
}

}  // namespace

int main(int argc, char** argv) {
  alarm(60);
  const std::string_view role = argc > 1 ? argv[1] : "";
  const auto play = role == "answer" ? answer : role == "overwrite" ? overwrite : offer;
  return play(Stream::create()) ? 0 : 1;
}
