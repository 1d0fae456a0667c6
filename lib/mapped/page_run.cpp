#include "mapped/page_run.hpp"

#include <algorithm>

namespace gpubuf::detail {

PageRun::PageRun(DevicePoolState& pool, std::size_t capacity)
    : pool_(pool),
      pages_(pool.space().pages),
      capacity_(round_up(std::min(capacity, pages_.source().mapper()->most_bytes()),
                         pages_.source().unit())),
      claim_(
          AddressClaim::make(std::max(capacity_, pages_.source().unit()), pages_.source().unit())),
      address_(claim_ ? claim_->range().address : 0) {
  if (!claim_) pool.throw_out_of_memory(capacity_, Shortage::addresses);
}

PageRun::PageRun(DevicePoolState& pool, std::shared_ptr<const AddressClaim> claim,
                 const heap::Range& page)
    : pool_(pool),
      pages_(pool.space().pages),
      capacity_(page.size),
      claim_(std::move(claim)),
      address_(page.address) {
  Extension extension{{address_, claim_->range().region, claim_, true}, page.size, page.size};
  add(extension);
}

void PageRun::add(Extension& extension) {
  pool_.extend(extension);
  pool_.space().holdings.count_space(0, extension.grown.bytes());
  size_ += extension.grown.bytes();
}

std::size_t PageRun::size_for(std::size_t bytes) const noexcept {
  return bytes == 0 ? 0 : pages_.round_up_to_page(address() + bytes) - address();
}

void PageRun::grow_to(std::size_t bytes, std::size_t step) {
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
                      std::clamp(round_down(step, unit), least, capacity_ - before)};
  add(extension);
}

void PageRun::shrink_to(std::size_t bytes) noexcept {
  const std::size_t before = size();
  if (bytes >= before) return;
  size_.store(size_for(bytes));
  pool_.space().holdings.count_space(before, size());
  pages_.release(heap::Range{end(), before - size()});
  pool_.budget().note_free();
}

}  // namespace gpubuf::detail
