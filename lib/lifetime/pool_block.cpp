#include "lifetime/pool_block.hpp"

#include <algorithm>
#include <array>
#include <gpubuf/detail/checks.hpp>
#include <stdexcept>

#include "base/recycler.hpp"
#include "base/text.hpp"
#include "observe/labels.hpp"

namespace gpubuf::detail {
namespace {

class PoolBlocks final : public heap::BlockSource {
public:
  PoolBlocks() noexcept { mark_block_labels = mark_labels; }

  void take(std::span<heap::Block*> blocks) override {
    std::array<PoolBlock*, heap::Heap::restock_count> taken{};
    recycler_.take(std::span(taken).first(blocks.size()));
    std::copy_n(taken.begin(), blocks.size(), blocks.begin());
  }
  void give(std::span<heap::Block* const> blocks) noexcept override { recycler_.give(blocks); }

private:
  static void mark_labels(LabelMarks& marks) {
    immortal<PoolBlocks>().recycler_.for_each([&](PoolBlock& block) { marks.mark(block.label); });
  }

  Recycler<PoolBlock> recycler_;
};

}  // namespace

heap::BlockSource& pool_blocks() { return immortal<PoolBlocks>(); }

void check_request(std::size_t bytes, std::size_t alignment) {
  if (bytes > max_object_bytes) throw_overflow(bytes, 1);
  // std::has_single_bit would be a call, for a plain x86-64.
  if (alignment == 0 || (alignment & (alignment - 1)) != 0 || alignment > max_object_bytes / 2) {
    throw std::invalid_argument(
        formatted("gpubuf: an alignment of {} is not a usable power of two", alignment));
  }
}

}  // namespace gpubuf::detail
