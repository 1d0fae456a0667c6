#include "graph/graph_holes.hpp"

#include "base/bytes.hpp"

namespace gpubuf::detail {
namespace {

// These keep the cost of an allocation level, however much other branches have freed.
constexpr std::size_t most_holes_tried = 32;
constexpr std::size_t most_pieces_passed = 64;

}  // namespace

void GraphHoles::add_hole(std::uintptr_t start, std::uintptr_t end) {
  if (start == end) return;
  holes_.emplace(end, start);
  by_size_.emplace(end - start, end);
}

void GraphHoles::remove_hole(Holes::iterator hole) noexcept {
  by_size_.erase({hole->first - hole->second, hole->first});
  holes_.erase(hole);
}

void GraphHoles::add(std::uintptr_t address, std::size_t size, LastUsePtr use) {
  GPUBUF_ASSERT(size != 0 && !pieces_.contains(address));
  pieces_.emplace(address, Piece{size, std::move(use)});
  std::uintptr_t start = address;
  std::uintptr_t end = address + size;
  if (const auto above = holes_.upper_bound(end);
      above != holes_.end() && above->second == end && !borders_.contains(end)) {
    end = above->first;
    remove_hole(above);
  }
  if (const auto below = holes_.find(start); below != holes_.end() && !borders_.contains(start)) {
    start = below->second;
    remove_hole(below);
  }
  add_hole(start, end);
}

std::optional<Spot> GraphHoles::take(std::size_t size, std::size_t alignment,
                                     const CapturePlace& place, std::uintptr_t open_end) {
  auto candidate = by_size_.lower_bound({size, 0});
  for (std::size_t tried = 0; candidate != by_size_.end() && tried < most_holes_tried;
       ++candidate, ++tried) {
    if (candidate->second == open_end) continue;
    if (const auto spot = take_from(holes_.find(candidate->second), size, alignment, place))
      return spot;
  }
  const auto last = holes_.find(open_end);
  return last != holes_.end() ? take_from(last, size, alignment, place) : std::nullopt;
}

std::optional<Spot> GraphHoles::take_from(Holes::iterator hole, std::size_t size,
                                          std::size_t alignment, const CapturePlace& place) {
  const auto first = pieces_.find(hole->second);
  auto usable = first;  // from here up to `piece`, `place` follows them all
  std::size_t passed = 0;
  std::size_t in_row = 0;
  std::optional<Spot> found;
  for (auto piece = first; !found && piece != pieces_.end() && piece->first < hole->first;) {
    const std::uintptr_t end = piece->first + piece->second.size;
    ++in_row;
    if (!place.follows(piece++->second.use)) {
      usable = piece;
      passed += std::exchange(in_row, 0);
    } else if (const std::uintptr_t at = round_up(usable->first, alignment); at + size <= end) {
      found = {at, std::any_of(usable, piece, [&](const Pieces::value_type& each) {
                 return each.second.use && each.second.use->capture == place.capture;
               })};
    }
  }
  if (passed > most_pieces_passed) coarsen(first, usable, place);
  if (found) cut_out(hole, found->address, size);
  return found;
}

// Makes one piece of several, which only those can have who could have them all.
void GraphHoles::coarsen(Pieces::iterator first, Pieces::iterator last, const CapturePlace& place) {
  LastUse all{place.capture, Frontier()};
  std::size_t size = 0;
  for (auto piece = first; piece != last; ++piece) {
    size += piece->second.size;
    const LastUsePtr& use = piece->second.use;
    if (use && use->capture == place.capture && use->nodes && all.nodes) {
      all.nodes->add(*use->nodes);
      all.tips.insert(all.tips.end(), use->tips.begin(), use->tips.end());
    } else if (!place.follows(use)) {
      all.nodes.reset();
    }
  }
  first->second = {size, std::make_shared<LastUse>(std::move(all))};
  pieces_.erase(std::next(first), last);
}

GraphHoles::Pieces::iterator GraphHoles::split_at(std::uintptr_t address) {
  const auto above = pieces_.lower_bound(address);
  if (above == pieces_.begin()) return above;
  auto& [start, below] = *std::prev(above);
  if (start + below.size <= address) return above;
  const auto rest =
      pieces_.emplace_hint(above, address, Piece{start + below.size - address, below.use});
  below.size = address - start;
  return rest;
}

void GraphHoles::cut_out(Holes::iterator hole, std::uintptr_t address, std::size_t size) {
  const auto [end, start] = *hole;
  const auto first = split_at(address);
  pieces_.erase(first, split_at(address + size));
  remove_hole(hole);
  add_hole(start, address);
  add_hole(address + size, end);
}

std::size_t GraphHoles::room_below(std::uintptr_t end, const CapturePlace& place) const {
  const auto hole = holes_.find(end);
  if (hole == holes_.end()) return 0;
  std::uintptr_t start = end;
  for (auto piece = pieces_.lower_bound(end);
       start != hole->second && place.follows((--piece)->second.use);) {
    start = piece->first;
  }
  return end - start;
}

}  // namespace gpubuf::detail
