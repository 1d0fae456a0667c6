// error: specialise gpubuf::is_device_copyable<T>
#include <gpubuf/device_buffer.hpp>

struct Node {
  Node(const Node&) {}
  Node* self = this;
};

gpubuf::DeviceBuffer<std::pair<int, Node>> buffer;
