// The arithmetic of DLPack's shapes and strides. It is compiled, and so needs no dlpack.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// Throws unless `shape` has exactly `count` elements.
std::vector<std::int64_t> row_major_strides(const std::vector<std::int64_t>& shape,
                                            std::size_t count);

/// The number of elements. Throws unless they are in row-major order with no gaps, which null
/// strides also mean.
std::size_t compact_count(int dimensions, const std::int64_t* shape, const std::int64_t* strides);

}  // namespace gpubuf::detail

#pragma GCC visibility pop
