// Waiting for the library's deferred work.
#pragma once

#pragma GCC visibility push(default)

namespace gpubuf {

/// Blocks until every deferred free and release has run, and so until the GPU work that they wait
/// for is done. Memory that a living graph holds is not waited for.
///
/// Throws std::invalid_argument when called from inside such a release.
void drain();

}  // namespace gpubuf

#pragma GCC visibility pop
