#include "load/trial.hpp"

#include <algorithm>

namespace bench::load {
namespace {

Contender contender(const Trial& trial) {
  const auto outcomes = std::make_shared<std::vector<Outcome>>();
  const auto sample = [&trial, outcomes](std::size_t) {
    wait_until_quiet();
    return Timing{outcomes->emplace_back(trial.run()).seconds};
  };
  const auto finish = [outcomes](Result& result) {
    const auto worst = [&](std::optional<double> Outcome::*figure) {
      return std::ranges::max(*outcomes, {}, figure).*figure;
    };
    result.cpu = worst(&Outcome::cpu);
    result.reserved_over_live = worst(&Outcome::reserved_over_live);
    result.host_bytes = worst(&Outcome::host_bytes);
    result.address_bytes = worst(&Outcome::address_bytes);
    result.out_of_memory = worst(&Outcome::out_of_memory);
  };
  return {.name = trial.contender, .sample = sample, .finish = finish, .operations = 1};
}

}  // namespace

std::vector<PoolKind> device_pools(const PoolKind& ours) {
  std::vector kinds{ours, driver_pool};
#ifdef GPUBUF_BENCH_RMM
  kinds.push_back({"RMM pool", make_rmm_pool});
#endif
#ifdef GPUBUF_BENCH_TORCH
  kinds.push_back({"PyTorch", make_torch_pool});
#endif
  return kinds;
}

std::vector<PoolKind> pinned_pools() {
  return {{"gpubuf", make_gpubuf_pinned_pool}, {"driver host pool", make_driver_host_pool}};
}

std::vector<Trial> on_each(const std::vector<PoolKind>& kinds,
                           const std::function<Outcome(const PoolKind&)>& shape) {
  std::vector<Trial> trials;
  for (const PoolKind& kind : kinds) trials.push_back({kind.name, [=] { return shape(kind); }});
  return trials;
}

std::vector<Trial> at_two_counts(const std::string& name, std::size_t count,
                                 const std::function<Outcome(std::size_t)>& shape) {
  return {{name + " 1x", [=] { return shape(count); }},
          {name + " 10x", [=] { return shape(10 * count); }}};
}

std::vector<Trial> at_two_counts(
    const std::vector<PoolKind>& kinds, std::size_t count,
    const std::function<Outcome(const PoolKind&, std::size_t)>& shape) {
  std::vector<Trial> trials;
  for (const PoolKind& kind : kinds) {
    const auto both = at_two_counts(kind.name, count, std::bind_front(shape, kind));
    trials.insert(trials.end(), both.begin(), both.end());
  }
  return trials;
}

std::vector<Result> compare(const std::vector<Trial>& trials, std::size_t rounds) {
  launch_spin(nullptr, 0ns);  // CUDA loads a kernel at its first launch, which waits for the device
  std::vector<Contender> contenders;
  for (const Trial& trial : trials) contenders.push_back(contender(trial));
  auto results = measure(contenders, {.warm_up = 0, .rounds = rounds, .min_rounds = rounds});
  wait_until_quiet();
  return results;
}

void wait_until_quiet() {
  synchronize_device();
  gpubuf::drain();
  cudaGetLastError();
}

std::vector<gpubuf::Stream> create_streams(std::size_t count) {
  std::vector<gpubuf::Stream> streams(count);
  for (gpubuf::Stream& stream : streams) stream = gpubuf::Stream::create();
  return streams;
}

}  // namespace bench::load
