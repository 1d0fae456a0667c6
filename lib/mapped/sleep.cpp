// Putting a device pool to sleep, and waking it.
#include <future>
#include <gpubuf/device_pool.hpp>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "mapped/saved_contents.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf {

using namespace detail;

namespace {

// The memory for this much is made during the copy of the last, and the first copy waits for one.
constexpr std::size_t bytes_per_row = 256 * mib;

// While the result lasts, the pool's pages stay as they are, and this thread may copy from and to
// them.
auto freeze(PageTable& pages) noexcept {
  pages.freeze();
  Sleeper::tended = &pages;
  return OnExit([&pages] { Sleeper::tended = nullptr, pages.thaw(); });
}

void require_callable(DevicePoolState& pool, const char* call) {
  refuse_if_forked();
  pool.context().require_alive();
  if (pool.context().in_callback()) throw_cuda(cudaErrorNotPermitted, call, 0);
}

/// Pages that lie side by side, and either all sleep or all do not.
using Row = std::span<Page* const>;

heap::Range range_of(Row row) noexcept {
  const std::uintptr_t address = row.front()->range.address;
  return {address, row.back()->range.end() - address};
}

bool sleeps(const Page& page) noexcept { return page.memory.size() == 0; }

std::vector<Row> rows_of(Row pages) {
  std::vector<Row> rows;
  for (Page* const& page : pages) {
    const Page* const last = rows.empty() ? nullptr : rows.back().back();
    const bool goes_on = last != nullptr && last->range.end() == page->range.address &&
                         last->range.region == page->range.region &&
                         sleeps(*last) == sleeps(*page) &&
                         range_of(rows.back()).size < bytes_per_row;
    if (goes_on) {
      rows.back() = {rows.back().data(), rows.back().size() + 1};
    } else {
      rows.emplace_back(&page, 1);
    }
  }
  return rows;
}

/// Copies each row once `prepare` has had the *lot* of rows that it is in. Each lot is prepared on
/// another thread, if there can be one, during the copy of the one before. Stops at a false.
template <std::predicate<std::span<const Row>> Prepare, std::invocable<const heap::Range&> Copy>
bool copy_rows(std::span<const Row> rows, Prepare prepare, Copy copy) {
  const auto take_lot = [&] {
    std::size_t count = 0;
    for (std::size_t bytes = 0; count < rows.size() && bytes < bytes_per_row; ++count)
      bytes += range_of(rows[count]).size;
    return std::exchange(rows, rows.subspan(count)).first(count);
  };
  std::span<const Row> lot = take_lot();
  if (!lot.empty() && !prepare(lot)) return false;
  while (!lot.empty()) {
    const std::span<const Row> next = take_lot();
    std::packaged_task<bool()> preparing([&] { return next.empty() || prepare(next); });
    std::future<bool> prepared = preparing.get_future();
    const std::jthread thread = next.empty() ? std::jthread() : start_thread(std::ref(preparing));
    for (const Row row : std::exchange(lot, next)) copy(range_of(row));
    if (!thread.joinable()) preparing();
    if (!prepared.get()) return false;
  }
  return true;
}

std::shared_ptr<SavedContents> save(DevicePoolState& pool, Row pages, const Stream& stream) {
  const std::vector<Snapshot::Block> blocks = pool.snapshot().blocks;
  auto contents = std::make_shared<SavedContents>(blocks);
  const auto make_pages = [&](std::span<const Row> lot) {
    contents->make_pages_below(range_of(lot.back()).end());
    return true;
  };
  copy_rows(rows_of(pages), make_pages, [&](const heap::Range& row) {
    contents->copy(blocks, row, Direction::download, stream);
  });
  stream.synchronize();
  return contents;
}

// False if the device is full.
bool map_and_restore(DevicePoolState& pool, Row pages, const Stream& stream) {
  PageMapper& mapper = pool.space().pages.mapper();
  const auto map = [&](std::span<const Row> lot) {
    const CallScope scope(pool.context());
    return std::ranges::all_of(lot,
                               [&](Row row) { return !sleeps(*row.front()) || mapper.wake(row); });
  };
  auto* const contents = static_cast<SavedContents*>(pool.saved().contents.get());
  if (contents == nullptr) return map(rows_of(pages));
  const std::vector<Snapshot::Block> blocks = pool.snapshot().blocks;
  const bool fits = copy_rows(rows_of(pages), map, [&](const heap::Range& row) {
    contents->copy(blocks, row, Direction::upload, stream);
  });
  stream.synchronize();
  if (fits) contents->discard();
  return fits;
}

void try_to_wake(DevicePoolState& pool) {
  const std::lock_guard lock(pool.saved().mutex);
  PageTable& table = pool.space().pages;
  if (!table.is_asleep()) return;
  const CallScope scope(pool.context());
  hurry_deferred(JobKind::prompt);
  pool.trim(0);  // what was dropped meanwhile
  if (table.reserved() > DeviceMemory::now().free)
    DeviceShare::of(pool.context()).make_room(table.reserved());

  const Stream stream = Stream::create({.device = pool.context().device(), .non_blocking = true});
  const auto frozen = freeze(table);
  const std::vector<Page*> pages = table.pages_in(0, SIZE_MAX);
  const auto sleep_on = [&] {
    consume_error(cudaStreamSynchronize(stream));
    for (Page* const page : pages) table.mapper().put_to_sleep(*page);
  };
  const auto undo = on_throw(sleep_on);
  // The message tells what the device has free with the pool asleep.
  if (!map_and_restore(pool, pages, stream))
    sleep_on(), pool.throw_out_of_memory(table.reserved(), Shortage::device);
  pool.saved().contents.reset();
  table.end_sleep();
}

}  // namespace

void DevicePool::sleep(const SleepOptions& options) const {
  DevicePoolState& pool = *state_;
  require_callable(pool, "DevicePool::sleep");
  PageTable& table = pool.space().pages;
  refuse_if(!table.maps(),
            "a pool of slabs cannot sleep, since memory from cudaMalloc cannot be given back "
            "without its addresses; make the pool with Backing::virtual_memory");
  const std::lock_guard lock(pool.saved().mutex);
  if (!options.keep_contents) pool.saved().contents.reset();
  if (table.is_asleep()) return;
  const CallScope scope(pool.context());
  const Stream stream = Stream::create({.device = pool.context().device(), .non_blocking = true});
  pool.supply().between_growths([&] { table.begin_sleep(); });
  const auto undo = on_throw([&] { table.end_sleep(); });
  barrier_on_all_devices();  // others may be copying from it
  hurry_deferred(JobKind::prompt);
  pool.trim(0);
  const auto frozen = freeze(table);
  const std::vector<Page*> pages = table.pages_in(0, SIZE_MAX);
  if (options.keep_contents) pool.saved().contents = save(pool, pages, stream);
  for (Page* const page : pages) table.mapper().put_to_sleep(*page);
}

void DevicePool::wake() const {
  require_callable(*state_, "DevicePool::wake");
  state_->retrying([&] { try_to_wake(*state_); });
}

bool DevicePool::asleep() const noexcept { return state_->space().pages.is_asleep(); }

}  // namespace gpubuf
