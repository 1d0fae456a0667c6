// The library's own classes, which the headers only point to. Declared in a header's exported part,
// they would be exported with all their members.
#pragma once

namespace gpubuf::detail {

class DevicePoolState;
class Fence;
class GraphMemoryState;
class GraphState;
class PinnedPoolState;
class ScopeState;
class StreamState;
struct AllocationRecord;

}  // namespace gpubuf::detail
