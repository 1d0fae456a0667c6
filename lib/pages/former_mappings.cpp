#include "pages/former_mappings.hpp"

#include "pages/page_source.hpp"

namespace gpubuf::detail {

FormerMappings::~FormerMappings() {
  while (!waiting_.empty()) unmap(waiting_.take_any());
}

void FormerMappings::add(const heap::Range& range, const FencePtr& fence) {
  GPUBUF_ASSERT(fence->kind() == Fence::Kind::event);
  List::Node node = List::make_node();
  node.mapped() = {range, {fence}};
  const std::lock_guard lock(mutex_);
  waiting_.add(std::move(node));
}

void FormerMappings::unmap_unused() noexcept {
  const std::lock_guard lock(mutex_);
  waiting_.poll(List::every_stream, [this](const List::Node& node) { unmap(node); });
}

void FormerMappings::unmap(const List::Node& node) noexcept {
  const heap::Range& range = node.mapped().item;
  if (mapper_.unmap(range)) mapper_.addresses().give_back(range);
}

}  // namespace gpubuf::detail
