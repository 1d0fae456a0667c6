#include "files/kvikio.hpp"

#include <kvikio/defaults.hpp>
#include <kvikio/file_handle.hpp>
#include <stdexcept>

namespace bench {

void read_with_kvikio(const std::string& path, std::byte* device, std::size_t bytes) {
  // As many as the baselines have. KvikIO's own default is far fewer.
  [[maybe_unused]] static const bool tuned = (kvikio::defaults::set_thread_pool_nthreads(16), true);
  kvikio::FileHandle file(path);
  if (file.pread(device, bytes).get() != bytes) throw std::runtime_error("the file is too short");
}

}  // namespace bench
