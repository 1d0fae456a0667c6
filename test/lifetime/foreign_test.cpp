// A foreign owner's release is the user's code, and runs whatever the program does next.
#include <dlfcn.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/growable.hpp>

#include "process.hpp"
#include "support/hold.hpp"

namespace gpubuf::test::lifetime {

TEST_CASE("exit releases a foreign owner once its work is done", "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("work_at_exit") + " dropped_owner") == "released\n");
  CHECK(complaints_of(program("work_at_exit") + " static_owner") == "released\n");
}

TEST_CASE("a static destructor sees an upload that main has started", "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("work_at_exit") + " upload") == "arrived\n");
}

TEST_CASE("a plug-in can be closed before its foreign owner is released", "[lifetime]") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> memory(1, stream);
  const std::string quoted = program("dropper", ".so");
  void* const plugin = dlopen(quoted.substr(1, quoted.size() - 2).c_str(), RTLD_NOW | RTLD_LOCAL);
  REQUIRE(plugin != nullptr);
  using Drop = void (*)(int*, cudaStream_t, std::atomic<int>*);
  std::atomic<int> releases{0};
  Hold hold(stream);
  reinterpret_cast<Drop>(dlsym(plugin, "drop_foreign"))(memory.data(), stream, &releases);
  dlclose(plugin);
  hold.release();
  drain();
  CHECK(releases == 1);
}

TEST_CASE("no free waits behind a release that blocks", "[lifetime]") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  DeviceBuffer<int> memory(1, stream);
  std::promise<void> entered;
  std::promise<void> unblock;
  std::atomic<bool> gave_up{false};
  const auto release = [&](void*) {
    entered.set_value();
    gave_up = unblock.get_future().wait_for(std::chrono::seconds(10)) != std::future_status::ready;
  };
  foreign(std::shared_ptr<void>(memory.data(), release), memory.data(), 1, stream).reset();
  entered.get_future().wait();
  DeviceBuffer<char, Owning, Growable>(48 * mib, stream, Growable{.pool = pool}).reset();
  CHECK_NOTHROW(DeviceBuffer<char>(48 * mib, stream, pool));
  unblock.set_value();
  drain();
  CHECK_FALSE(gave_up);
}

}  // namespace gpubuf::test::lifetime
