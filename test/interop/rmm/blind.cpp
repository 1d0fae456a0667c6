// A source file that cannot see RMM's headers. It is linked first, so its copies of PoolResource's
// inline functions are the ones that the program keeps.
#include <gpubuf/memory_resource.hpp>

void* allocate_without_rmm_headers(const gpubuf::PoolResource& resource, std::size_t bytes) {
  return resource.allocate_sync(bytes);
}
