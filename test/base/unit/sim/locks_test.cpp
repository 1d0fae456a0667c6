#include <catch2/catch_test_macros.hpp>
#include <stdexcept>
#include <vector>

#include "base/mutex.hpp"
#include "base/spin.hpp"
#include "support/aborts.hpp"
#include "support/errors.hpp"

namespace gpubuf::detail {

TEST_CASE("taking locks against their order, or calling CUDA under a spin lock, aborts") {
  Mutex<LockRank::pending> outer;
  SpinLock<LockRank::arena> inner;
  CHECK_FALSE(test::aborts([&] { outer.lock(), assert_may_call_cuda(), inner.lock(); }));
  CHECK(test::aborts([&] { inner.lock(), outer.lock(); }));
  CHECK(test::aborts([&] { inner.lock(), assert_may_call_cuda(); }));
  CHECK(test::aborts([&] { outer.lock(), assert_may_run_user_code(); }));
}

TEST_CASE("a report waits until its thread has let go of its last lock") {
  test::ErrorRecorder errors;
  Mutex<LockRank::pool_growth> outer;
  Mutex<LockRank::pending> inner;
  {
    const std::lock_guard first(outer);
    {
      const std::lock_guard second(inner);
      run_or_report([] { throw std::runtime_error("held back"); });
    }
    CHECK(errors.take().empty());
  }
  CHECK(errors.take() == std::vector<std::string>{"held back"});
}

}  // namespace gpubuf::detail
