// error: deleted
#include <gpubuf/stream.hpp>

using namespace gpubuf;

cudaStream_t dangle() { return Stream::create(); }
