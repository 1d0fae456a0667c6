// Sorts a batch's members by the way that copies each fastest.
#include <array>
#include <gpubuf/copy_batch.hpp>
#include <vector>

#include "base/bytes.hpp"
#include "copy/route.hpp"
#include "copy/segments.hpp"
#include "cuda/pointers.hpp"
#include "file/copy_file.hpp"
#include "pinned/pinned_pool_state.hpp"
#include "pinned/region.hpp"

namespace gpubuf {

using namespace detail;

namespace {

// From these sizes up, a copy engine beats a kernel.
constexpr std::size_t largest_packed = 2 * mib;
constexpr std::size_t largest_by_kernel = 256 * kib;

/// Classifying a member costs more than copying a small one, so what is learnt from one serves the
/// next. In its unit, the neighbours of pageable memory are at worst pinned, and unless they need a
/// pool's protection it is still right to pack them.
class Classifier {
public:
  HostSide operator()(const Operand& host) {
    const std::uintptr_t address = detail::to_address(host.data);
    if (address >= block_start_ && address + host.bytes <= block_end_) return {false, block_};
    const std::uintptr_t unit = unit_of(host.data);
    if (pageable_units_[unit % pageable_units_.size()] == unit) return {true, nullptr};
    return classify_slow(host);
  }

private:
  HostSide classify_slow(const Operand& host) {
    const std::uintptr_t address = detail::to_address(host.data);
    PinnedPoolState* pool = nullptr;
    PoolBlock* block = nullptr;
    RegionIndex::instance().with(address, [&](const RegionIndex::Entry& entry) {
      pool = entry.pool;
      if (pool == intact_pool_) block = entry.shard->live_block_over(address, host.bytes);
    });
    if (pool != nullptr && block == nullptr) block = PinnedPoolState::find(host.data, host.bytes);
    if (block != nullptr) {
      intact_pool_ = pool;
      block_ = block;
      block_start_ = detail::to_address(block->data);
      block_end_ = block->end();
      return {false, block};
    }
    const bool pageable = kind_of_host_memory(host.data, host.bytes) == PointerKind::pageable;
    const std::uintptr_t unit = unit_of(host.data);
    if (pageable &&
        !RegionIndex::instance().overlaps((unit - 1) * huge_page_bytes, huge_page_bytes)) {
      pageable_units_[unit % pageable_units_.size()] = unit;
    }
    return {pageable, nullptr};
  }

  const PinnedPoolState* intact_pool_ = nullptr;  // has been checked for a reset of its device
  AllocationRecord* block_ = nullptr;             // the last that was found
  std::uintptr_t block_start_ = 0;
  std::uintptr_t block_end_ = 0;
  std::array<std::uintptr_t, 512> pageable_units_{};
};

using Member = std::vector<BatchMember>::const_iterator;

struct Plan {
  std::vector<Segment> uploads;
  std::vector<Segment> downloads;
  std::vector<Segment> by_kernel;
  std::vector<Segment> by_runtime;
  std::vector<const BatchMember*> runtime_members;
  std::vector<const BatchMember*> alone;
  std::vector<const BatchMember*> elsewhere;
  std::vector<AllocationRecord*> records;
  decltype(Route::records) last_records{};

  // Members mostly share their records with the one before.
  void add_records(const Route& route) {
    for (std::size_t i = 0; i < last_records.size(); ++i) {
      AllocationRecord* const record = route.records[i];
      if (record != nullptr && record != last_records[i])
        records.push_back(last_records[i] = record);
    }
  }
};

/// Whether two sides are both on the host, or pass the same checks on a device.
bool is_same_memory(const Operand& side, const Operand& other) noexcept {
  if (!side.on_device) return !other.on_device;
  if (side.ticket.record != other.ticket.record) return false;
  return side.ticket.record != nullptr
             ? side.ticket.generation == other.ticket.generation
             : other.on_device && side.ticket.device == other.ticket.device && !Sleeper::any();
}

/// Small members that follow one with the same memory on each side go its way, with no more checks.
/// Returns the first that does not.
Member add_followers(Member first, Member end, const Route& route, Classifier& classify_host,
                     std::vector<Segment>& list) {
  const BatchMember& leader = *std::prev(first);
  for (; first != end; ++first) {
    const auto& [source, destination] = *first;
    if (source.bytes == 0 || source.bytes > largest_by_kernel ||
        !is_same_memory(source, leader.source) || !is_same_memory(destination, leader.destination))
      break;
    if (route.has_host()) {
      const HostSide host = classify_host(source.on_device ? destination : source);
      if (host.block != route.records[2] ||
          host.pageable != (route.kind == Route::Kind::pageable) ||
          (!source.on_device && PendingWrite::any_into(source.data, source.bytes)))
        break;
    }
    list.push_back({source.data, destination.data, source.bytes});
  }
  return first;
}

Plan make_plan(const std::vector<BatchMember>& members, const StreamCall& call) {
  Plan plan;
  Classifier classify_host;
  const auto is_here = [device = call.device()](const Operand& side) {
    return !side.on_device || side.ticket.device == device;
  };
  for (auto next = members.begin(); next != members.end();) {
    const BatchMember& member = *next++;
    const auto& [source, destination] = member;
    check_operands(source, destination);
    if (source.bytes == 0) continue;
    const Route route = choose_route(source, destination, call.stream(), classify_host);
    const bool pageable = route.kind == Route::Kind::pageable;
    if (!is_here(source) || !is_here(destination)) {
      call.stream().require_live("a transfer on the memory of another device");
      plan.elsewhere.push_back(&member);
      continue;
    }
    if (pageable && source.bytes > largest_packed) {
      plan.alone.push_back(&member);
      continue;
    }
    const bool suits_kernel = route.kernel_can_copy() && source.bytes <= largest_by_kernel;
    std::vector<Segment>& list = pageable ? (source.on_device ? plan.downloads : plan.uploads)
                                          : (suits_kernel ? plan.by_kernel : plan.by_runtime);
    if (list.empty()) list.reserve(members.size());
    list.push_back({source.data, destination.data, source.bytes});
    plan.add_records(route);
    if (&list == &plan.by_runtime) {
      plan.runtime_members.push_back(&member);
    } else {
      next = add_followers(next, members.end(), route, classify_host, list);
    }
  }
  return plan;
}

void copy_each(const std::vector<const BatchMember*>& members, StreamCall& call) {
  for (const BatchMember* const member : members) {
    queue_copy(member->source, member->destination, call, Completion::queued);
  }
}

}  // namespace

void CopyBatch::submit(const Stream& stream) const {
  if (empty()) return;
  StreamCall call(stream);
  const Plan plan = make_plan(members_, call);
  const FilePlan files(files_, call);
  for (AllocationRecord* const record : plan.records) call.touch(record);

  // What blocks comes first, so that it does not wait for the rest.
  files.run(call, stream);
  copy_pageable(plan.downloads, Direction::download, call);
  copy_pageable(plan.uploads, Direction::upload, call);
  copy_each(plan.alone, call);
  for (const BatchMember* const member : plan.elsewhere) {
    copy(member->source, member->destination, 1, stream, Completion::queued);
  }
  copy_by_kernel(plan.by_kernel, call);
  if (!copy_together(plan.by_runtime, call)) copy_each(plan.runtime_members, call);
}

}  // namespace gpubuf
