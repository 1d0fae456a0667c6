#include "observe/findings.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

// A part of the pool is worth a sentence from a quarter.
constexpr std::size_t notable_part = 4;
// A leak can fill a pool with much less, if the program needs the rest.
constexpr std::size_t suspect_part = 32;
// With fewer blocks than this, a large holder is no sign of a leak.
constexpr std::size_t many_blocks = 16;
constexpr std::size_t most_suspects = 3;

/// What parts are measured against.
struct Whole {
  std::size_t bytes;

  [[nodiscard]] bool is_notable(std::size_t part) const noexcept {
    return part != 0 && part >= bytes / notable_part;
  }
  [[nodiscard]] bool is_filled_by(std::size_t part) const noexcept {
    return part != 0 && !is_notable(excess(bytes, part));
  }
  [[nodiscard]] std::size_t percent(std::size_t part) const noexcept {
    GPUBUF_ASSERT(bytes != 0);
    return (100 * part + bytes / 2) / bytes;
  }
};

// Empty if the pool is not fragmented.
std::string fragmentation(const Snapshot& snapshot, const std::vector<HolderGroup>& groups,
                          Whole pool) {
  const std::size_t stranded = snapshot.split.stranded_bytes;
  std::size_t largest_hole = 0;
  for (const Snapshot::FreeRange& range : snapshot.free_ranges) {
    if (range.state == Snapshot::State::stranded) largest_hole = std::max(largest_hole, range.size);
  }
  // The unused end of a pool's only page is not fragmentation.
  if (!pool.is_notable(stranded) || largest_hole > stranded / 2) return {};
  std::string text = formatted(
      "Fragmentation: {}% of the pool is free but stranded in partly used pages, in holes of at "
      "most {}.",
      pool.percent(stranded), readable_size(largest_hole));
  const auto most = std::ranges::max_element(groups, {}, &HolderGroup::stranded_bytes);
  if (most != groups.end() && most->stranded_bytes != 0) {
    text += formatted(" {} strands {} around its own {}: give it a separate pool.", name_of(*most),
                      readable_size(most->stranded_bytes), readable_size(most->bytes));
  }
  return text;
}

/// How many blocks each group has gained over the history, or 0 unless it went on gaining to the
/// end. The first quarter of the events does not count, since a program loads its data then.
std::vector<std::size_t> steady_gains(const Snapshot& snapshot, const HolderGroups& holders) {
  constexpr std::size_t periods = 4;
  std::vector<std::array<std::ptrdiff_t, periods>> changes(holders.groups.size());
  for (std::size_t i = 0; i < snapshot.history.size(); ++i) {
    const Snapshot::Event& event = snapshot.history[i];
    changes[holders.of_label.at(event.label)][i * periods / snapshot.history.size()] +=
        event.is_free ? -1 : 1;
  }
  std::vector<std::size_t> gains;
  for (const auto& [first, second, third, last] : changes) {
    const bool is_steady = std::min({second, third, last}) > 0;
    const auto gain = std::max<std::ptrdiff_t>(first + second + third + last, 0);
    gains.push_back(is_steady ? static_cast<std::size_t>(gain) : 0);
  }
  return gains;
}

/// The holders that may leak: those that the history shows to grow, or else those in many blocks
/// and of `least_bytes` or more. A leak shows in the number of blocks, so that is their order.
void add_suspects(const Snapshot& snapshot, const HolderGroups& holders, Whole pool,
                  std::size_t least_bytes, std::vector<std::string>& found) {
  const std::vector<std::size_t> gains = steady_gains(snapshot, holders);
  std::vector<std::string> growing;
  std::vector<std::string> large;
  std::vector<std::size_t> order(holders.groups.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return holders.groups[i].blocks; });
  for (const std::size_t i : order) {
    const HolderGroup& group = holders.groups[i];
    const bool grows =
        gains[i] >= many_blocks && group.size() + group.stranded_bytes >= pool.bytes / suspect_part;
    if (group.blocks < many_blocks || (!grows && group.size() < least_bytes)) continue;
    const std::string holds = formatted("{} holds {}% of the pool in {} blocks", name_of(group),
                                        pool.percent(group.size()), group.blocks);
    if (grows) {
      growing.push_back(formatted(
          "{}, and grew all through the history, by {} blocks. Unless it is meant to, it leaks.",
          holds, gains[i]));
    } else {
      large.push_back(holds + ". If that is more than it should have at once, it leaks.");
    }
  }
  std::vector<std::string>& suspects = growing.empty() ? large : growing;
  suspects.resize(std::min(suspects.size(), most_suspects));
  found.insert(found.end(), suspects.begin(), suspects.end());
  if (suspects.size() > 1 && snapshot.history.empty())
    found.emplace_back("Run with GPUBUF_DEBUG=history to be told which of them keeps growing.");
}

}  // namespace

std::vector<std::string> findings(const Snapshot& snapshot, const HolderGroups& holders) {
  const Snapshot::Split& split = snapshot.split;
  const Whole pool{split.live_bytes + split.graph_bytes + split.waiting_bytes + split.idle_bytes +
                   split.stranded_bytes};
  const std::size_t refused = snapshot.refused_bytes;
  const bool is_too_large = refused > snapshot.stats.max_bytes;
  // Beside a request that is larger than they are, the live blocks are the lesser cause.
  const bool is_full = refused != 0 && refused <= split.live_bytes && !is_too_large &&
                       pool.is_filled_by(split.live_bytes);
  std::vector<std::string> found;
  if (is_too_large) {
    found.push_back(formatted("The request of {} is larger than the limit of {}.",
                              readable_size(refused), readable_size(snapshot.stats.max_bytes)));
  }
  if (is_full) {
    found.push_back(
        formatted("The pool is full: live blocks take {}% of it.", pool.percent(split.live_bytes)));
  }
  const std::string holes = fragmentation(snapshot, holders.groups, pool);
  if (!holes.empty()) found.push_back(holes);
  if (pool.is_notable(split.graph_bytes)) {
    found.push_back(formatted("Graphs hold {}% of the pool, until they are destroyed.",
                              pool.percent(split.graph_bytes)));
  }
  const std::size_t least_bytes =
      is_full
          ? pool.bytes / suspect_part
          : std::max({pool.bytes / notable_part, split.stranded_bytes + 1, split.graph_bytes + 1});
  add_suspects(snapshot, holders, pool, least_bytes, found);
  return found;
}

std::string why_it_does_not_fit(std::size_t request, std::size_t taken, std::size_t bound) {
  const std::size_t left = excess(bound, taken);
  if (request > left) return formatted("; with their rounding, its blocks take {} bytes", taken);
  // Some of a pool's last bytes always lie in holes, and that is not what has filled it.
  if (const Whole pool{bound}; pool.is_filled_by(taken)) {
    return formatted(
        "; the pool is {}% full, and minor fragmentation splits the {} bytes that are left",
        pool.percent(taken), left);
  }
  return formatted(
      "; it would fit but for fragmentation: {} bytes are unused, but not in one piece", left);
}

}  // namespace gpubuf::detail
