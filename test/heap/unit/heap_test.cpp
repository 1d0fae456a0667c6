#include "heap/heap.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <new>
#include <random>
#include <utility>
#include <vector>

namespace {

using gpubuf::heap::Block;
using gpubuf::heap::granule;
using gpubuf::heap::Heap;
using gpubuf::heap::Range;

constexpr auto thorough = Heap::Search::thorough;

struct CountingSource final : gpubuf::heap::BlockSource {
  void take(std::span<Block*> blocks) override {
    if (refuses) throw std::bad_alloc();
    for (Block*& block : blocks) block = new Block;
    out += blocks.size();
  }
  void give(std::span<Block* const> blocks) noexcept override {
    for (Block* const block : blocks) delete block;
    out -= blocks.size();
  }

  std::size_t out = 0;
  bool refuses = false;
};

/// One cell for each granule, in two regions that touch.
class Model {
public:
  enum class Cell { absent, free, used };
  static constexpr std::size_t cells = 1024;
  static constexpr std::uintptr_t base = 1 << 20;

  static std::uintptr_t region_of(std::size_t cell) { return cell < cells / 2 ? 1 : 2; }
  static std::size_t cell_of(std::uintptr_t address) { return (address - base) / granule; }

  /// False unless all of the range was `from`, and in one region.
  bool change(std::uintptr_t address, std::size_t size, Cell from, Cell to) {
    const std::size_t first = cell_of(address);
    bool was_so = region_of(first) == region_of(first + size / granule - 1);
    for (std::size_t i = 0; i < size / granule; ++i) {
      was_so &= std::exchange(cells_.at(first + i), to) == from;
    }
    return was_so;
  }
  [[nodiscard]] std::size_t run_from(std::size_t first, Cell kind) const {
    std::size_t end = first;
    while (end < cells && cells_[end] == kind && region_of(end) == region_of(first)) ++end;
    return (end - first) * granule;
  }
  [[nodiscard]] std::size_t largest_free() const {
    std::size_t largest = 0;
    for (std::size_t i = 0; i < cells;) {
      const std::size_t run = run_from(i, Cell::free);
      largest = std::max(largest, run);
      i += std::max<std::size_t>(run / granule, 1);
    }
    return largest;
  }
  [[nodiscard]] std::size_t bytes(Cell kind) const {
    return static_cast<std::size_t>(std::count(cells_.begin(), cells_.end(), kind)) * granule;
  }

private:
  std::vector<Cell> cells_{cells, Cell::absent};
};

class RandomProgram {
public:
  RandomProgram(Heap& heap, unsigned seed) : heap_(heap), random_(seed) {}

  void step() {
    switch (pick(8)) {
      case 0:
        add();
        break;
      case 1:
        remove_free();
        break;
      case 2:
      case 3:
      case 4:
        give_up_live();
        break;
      default:
        allocate();
    }
    if (pick(3) == 0) {
      heap_.merge_delayed();
      heap_.validate();
      REQUIRE(heap_.largest_free() == model_.largest_free());
    }
    REQUIRE(heap_.free_bytes() == model_.bytes(Cell::free));
    REQUIRE(heap_.size() == model_.bytes(Cell::free) + model_.bytes(Cell::used));
  }

private:
  using Cell = Model::Cell;

  std::size_t pick(std::size_t count) { return random_() % count; }

  void add() {
    const std::size_t cell = pick(Model::cells);
    const std::size_t size =
        std::min(model_.run_from(cell, Cell::absent), (1 + pick(200)) * granule);
    if (size == 0) return;
    const Range range{Model::base + cell * granule, size, Model::region_of(cell)};
    heap_.add(range);
    REQUIRE(model_.change(range.address, size, Cell::absent, Cell::free));
  }

  void remove_free() {
    const std::size_t cell = pick(Model::cells);
    const std::uintptr_t address = Model::base + cell * granule;
    const std::size_t size = (1 + pick(8)) * granule;
    heap_.merge_delayed();
    Block* const block = heap_.free_block_over(address, size);
    REQUIRE((block != nullptr) == (model_.run_from(cell, Cell::free) >= size));
    if (block == nullptr) return;
    REQUIRE(heap_.remove(*block, address, size).region == Model::region_of(cell));
    REQUIRE(model_.change(address, size, Cell::free, Cell::absent));
  }

  void allocate() {
    const std::size_t size = (1 + pick(pick(2) == 0 ? 8 : 150)) * granule;
    const std::size_t alignment = pick(4) == 0 ? granule << pick(4) : granule;
    Block* const block = heap_.allocate(size, alignment, thorough);
    if (block == nullptr) {
      REQUIRE(model_.largest_free() < size + alignment - granule);
      return;
    }
    REQUIRE(block->size == size);
    REQUIRE(block->address % alignment == 0);
    REQUIRE(model_.change(block->address, size, Cell::free, Cell::used));
    live_.push_back(block);
  }

  void give_up_live() {
    if (live_.empty()) return;
    std::swap(live_[pick(live_.size())], live_.back());
    Block& block = *live_.back();
    live_.pop_back();
    const bool removes = pick(10) == 0;
    REQUIRE(
        model_.change(block.address, block.size, Cell::used, removes ? Cell::absent : Cell::free));
    if (removes) {
      heap_.remove(block);
    } else if (pick(2) == 0) {
      heap_.free_lazily(block);
    } else {
      heap_.free(block);
    }
  }

  Heap& heap_;
  std::mt19937 random_;
  Model model_;
  std::vector<Block*> live_;
};

}  // namespace

TEST_CASE("The heap agrees with a cell-by-cell model, and gives back every node", "[heap]") {
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  CountingSource source;
  {
    Heap heap(source);
    RandomProgram program(heap, seed);
    for (int step = 0; step < 800; ++step) program.step();
  }
  REQUIRE(source.out == 0);
}

TEST_CASE("A freed block is reused for its own size before a larger one is cut", "[heap]") {
  CountingSource source;
  Heap heap(source);
  constexpr std::size_t size = 12345 * granule;  // not the lower edge of its bin
  heap.add({granule, 100 * size, 0});
  Block* const first = heap.allocate(size, granule, Heap::Search::quick);
  const std::uintptr_t address = first->address;
  heap.allocate(granule, granule, Heap::Search::quick);
  heap.free(*first);
  REQUIRE(heap.allocate(size, granule, Heap::Search::quick)->address == address);
}

TEST_CASE("A heap that cannot get a node is left as it was", "[heap]") {
  CountingSource source;
  Heap heap(source);
  heap.add({granule, 1000 * granule, 0});
  source.refuses = true;
  std::size_t taken = 0;
  const auto take_all = [&] {
    while (heap.allocate(granule, granule, thorough) != nullptr) taken += granule;
  };
  REQUIRE_THROWS_AS(take_all(), std::bad_alloc);
  REQUIRE(heap.free_bytes() == 1000 * granule - taken);
  source.refuses = false;
  take_all();
  REQUIRE(taken == 1000 * granule);
}
