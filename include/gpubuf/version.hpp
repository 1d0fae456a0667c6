#pragma once

// The library's only public macros. The build reads its version from here.
#define GPUBUF_VERSION_MAJOR 0
#define GPUBUF_VERSION_MINOR 3
#define GPUBUF_VERSION_PATCH 0

/// One number to compare in `#if`: version 1.2.3 is 10203.
#define GPUBUF_VERSION \
  (GPUBUF_VERSION_MAJOR * 10000 + GPUBUF_VERSION_MINOR * 100 + GPUBUF_VERSION_PATCH)
