#include "graph/graph_window.hpp"

#include "graph/capture_memory.hpp"
#include "order/capture.hpp"

namespace gpubuf::detail {
namespace {

LastUsePtr unknown_use_in(std::uint64_t capture) {
  return std::make_shared<const LastUse>(LastUse{capture, std::nullopt});
}

}  // namespace

GraphWindow::GraphWindow(std::shared_ptr<GraphSpace> space, Mode mode, GraphSpace::Strip strip,
                         const heap::Range& block)
    : SpaceOwner(space->pool()), mode_(mode), strip_(std::move(strip)), space_(std::move(space)) {
  if (!strip_ || mode == Mode::bare) return;
  const bool is_whole = mode == Mode::until_settled;
  start_ = (is_whole ? strip_->range() : space_->page_over(strip_, block.address)).address;
  const std::uintptr_t end =
      (is_whole ? strip_->range() : space_->page_over(strip_, block.end() - 1)).end();
  claim_ = AddressClaim::make(end - start_, pool().space().pages.unit());
  if (!claim_) pool().throw_out_of_memory(block.size, Shortage::addresses);
}

GraphWindow::~GraphWindow() {
  for (auto& [address, page] : pages_) {
    leave_shared(address, page);
    drop_private(page);
  }
}

PageMapper& GraphWindow::mapper() const noexcept { return pool().space().pages.mapper(); }

// Pages.

template <std::invocable<const heap::Range&, GraphWindow::WindowPage&> Visit>
void GraphWindow::for_each_page(std::uintptr_t address, std::size_t size, Visit visit) {
  for (std::uintptr_t at = address; strip_ && at < address + size;) {
    const heap::Range page = space_->page_over(strip_, at);
    visit(page, pages_[page.address]);
    at = page.end();
  }
}

void GraphWindow::share(const heap::Range& page, WindowPage& entry) {
  if (entry.shared == nullptr) entry.shared = &space_->use_page(strip_, page);
  if (!claim_ || entry.is_alias) return;
  if (!mapper().add_alias(*entry.shared, in_window(page.address)))
    pool().throw_out_of_memory(page.size, Shortage::device);
  entry.is_alias = true;
}

void GraphWindow::make_private(const heap::Range& page, WindowPage& entry) {
  const heap::Range own{in_window(page.address), page.size};
  if (!entry.own) entry.own = std::make_unique<ClaimedPages>(pool(), claim_, own);
  pool().space().holdings.set_graph_range(own.address, own.size);
}

void GraphWindow::remove_alias(std::uintptr_t page, WindowPage& entry) noexcept {
  if (std::exchange(entry.is_alias, false)) mapper().remove_alias(*entry.shared, in_window(page));
}

void GraphWindow::leave_shared(std::uintptr_t page, WindowPage& entry) noexcept {
  remove_alias(page, entry);
  if (std::exchange(entry.shared, nullptr) != nullptr) space_->leave_page(page);
}

void GraphWindow::drop_private(WindowPage& entry) noexcept {
  if (!entry.own) return;
  const std::uintptr_t address = entry.own->address();
  entry.own.reset();
  pool().space().holdings.remove_graph_range(address);
}

// If it throws, the pages are as they were.
void GraphWindow::map(std::uintptr_t address, const Request& request) {
  std::vector<std::uintptr_t> added;
  std::size_t page_bytes = 0;
  bool is_limit = false;
  try {
    const auto undo = on_throw([&] {
      is_limit = pool().space().pages.room() < page_bytes;
      for (const std::uintptr_t page : added)
        leave_shared(page, pages_.at(page)), drop_private(pages_.at(page));
    });
    for_each_page(address, request.size, [&](const heap::Range& page, WindowPage& entry) {
      if (entry.shared == nullptr) added.push_back(page.address);
      page_bytes = page.size;
      mode_ == Mode::private_at_once ? make_private(page, entry) : share(page, entry);
    });
  } catch (const OutOfMemory&) {  // which names one page
    pool().throw_out_of_memory(request.bytes, is_limit ? Shortage::limit : Shortage::device);
  }
}

// Blocks.

PoolBlock& GraphWindow::add_block(const Request& request, const Spot& spot,
                                  const CapturePlace& place, const ActiveStream& stream) {
  static constinit std::atomic<std::size_t> made{0};
  std::map<std::uintptr_t, Open> opened;
  if (mode_ != Mode::bare) opened[spot.address] = {nullptr, request.size, {}, ++made};
  if (mode_ == Mode::until_settled && spot.overlaps_temporary)
    opened[spot.address].after = place.tips;

  const std::lock_guard lock(mutex_);
  map(spot.address, request);
  Holdings& holdings = pool().space().holdings;
  PoolBlock& block = holdings.add_block(shared_from_this(), stream.handle());
  holdings.place_block(block, in_window(spot.address), request.bytes);
  if (mode_ != Mode::private_at_once) holdings.show_block_at(block, spot.address);
  block.size = request.size;
  block.capture = place.capture;
  for (auto& [address, open] : opened) open.block = &block;
  open_.merge(opened);
  return block;
}

void GraphWindow::free(PoolBlock& block, Retirement& retirement, Context::Status status) {
  const std::uintptr_t address = to_address(block.data) - in_window(0);
  const std::size_t size = block.size;
  const std::uint64_t capture = block.capture;
  if (status == Context::Status::usable && retirement.has_home()) {
    const CallScope scope(pool().context());
    const ActiveStream home(retirement.home());
    if (auto nodes = retirement.last_nodes(home)) {
      const std::shared_ptr<CaptureMemory> memory = CaptureMemory::of(home);
      const bool is_homes = nodes->size() == capture_tips(home.handle()).size();
      std::optional<Frontier> frontier = memory->order().frontier_of(*nodes);
      const auto use =
          std::make_shared<const LastUse>(LastUse{capture, std::move(frontier), std::move(*nodes),
                                                  is_homes ? home.state().life()->serial() : 0});
      vacate(block);
      const std::lock_guard lock(mutex_);
      if (mode_ == Mode::private_at_once) {
        // Page by page, so that it takes no more room than the block had.
        for_each_page(address, size, [&](const heap::Range& page, WindowPage& entry) {
          drop_private(entry);
          share(page, entry);
        });
      }
      open_.erase(address);
      pool().space().holdings.remove_block(block);
      return run_or_report([&] {
        space_->give_back(address, size, use);
        if (!is_homes && use->nodes) memory->set_aside(*space_, home, size, use);
      });
    }
  }

  Prerequisites uses = pool().prerequisites_of(retirement);
  if (mode_ != Mode::bare) {
    // Settling may be reading the uses, which end with this call. A callback may not take the lock,
    // but only one of another stream's could come here during the capture.
    if (status == Context::Status::usable) const std::lock_guard lock(mutex_);
    return free_after(block, std::move(uses), 0, [] {});
  }

  // Its own graph is no obstacle, since that runs apart from all others that may get the space.
  std::erase_if(uses.fences, [&](const FencePtr& fence) {
    return fence->kind() == Fence::Kind::graph && Capture::of(fence).id() == capture;
  });
  const bool is_soon = !uses.waits_for_graph();
  free_after(block, std::move(uses), 0, [=, this] {
    run_or_report([&] { space_->give_back(address, size, unknown_use_in(capture)); });
    space_->returning -= is_soon;
  });
  space_->returning += is_soon;
}

// The shared pages that it leaves are free while this graph runs, and so can hold its backup.
void GraphWindow::keep(std::uintptr_t address, const Open& open, bool has_contents) {
  for_each_page(address, open.size, [&](const heap::Range& page, WindowPage& entry) {
    remove_alias(page.address, entry);
    make_private(page, entry);
  });
  if (!has_contents) return;
  cudaStream_t const stream = pool().context().service_stream();
  queue_memcpy(to_pointer(in_window(address)), to_pointer(address), open.size, stream);
  await_stream(stream);
}

void GraphWindow::settle(std::vector<KeptBuffer>& overlapped) {
  const std::lock_guard lock(mutex_);
  const auto was_used_outside = [](const Open& open) {
    UseSet* const uses = open.block->uses.load();  // null if it has been dropped
    return uses == nullptr || uses->has_live_use();
  };
  std::set<std::uintptr_t> needed;  // of the shared pages under kept blocks
  std::size_t backup_bytes = 0;
  bool has_waited = false;
  for (const auto& [address, open] : open_) {
    const bool has_contents = claim_ && was_used_outside(open);
    if (has_contents && !std::exchange(has_waited, true)) pool().context().barrier();
    if (!open.after.empty()) backup_bytes += open.size;
    if (open.after.empty() && !has_contents) continue;
    for_each_page(address, open.size,
                  [&](const heap::Range& page, WindowPage&) { needed.insert(page.address); });
  }
  // First, so that a block which shares nothing with anything never takes its room twice.
  for (const auto& [address, open] : open_) {
    for_each_page(address, open.size, [&](const heap::Range& page, WindowPage& entry) {
      if (!needed.contains(page.address)) leave_shared(page.address, entry);
    });
  }

  std::uintptr_t backup = !claim_ && backup_bytes != 0 ? space_->take_chunk(backup_bytes) : 0;
  for (; !open_.empty(); open_.erase(open_.begin())) {
    const auto& [address, open] = *open_.begin();
    if (claim_) keep(address, open, was_used_outside(open));
    if (!open.after.empty()) {
      overlapped.push_back(
          {to_pointer(in_window(address)),
           to_pointer(claim_ ? address : std::exchange(backup, backup + open.size)), open.size,
           open.after, open.serial});
    }
    if (!claim_) continue;
    pool().space().holdings.show_block_at(*open.block, in_window(address));
    space_->give_back(address, open.size, unknown_use_in(open.block->capture));
  }
}

void GraphWindow::end_graph() noexcept {
  std::shared_ptr<GraphSpace> space;  // goes after the lock
  const std::lock_guard lock(mutex_);
  // Blocks may still lie in the space's pages, also after a capture that could not be settled.
  if (!claim_ || (mode_ == Mode::until_settled && !open_.empty())) return;
  for (auto& [address, page] : pages_) {
    leave_shared(address, page);
    if (page.own) pool().space().holdings.remove_graph_range(page.own->address());
  }
  for (const auto& entry : open_) {
    run_or_report([&] { space_->give_back(entry.first, entry.second.size, unknown_use_in(0)); });
  }
  space.swap(space_);
}

}  // namespace gpubuf::detail
