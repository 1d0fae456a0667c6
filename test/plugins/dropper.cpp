// Drops a foreign buffer whose deleter is a part of this plug-in.
#include <atomic>
#include <gpubuf/gpubuf.hpp>

extern "C" [[gnu::visibility("default")]] void drop_foreign(int* data, cudaStream_t stream,
                                                            std::atomic<int>* releases) {
  const std::shared_ptr<void> owner(data, [releases](void*) { ++*releases; });
  gpubuf::foreign(owner, data, 1, stream).reset();
}
