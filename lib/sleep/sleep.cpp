// Putting a device pool to sleep, and waking it.
#include <future>
#include <gpubuf/device_pool.hpp>
#include <stdexcept>

#include "pool/device_pool_state.hpp"
#include "sleep/saved_contents.hpp"

namespace gpubuf {

using namespace detail;

namespace {

// Waking maps this much while it copies the last lot, and the first copy has to wait for one.
constexpr std::size_t bytes_per_row = 256 * mib;

/// While it lasts, the pool's pages stay as they are, and this thread may copy from and to them.
class Frozen {
public:
  explicit Frozen(PageTable& pages) noexcept : pages_(pages) {
    pages.freeze();
    Sleeper::tended = &pages;
  }
  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() {
    Sleeper::tended = nullptr;
    pages_.thaw();
  }

  [[nodiscard]] std::vector<Page*> all() const { return pages_.pages_in(0, SIZE_MAX); }

private:
  PageTable& pages_;
};

void require_callable(DevicePoolState& pool, const char* call) {
  refuse_if_forked();
  pool.context().require_alive();
  if (pool.context().status() == Context::Status::in_callback)
    throw_cuda(cudaErrorNotPermitted, call, 0);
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

std::shared_ptr<SavedContents> save(DevicePoolState& pool, Row pages, const Stream& stream) {
  const std::vector<Snapshot::Block> blocks = pool.snapshot().blocks;
  auto contents = std::make_shared<SavedContents>(blocks);
  for (const Row row : rows_of(pages)) contents->save(blocks, range_of(row), stream);
  stream.synchronize();
  return contents;
}

// False if the device is full.
bool map_and_restore(DevicePoolState& pool, Row pages, const Stream& stream) {
  PageMapper& mapper = *pool.space().pages.source().mapper();
  const auto* const contents = static_cast<const SavedContents*>(pool.saved().contents.get());
  const std::vector<Snapshot::Block> blocks = pool.snapshot().blocks;
  const auto map = [&](Row row) {
    const CallScope scope(pool.context());
    return !sleeps(*row.front()) || mapper.wake(row);
  };
  const std::vector<Row> rows = rows_of(pages);
  // Each lot is mapped on another thread, if there can be one, during the copy of the one before.
  const auto end_of_lot = [&](std::size_t row) {
    for (std::size_t bytes = 0; row < rows.size() && bytes < bytes_per_row; ++row)
      bytes += range_of(rows[row]).size;
    return row;
  };
  const auto map_lot = [&](std::size_t from) {
    return std::all_of(rows.data() + from, rows.data() + end_of_lot(from), map);
  };
  bool fits = map_lot(0);
  for (std::size_t row = 0; fits && row < rows.size();) {
    const std::size_t next = end_of_lot(row);
    const bool overlaps = contents != nullptr && next != rows.size();
    auto mapped =
        std::async(overlaps ? std::launch::async | std::launch::deferred : std::launch::deferred,
                   map_lot, next);
    for (; row < next; ++row) {
      if (contents != nullptr) contents->restore(blocks, range_of(rows[row]), stream);
    }
    fits = mapped.get();
  }
  stream.synchronize();
  return fits;
}

void try_to_wake(DevicePoolState& pool) {
  const std::lock_guard lock(pool.saved().mutex);
  PageTable& table = pool.space().pages;
  if (!table.is_asleep()) return;
  const CallScope scope(pool.context());
  hurry_deferred();
  pool.trim(0);  // what was dropped meanwhile
  if (table.reserved() > DeviceMemory::now().free)
    DeviceShare::of(pool.context()).make_room(table.reserved());

  const Stream stream = Stream::create({.device = pool.context().device()});
  const Frozen frozen(table);
  const std::vector<Page*> pages = frozen.all();
  const auto sleep_on = [&] {
    consume_error(cudaStreamSynchronize(stream));
    for (Page* const page : pages) table.source().mapper()->put_to_sleep(*page);
  };
  bool fits = false;
  try {
    fits = map_and_restore(pool, pages, stream);
  } catch (...) {
    sleep_on();
    throw;
  }
  if (!fits) {
    sleep_on();
    pool.throw_out_of_memory(table.reserved(), Shortage::device);
  }
  pool.saved().contents.reset();
  table.end_sleep();
}

}  // namespace

void DevicePool::sleep(const SleepOptions& options) const {
  DevicePoolState& pool = *state_;
  require_callable(pool, "DevicePool::sleep");
  PageTable& table = pool.space().pages;
  if (!table.source().can_move()) {
    throw std::invalid_argument(
        "gpubuf: a pool of slabs cannot sleep, since memory from cudaMalloc cannot be given back "
        "without its addresses; make the pool with Backing::virtual_memory");
  }
  const std::lock_guard lock(pool.saved().mutex);
  if (!options.keep_contents) pool.saved().contents.reset();
  if (table.is_asleep()) return;
  const CallScope scope(pool.context());
  const Stream stream = Stream::create({.device = pool.context().device()});
  pool.supply().between_growths([&] { table.begin_sleep(); });
  try {
    // Other devices may be copying from it.
    for (Context* const context : Context::all_living()) {
      const CallScope its_scope(*context);
      context->barrier();
    }
    hurry_deferred();
    pool.trim(0);
    const Frozen frozen(table);
    const std::vector<Page*> pages = frozen.all();
    if (options.keep_contents) pool.saved().contents = save(pool, pages, stream);
    for (Page* const page : pages) table.source().mapper()->put_to_sleep(*page);
  } catch (...) {
    table.end_sleep();
    throw;
  }
}

void DevicePool::wake() const {
  require_callable(*state_, "DevicePool::wake");
  state_->retrying([&] { try_to_wake(*state_); });
}

bool DevicePool::asleep() const noexcept { return state_->space().pages.is_asleep(); }

}  // namespace gpubuf
