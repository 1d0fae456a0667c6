// The host memory and the addresses that this process takes, as the kernel counts them.
#pragma once

namespace bench {

/// In bytes. They are signed, since their use is in differences.
struct Footprint {
  double addresses = 0;
  double resident = 0;
};

[[nodiscard]] Footprint footprint();

/// The resident bytes, once malloc has given back what it holds unused.
[[nodiscard]] double host_bytes_in_use();

}  // namespace bench
