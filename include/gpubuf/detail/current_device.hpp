// A public name that lies below the header which offers it, <gpubuf/stream.hpp>.
#pragma once

namespace gpubuf {

/// As a device number: whichever device is current in the calling thread.
inline constexpr int current_device = -1;

}  // namespace gpubuf
