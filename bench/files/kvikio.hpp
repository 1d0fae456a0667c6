// KvikIO as a peer. It is compiled apart, and only if GPUBUF_KVIKIO_ROOT has it.
#pragma once

#include <cstddef>
#include <string>

namespace bench {

/// Complete on return.
void read_with_kvikio(const std::string& path, std::byte* device, std::size_t bytes);

}  // namespace bench
