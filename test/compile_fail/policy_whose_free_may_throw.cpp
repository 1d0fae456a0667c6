// error: void deallocate\(void\*, std::size_t, const Stream&\) noexcept
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

struct Policy {
  void* allocate(std::size_t, const Stream&);
  void deallocate(void*, std::size_t, const Stream&);
};

DeviceBuffer<int, Owning, Policy> buffer;
