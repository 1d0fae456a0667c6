#include <gpubuf/host_vector.hpp>

#include "base/host_memory.hpp"

namespace gpubuf::detail {

void* host_allocate(std::size_t bytes, std::size_t alignment) {
  return allocate_host(bytes, alignment);
}

void host_free(void* data, std::size_t bytes, std::size_t alignment) noexcept {
  free_host(data, bytes, alignment);
}

}  // namespace gpubuf::detail
