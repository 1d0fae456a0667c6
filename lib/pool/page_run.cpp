#include "pool/page_run.hpp"

#include <algorithm>

namespace gpubuf::detail {

PageRun::PageRun(DevicePoolState& pool, std::size_t capacity)
    : pool_(pool),
      pages_(pool.space().pages),
      capacity_(round_up(std::min(capacity, pages_.source().mapper()->most_bytes()),
                         pages_.source().unit())),
      // The last page that is moved here can reach beyond the capacity.
      claim_(AddressClaim::make(round_up(capacity_ + largest_page_bytes, pages_.source().unit()),
                                pages_.source().unit())) {
  if (!claim_) pool.throw_out_of_memory(capacity_, Shortage::addresses);
}

std::size_t PageRun::size_for(std::size_t bytes) const noexcept {
  return bytes == 0 ? 0 : pages_.round_up_to_page(address() + bytes) - address();
}

void PageRun::grow_to(std::size_t bytes, std::size_t step, Arena* donor) {
  const std::size_t before = size();
  if (bytes <= before) return;
  if (bytes > capacity_) {
    pool_.throw_out_of_memory(bytes,
                              bytes > pages_.max_bytes() ? Shortage::limit : Shortage::device);
  }
  const std::size_t unit = pages_.source().unit();
  const std::size_t least = round_up(bytes - before, unit);
  Extension extension{{end(), address(), claim_},
                      least,
                      std::clamp(round_down(step, unit), least, capacity_ - before),
                      donor};
  pool_.extend(extension);
  pool_.space().holdings.count_space(0, extension.grown.bytes());
  size_ += extension.grown.bytes();
}

void PageRun::shrink_to(std::size_t bytes) noexcept {
  const std::size_t before = size();
  if (bytes >= before) return;
  size_.store(size_for(bytes));
  pool_.space().holdings.count_space(before, size());
  pages_.release(heap::Range{end(), before - size()});
}

}  // namespace gpubuf::detail
