// A kernel that adds one word to another, queued a number of times in each of two ways.
#pragma once

#include <cstddef>
#include <gpubuf/device_buffer.hpp>

namespace bench {

using Counter = gpubuf::DeviceBuffer<unsigned>;

void count_by_launch(const Counter& term, Counter& total, std::size_t times,
                     const gpubuf::Stream& stream);
void count_by_chevrons(const Counter& term, Counter& total, std::size_t times,
                       const gpubuf::Stream& stream);

}  // namespace bench
