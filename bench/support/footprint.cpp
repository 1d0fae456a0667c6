#include "support/footprint.hpp"

#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>

namespace bench {

Footprint footprint() {
  Footprint pages;
  if (!(std::ifstream("/proc/self/statm") >> pages.addresses >> pages.resident)) {
    throw std::runtime_error("cannot read /proc/self/statm");
  }
  const auto page_bytes = static_cast<double>(sysconf(_SC_PAGESIZE));
  return {pages.addresses * page_bytes, pages.resident * page_bytes};
}

double host_bytes_in_use() {
  malloc_trim(0);
  return footprint().resident;
}

}  // namespace bench
