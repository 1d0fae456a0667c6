#include "staging/ring.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/staging.hpp>
#include <system_error>

namespace gpubuf::detail {
namespace {

class FailingCargo final : public Cargo {
public:
  void move(std::size_t offset, std::size_t bytes, std::byte*, Caching) override {
    if (offset <= fails_at && fails_at < offset + bytes)
      throw std::system_error(EIO, std::generic_category());
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte*, cudaStream_t) override {
    queued_to = offset + bytes;
  }
  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::copy_engine; }

  std::size_t fails_at = 0;
  std::size_t queued_to = 0;
};

TEST_CASE("a cargo's failure on any thread ends the copy, and gives the staging memory back") {
  const StreamScope scope(Stream::create());
  const Direction direction = GENERATE(Direction::upload, Direction::download);
  FailingCargo cargo;
  cargo.fails_at = GENERATE(std::size_t{0}, 50 * mib, 100 * mib - 1);
  CHECK_THROWS_AS(run_ring(cargo, 100 * mib, direction, scope.stream(), Completion::queued),
                  std::system_error);
  if (direction == Direction::upload) CHECK(cargo.queued_to <= cargo.fails_at);
  CHECK(staging_stats().live_bytes == 0);
}

}  // namespace
}  // namespace gpubuf::detail
