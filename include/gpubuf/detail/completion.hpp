// How far a copy has got when its call returns.
#pragma once

namespace gpubuf::detail {

enum class Completion : bool { queued, finished };

}  // namespace gpubuf::detail
