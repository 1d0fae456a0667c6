// Some flags change the layout of the standard containers, and so of these types, which the
// compiled library reads. The tag is part of the linker's name for every function that takes or
// returns one. So a program that differs from the library fails to link, with the cause in the
// missing name.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)

#ifdef _GLIBCXX_DEBUG
#define GPUBUF_TAG [[gnu::abi_tag("needs_gpubuf_built_with_GLIBCXX_DEBUG_too")]]
namespace gpubuf {
class GPUBUF_TAG CopyBatch;
}
#elif defined(_LIBCPP_VERSION)
#define GPUBUF_TAG [[gnu::abi_tag("needs_gpubuf_built_with_libcxx_too")]]
#elif defined(_GLIBCXX_USE_CXX11_ABI) && !_GLIBCXX_USE_CXX11_ABI
#define GPUBUF_TAG [[gnu::abi_tag("needs_gpubuf_built_with_GLIBCXX_USE_CXX11_ABI_0_too")]]
#endif

#ifdef GPUBUF_TAG
namespace gpubuf {
struct GPUBUF_TAG Snapshot;
struct GPUBUF_TAG Tensor;
struct GPUBUF_TAG TensorInfo;
struct GPUBUF_TAG TensorView;
#ifndef _GLIBCXX_DEBUG  // which leaves strings as they are
struct GPUBUF_TAG DebugOptions;
namespace sim {
struct GPUBUF_TAG Violation;
}
#endif
}  // namespace gpubuf
#undef GPUBUF_TAG
#endif

#pragma GCC visibility pop
