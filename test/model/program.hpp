// A random program, made from a seed as it runs.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <concepts>
#include <gpubuf/snapshot.hpp>
#include <numeric>
#include <optional>
#include <random>

#include "helper.hpp"
#include "observe/invariants.hpp"
#include "state.hpp"

namespace gpubuf::test::model {

class Program {
public:
  Program(std::uint64_t seed, int devices) : random_(seed), devices_(devices) {}

  /// Throws if the library and the model part ways.
  void run() {
    if (one_in(4)) devices_ = 1;
    set_up();
    for (std::size_t turns = 1 + below(5); turns > 0; --turns) {
      const std::size_t thread = below(2 * helpers_.size());
      if (thread >= helpers_.size()) {
        take_turn();
        continue;
      }
      helpers_[thread].run([&] {
        check_cuda(cudaSetDevice(any_device()));
        take_turn();
      });
      if (one_in(3)) helpers_[thread].retire();
    }
    finish();
  }

  /// The steps taken so far.
  [[nodiscard]] const std::string& log() const { return log_; }

private:
  struct Step {
    const char* name;
    void (Program::*take)();
    std::size_t max_weight;
  };

  static std::span<const Step> steps() {
    static constexpr Step all[] = {
        {"make", &Program::make, 12},          {"drop", &Program::drop, 12},
        {"fill", &Program::fill, 10},          {"upload", &Program::upload, 6},
        {"copy", &Program::copy, 8},           {"download", &Program::download, 8},
        {"announce", &Program::announce, 6},   {"resize", &Program::resize_or_clone, 4},
        {"share", &Program::share, 4},         {"stream", &Program::replace_stream, 3},
        {"capture", &Program::capture, 2},     {"replay", &Program::replay, 3},
        {"trim", &Program::trim, 2},           {"wait", &Program::wait, 2},
        {"start", &Program::start, 3},         {"file", &Program::through_file, 1},
        {"graph", &Program::capture_graph, 2}, {"sleep", &Program::sleep, 1},
        {"look", &Program::look, 2},           {"raw", &Program::raw_copies, 6},
        {"bare", &Program::through_bare, 3},   {"fail", &Program::fail_a_read, 1}};
    return all;
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool one_in(std::size_t n) { return below(n) == 0; }
  int any_device() { return static_cast<int>(below(static_cast<std::size_t>(devices_))); }
  template <std::ranges::random_access_range R>
  auto& any(R& range) {
    return range[below(range.size())];
  }

  // Few sizes, so that blocks are reused; now and then one that spans pages and is staged.
  std::size_t any_size() {
    if (large_ && one_in(4)) return (mib / 2 + below(2 * mib)) / sizeof(Word);
    return one_in(3) ? 1 + below(300) : 64 * (1 + below(2));
  }
  Range any_part(const Range& whole, std::size_t count) {
    return whole.part(below(whole.view.size() - count + 1), count);
  }
  Range any_part(const Range& whole) {
    return one_in(3) ? any_part(whole, 1 + below(whole.view.size())) : whole;
  }
  Lane& lane_on(int device) {
    for (;;) {
      if (Lane& lane = any(lanes_); lane.device == device) return lane;
    }
  }
  const Stream& stream_for(const Range& range) { return lane_on(range.view.device()).stream; }
  Entry& any_entry() {
    while (entries_.empty()) make();
    return any(entries_);
  }
  DevicePool& pool_on(int device) { return pools_[static_cast<std::size_t>(device)]; }

  // The program's own CUDA calls need the stream's device, and must spare the captures of other
  // threads. The library's calls get no such help.
  static void on_device(int device, const std::function<void()>& calls) {
    int before = 0;
    check_cuda(cudaGetDevice(&before));
    check_cuda(cudaSetDevice(device));
    auto mode = cudaStreamCaptureModeRelaxed;
    check_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    calls();
    check_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    check_cuda(cudaSetDevice(before));
  }

  // Each program leaves out some steps and kinds of buffer, which reaches deeper states than one
  // fixed mix: a single cudaFree, for one, orders everything before it.
  void set_up() {
    large_ = one_in(100);
    for (const Step& step : steps()) {
      if (!one_in(4)) step_mix_.insert(step_mix_.end(), 1 + below(step.max_weight), &step);
    }
    step_mix_.push_back(steps().data());
    for (std::size_t kind = 0; kind < std::variant_size_v<AnyBuffer>; ++kind) {
      if (kind == 0 || one_in(3)) kind_mix_.insert(kind_mix_.end(), 1 + below(4), kind);
    }
    for (int device = 0; device < devices_; ++device) {
      pools_.emplace_back(
          DevicePoolOptions{.max_bytes = one_in(4) ? 8 * mib : unlimited,
                            .max_idle_bytes = one_in(8) ? 0 : unlimited,
                            .device = device,
                            .backing = one_in(5) ? Backing::slabs : Backing::automatic});
      // It must leave the entries alone: the step that ran out may be using one.
      on_out_of_memory(pools_.back(), [this](std::size_t) {
        look();
        return one_in(2);
      });
      for (std::size_t n = 2 + below(2); n > 0; --n) lanes_.push_back(new_lane(device));
    }
  }

  void take_turn() {
    int before = 0;
    int after = 0;
    check_cuda(cudaGetDevice(&before));
    for (std::size_t n = 1 + below(24); n > 0; --n) {
      const Step& step = *any(step_mix_);
      (log_ += ' ') += step.name;
      const Label label(step.name);
      try {
        (this->*step.take)();
      } catch (const OutOfMemory&) {
        if (!large_) throw;
      }
      check_cuda(cudaGetLastError());
    }
    check_cuda(cudaGetDevice(&after));
    expect(before == after, "the current device changed");
    log_ += " |";
  }

  void finish() {
    for (const Entry& entry : entries_) download(entry.range);
    entries_.clear();
    replays_.clear();
    lanes_.clear();
    for (const Event& launch : launches_) launch.synchronize();
    for (const Download& download : downloads_) {
      download.done.synchronize();
      expect_words(download.actual, download.expected);
    }
    downloads_.clear();
    for (const StartedDownload& download : started_) {
      download.transfer.wait();
      expect_words(download.actual, download.expected);
    }
    started_.clear();
    // CUDA says in its own time that a graph is gone.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    const auto is_empty = [](const auto& pool) { return pool.stats().live_bytes == 0; };
    for (;; std::this_thread::yield()) {
      drain();
      if (*foreign_owners_ == 0 && is_empty(pinned_) && std::ranges::all_of(pools_, is_empty)) {
        return;
      }
      expect(std::chrono::steady_clock::now() < deadline, "memory did not come back");
    }
  }

  Lane new_lane(int device) {
    Lane lane;
    lane.device = device;
    const std::size_t kind = below(8);
    lane.can_capture = kind > 1;
    on_device(device, [&] {
      if (kind == 0) lane.stream = Stream::legacy();
      if (kind == 1) lane.stream = Stream::per_thread();
      if (kind < 2 || kind > 4) return;
      cudaStream_t raw = nullptr;
      check_cuda(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking));
      lane.raw.reset(raw, cudaStreamDestroy);
      lane.stream = raw;
    });
    // Stream 0 would spoil the capture of a blocking stream, in whichever thread.
    if (kind > 4) lane.stream = Stream::create({.device = device, .non_blocking = kind > 5});
    lane.can_capture &= kind != 5;
    return lane;
  }

  // Its owner frees on a stream that waits for nothing, so an early release is an unordered free.
  SharedBuffer<Word> new_foreign(std::size_t count, const Lane& lane) {
    void* data = nullptr;
    on_device(lane.device,
              [&] { check_cuda(cudaMallocAsync(&data, count * sizeof(Word), lane.stream)); });
    ++*foreign_owners_;
    const auto release = [owners = foreign_owners_,
                          unrelated = Stream::create({.device = lane.device})](void* memory) {
      cudaFreeAsync(memory, unrelated);
      --*owners;
    };
    return foreign<Word>(std::shared_ptr<void>(data, release), data, count, lane.stream);
  }

  // Its exporter is gone at once.
  static SharedBuffer<Word> new_import(std::size_t count, const Lane& lane) {
    const DeviceBuffer<Word, Owning, Shareable> exporter(count, lane.stream);
    return import_memory<Word>(export_memory(exporter), lane.stream);
  }

  AnyBuffer new_buffer(std::size_t kind, std::size_t count, const Lane& lane) {
    switch (kind) {
      case 0:
        return DeviceBuffer<Word>(count, lane.stream, pool_on(lane.device));
      case 1:
        return DeviceBuffer<Word, Owning, MallocAsync>(count, lane.stream);
      case 2:
        return DeviceBuffer<Word, Owning, Malloc>(count, lane.stream);
      case 3:
        return DeviceBuffer<Word, Owning, CountingPolicy>(count, lane.stream);
      case 4:
        // Each takes a page, and the small limit has only four.
        if (pool_on(lane.device).backing() == Backing::slabs ||
            pool_on(lane.device).stats().max_bytes != unlimited) {
          return new_buffer(0, count, lane);
        }
        return DeviceBuffer<Word, Owning, Growable>(
            count, lane.stream, {.max_bytes = 4 * mib, .pool = pool_on(lane.device)});
      case 5:
        return DeviceBuffer<Word, Owning, Managed>(count, lane.stream);
      case 6:
        return DeviceBuffer<Word, Owning, Shareable>(count, lane.stream);
      default:
        return one_in(3) ? new_import(count, lane) : new_foreign(count, lane);
    }
  }

  static DeviceView<Word> view_of(AnyBuffer& buffer) {
    return std::visit([](auto& held) { return held.view(); }, buffer);
  }

  static Range new_range(AnyBuffer& buffer) {
    Range range{view_of(buffer), std::make_shared<Memory>()};
    range.memory->words.resize(range.view.size(), unknown);
    return range;
  }

  void make() {
    const Lane& lane = any(lanes_);
    const std::size_t kind = any(kind_mix_);
    AnyBuffer buffer = new_buffer(kind, any_size(), lane);
    const Range range = new_range(buffer);
    entries_.push_back(
        {std::make_shared<std::vector<RawHandle>>(1, lane.raw), std::move(buffer), range});
    if (!one_in(4)) fill(range);
  }

  void drop() {
    if (entries_.empty()) return;
    std::swap(any(entries_), entries_.back());
    entries_.pop_back();
  }

  void fill() { fill(any_part(any_entry().range)); }
  void fill(const Range& range) {
    const Stream& stream = stream_for(range);
    range.memory->before_write(stream);
    fill_async(range.view, ++last_value_, stream);
    range.memory->after_write(stream);
    std::ranges::fill(range, last_value_);
  }

  // The source is gone, or overwritten, as soon as the call returns.
  void upload() {
    const Range range = any_part(any_entry().range);
    const Stream& stream = stream_for(range);
    std::iota(range.begin(), range.end(), last_value_ + 1);
    last_value_ += static_cast<Word>(range.view.size());
    range.memory->before_write(stream);
    if (one_in(4)) {
      Words pageable(range.begin(), range.end());
      copy_async(pageable, range.view, stream);
      std::ranges::fill(pageable, unknown);
    } else {
      copy_async(PinnedVector<Word>(range.begin(), range.end(), pinned_), range.view, stream);
    }
    range.memory->after_write(stream);
  }

  // Equal parts of two different allocations.
  std::optional<Replay> any_pair() {
    const Range from = any_entry().range;
    const Range to = any_entry().range;
    if (from.memory == to.memory) return std::nullopt;
    const std::size_t count = std::min(from.view.size(), to.view.size());
    return Replay{nullptr, any_part(from, count), any_part(to, count)};
  }

  static void in_order(const Replay& pair, const Stream& stream,
                       const std::function<void()>& copy) {
    pair.source.memory->before_read(stream);
    pair.destination.memory->before_write(stream);
    copy();
    pair.source.memory->after_read(stream);
    pair.destination.memory->after_write(stream);
    std::ranges::copy(pair.source, pair.destination.begin());
  }

  void copy() {
    const auto pair = any_pair();
    if (!pair) return;
    const Stream& stream = stream_for(one_in(2) ? pair->source : pair->destination);
    in_order(*pair, stream, [&] {
      if (!one_in(4)) return copy_async(pair->source.view, pair->destination.view, stream);
      CopyBatch batch;
      const std::size_t cut = below(pair->source.view.size());
      batch.add(pair->source.view.subview(0, cut), pair->destination.view.subview(0, cut));
      batch.add(pair->source.view.subview(cut), pair->destination.view.subview(cut));
      batch.submit(stream);
    });
  }

  void download() { download(any_part(any_entry().range)); }
  void download(const Range& range) {
    const Stream& stream = stream_for(range);
    Words expected(range.begin(), range.end());
    range.memory->before_read(stream);
    if (one_in(10)) return expect_words(to_host(range.view, stream), expected);
    auto actual = PinnedBuffer<Word>::uninitialized(expected.size(), pinned_);
    copy_async(range.view, actual, stream);
    range.memory->after_read(stream);
    // A result that is dropped unread must not land in the block's next owner.
    if (one_in(5)) return;
    downloads_.push_back({std::move(actual), std::move(expected), range.memory->reads.back()});
  }

  // Neither is waited for: the upload owns its source, and the download is kept until the end.
  void start() {
    const Range range = any_part(any_entry().range);
    const Stream& stream = stream_for(range);
    if (one_in(2)) {
      StartedDownload& download = started_.emplace_back();
      download.expected.assign(range.begin(), range.end());
      download.actual.resize(range.view.size());
      range.memory->before_read(stream);
      download.transfer = start_copy(range.view, download.actual, stream);
      return range.memory->after_read(stream);
    }
    std::iota(range.begin(), range.end(), last_value_ + 1);
    last_value_ += static_cast<Word>(range.view.size());
    range.memory->before_write(stream);
    start_copy(Words(range.begin(), range.end()), range.view, stream);
    range.memory->after_write(stream);
  }

  void through_file() {
    const auto pair = any_pair();
    if (!pair) return;
    const int descriptor = memfd_create("model", MFD_CLOEXEC);
    const FileRange range =
        File::from_descriptor(descriptor).range(below(10'000), pair->source.view.size_bytes());
    close(descriptor);
    const Stream& stream = stream_for(one_in(2) ? pair->source : pair->destination);
    in_order(*pair, stream, [&] {
      Transfer written;
      one_in(2) ? copy_async(pair->source.view, range, stream)
                : void(written = start_copy(pair->source.view, range, stream));
      one_in(2) ? copy_async(range, pair->destination.view, stream)
                : start_copy(range, pair->destination.view, stream).wait();
    });
  }

  // The program's own work, which the library knows of only through use_on.
  void announce() {
    Entry& entry = any_entry();
    const Range range = any_part(entry.range);
    const Lane& lane = lane_on(range.view.device());
    range.view.use_on(lane.stream);
    memset_on(range, lane);
    one_in(2) ? range.view.done_on(lane.stream) : entry.raw_streams->push_back(lane.raw);
  }
  void memset_on(const Range& range, const Lane& lane) {
    const auto byte = static_cast<Word>(1 + below(255));
    range.memory->before_write(lane.stream);
    on_device(lane.device, [&] {
      check_cuda(cudaMemsetAsync(range.view.data(), static_cast<int>(byte), range.view.size_bytes(),
                                 lane.stream));
    });
    range.memory->after_write(lane.stream);
    std::ranges::fill(range, byte * 0x01010101U);
  }

  // CUDA's own copies, from and to pinned memory that is dropped at once and never announced.
  void raw_copies() {
    const Range range = any_part(any_entry().range);
    const Lane& lane = lane_on(range.view.device());
    const auto raw_copy = [&](void* to, const void* from) {
      on_device(lane.device, [&] {
        check_cuda(
            cudaMemcpyAsync(to, from, range.view.size_bytes(), cudaMemcpyDefault, lane.stream));
      });
    };
    std::ranges::fill(range, ++last_value_);
    range.view.use_on(lane.stream);
    range.memory->before_write(lane.stream);
    raw_copy(range.view.data(), PinnedVector<Word>(range.begin(), range.end(), pinned_).data());
    raw_copy(PinnedVector<Word>(range.view.size(), pinned_).data(), range.view.data());
    range.memory->after_write(lane.stream);
    range.view.done_on(lane.stream);
  }

  // Stream 0 takes its turn between two steps on a blocking stream, with no event.
  void through_bare() {
    const auto pair = any_pair();
    if (!pair || pair->source.view.device() != pair->destination.view.device()) return;
    const int device = pair->source.view.device();
    const Stream stream = Stream::create({.device = device});
    const DevicePool& pool = pool_on(device);
    const std::size_t bytes = pair->source.view.size_bytes();
    const std::shared_ptr<void> first(pool.allocate(bytes), [&](void* p) { pool.deallocate(p); });
    const std::shared_ptr<void> second(pool.allocate(bytes, stream), [&](void* p) {
      one_in(2) ? pool.deallocate(p) : pool.deallocate(p, stream);
    });
    const std::size_t count = pair->source.view.size();
    in_order(*pair, stream, [&] {
      copy_async(pair->source.view, borrow<Word>(first.get(), count, device), stream);
      on_device(device, [&] {
        check_cuda(cudaMemcpyAsync(second.get(), first.get(), bytes, cudaMemcpyDefault, nullptr));
      });
      copy_async(borrow<Word>(second.get(), count, device), pair->destination.view, stream);
    });
  }

  // The file shrinks after the call has checked it, so the read may fail, or may be first.
  void fail_a_read() {
    const Range range = any_part(any_entry().range);
    const Stream& stream = stream_for(range);
    const int descriptor = memfd_create("model", MFD_CLOEXEC);
    const std::size_t bytes = range.view.size_bytes();
    expect(ftruncate(descriptor, static_cast<off_t>(bytes)) == 0, "ftruncate failed");
    range.memory->before_write(stream);
    const Transfer read =
        start_copy(File::from_descriptor(descriptor).range(0, bytes), range.view, stream);
    expect(ftruncate(descriptor, 0) == 0, "ftruncate failed");
    close(descriptor);
    try {
      read.wait();
    } catch (const std::system_error&) {
      log_ += "!";
    }
    range.memory->after_write(stream);
    std::ranges::fill(range, unknown);
  }

  void resize_or_clone() {
    Entry& entry = any_entry();
    std::visit([&](auto& held) { resize_or_clone(entry, held); }, entry.buffer);
  }
  static void resize_or_clone(Entry&, SharedBuffer<Word>&) {}
  template <AllocationPolicy Policy>
  void resize_or_clone(Entry& entry, DeviceBuffer<Word, Owning, Policy>& owner) {
    const Stream home = owner.stream();
    const std::shared_ptr<Memory> old = entry.range.memory;
    // Launching a graph is no library call, so the library cannot wait for it.
    if (old->in_graph) old->before_read(home);
    const bool clones = one_in(2);
    const std::size_t count = clones ? owner.size() : any_size();
    if (!clones && count == owner.size()) return;
    if (std::same_as<Policy, Growable> && !clones) {
      if (old->in_graph && count < owner.size()) return;  // its replays have ranges beyond
      owner.resize(count);
      old->words.resize(count, unknown);
      entry.range.view = owner.view();
      return;
    }
    const Lane& other = lane_on(owner.device());
    const bool is_announced = !clones && one_in(3);
    if (is_announced) owner.use_on(other.stream), entry.raw_streams->push_back(other.raw);
    AnyBuffer clone;
    clones ? void(clone = owner.clone()) : owner.resize(count);
    // Within its capacity, the buffer would go on sharing its memory with the graph.
    if (!clones && old->in_graph) owner.shrink_to_fit();
    const Range range = new_range(clones ? clone : entry.buffer);
    std::copy_n(old->words.begin(), std::min(count, old->words.size()), range.begin());
    old->after_read(home);
    range.memory->after_write(home);
    if (clones) return entries_.push_back({entry.raw_streams, std::move(clone), range});
    entry.range = range;
    if (is_announced) memset_on(range, other);
  }

  void share() {
    Entry& entry = any_entry();
    std::visit([&](auto& held) { share(entry, held); }, entry.buffer);
  }
  template <AllocationPolicy Policy>
  static void share(Entry& entry, DeviceBuffer<Word, Owning, Policy>& owner) {
    entry.buffer = std::move(owner).share();
  }
  void share(const Entry& entry, const SharedBuffer<Word>& shared) {
    const Range range = any_part(entry.range);
    AnyBuffer slice = shared.slice(range.offset - entry.range.offset, range.view.size());
    const DeviceView<Word> view = view_of(slice);
    entries_.push_back({entry.raw_streams, std::move(slice), {view, range.memory, range.offset}});
  }

  void replace_stream() {
    Lane& lane = any(lanes_);
    const int device = lane.device;
    lane = {};
    lane = new_lane(device);
  }

  void capture() {
    auto pair = any_pair();
    if (!pair || pair->source.view.device() != pair->destination.view.device()) return;
    const Lane lane = lane_on(pair->source.view.device());
    if (!lane.can_capture || large_) return;
    check_cuda(cudaStreamBeginCapture(lane.stream, static_cast<cudaStreamCaptureMode>(below(3))));
    const std::size_t count = pair->source.view.size();
    const auto through = [&](auto&& temporary) {
      copy_async(pair->source.view, temporary, lane.stream);
      copy_async(temporary, pair->destination.view, lane.stream);
    };
    if (one_in(4)) {
      through(PinnedBuffer<Word>::uninitialized(count, pinned_));
    } else {
      const std::size_t kind = any(kind_mix_) % 7;
      AnyBuffer temporary = new_buffer(kind == 4 ? 0 : kind, count, lane);  // not Growable
      through(view_of(temporary));
    }
    while (one_in(2)) one_in(4) ? trim() : drop();

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check_cuda(cudaStreamEndCapture(lane.stream, &graph));
    on_device(lane.device,
              [&] { check_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0)); });
    check_cuda(cudaGraphDestroy(graph));
    pair->executable.reset(executable, cudaGraphExecDestroy);
    pair->source.memory->in_graph = pair->destination.memory->in_graph = true;
    // Only the captured stream is known to be ordered after the memory became ready.
    launch(*pair, lane.stream);
    replays_.push_back(*pair);
  }

  // Through temporaries, one of them on a fork, in the memory of all such graphs.
  void capture_graph() {
    auto pair = any_pair();
    if (!pair || pair->source.view.device() != pair->destination.view.device()) return;
    const Lane lane = lane_on(pair->source.view.device());
    const Lane fork = lane_on(lane.device);
    if (!lane.can_capture || !fork.can_capture) return;
    const std::size_t count = pair->source.view.size();
    AnyBuffer kept;
    pair->graph = gpubuf::Graph::capture(lane.stream, graph_memory_, [&] {
      DeviceBuffer<Word> held(count, lane.stream, pool_on(lane.device));
      copy_async(pair->source.view, held, lane.stream);
      for (const Lane* const on : {&fork, &lane, &lane}) {
        on->stream.wait(held.stream());
        DeviceBuffer<Word> next(count, on->stream, pool_on(lane.device));
        fill_async(next, unknown, on->stream);
        copy_async(held, next, on->stream);
        held = std::move(next);
      }
      copy_async(held, pair->destination.view, lane.stream);
      held.reset();
      if (one_in(2)) kept = DeviceBuffer<Word>(count, lane.stream, pool_on(lane.device));
      while (one_in(2)) one_in(4) ? trim() : drop();
    });
    // No node of the program's names it, so no launch may change it. Its saving and restoring are
    // the graph's own work on it, though, and are ordered as such.
    if (const Range range = new_range(kept); !range.view.empty()) {
      range.memory->in_graph = true;
      pair->kept = range.memory;
      entries_.push_back(
          {std::make_shared<std::vector<RawHandle>>(1, lane.raw), std::move(kept), range});
      fill(range);
    }
    pair->source.memory->in_graph = pair->destination.memory->in_graph = true;
    launch(*pair, stream_for(pair->source));
    replays_.push_back(*pair);
  }

  void sleep() {
    const DevicePool& pool = any(pools_);
    if (pool.backing() == Backing::slabs) return;
    pool.sleep();
    while (one_in(2)) drop();
    pool.wake();
  }

  void launch(const Replay& replay, const Stream& stream) {
    if (replay.kept) replay.kept->before_write(stream);
    in_order(replay, stream, [&] {
      if (replay.graph) return replay.graph.launch(stream);
      on_device(replay.source.view.device(),
                [&] { check_cuda(cudaGraphLaunch(replay.executable.get(), stream)); });
    });
    if (replay.kept) replay.kept->after_write(stream);
    launches_.push_back(replay.destination.memory->written);
  }

  void replay() {
    if (replays_.empty()) return;
    std::swap(any(replays_), replays_.back());
    launch(replays_.back(), stream_for(replays_.back().source));
    if (one_in(3)) replays_.pop_back();
  }

  // Every block was made in some step, and so has that step's label.
  void look() {
    const Snapshot now = one_in(4) ? snapshot(pinned_) : snapshot(any(pools_));
    const std::string flaw = flaw_of(now);
    expect(flaw.empty(), flaw.c_str());
    expect(std::ranges::count(now.holders, 0U, &Snapshot::Holder::label) == 0,
           "a block has no label");
  }

  void trim() { one_in(8) ? pinned_.trim() : any(pools_).trim(one_in(2) ? 0 : 2 * mib); }

  // While a graph holds memory, drain() lingers for word of its end.
  void wait() { one_in(launches_.empty() ? 3 : 30) ? drain() : any(lanes_).stream.synchronize(); }

  std::mt19937_64 random_;
  int devices_;
  bool large_ = false;
  std::vector<const Step*> step_mix_;
  std::vector<std::size_t> kind_mix_;  // alternatives of AnyBuffer
  Word last_value_ = unknown;
  std::string log_;

  std::array<Helper, 2> helpers_;
  std::shared_ptr<std::atomic<int>> foreign_owners_ = std::make_shared<std::atomic<int>>();
  PinnedPool pinned_;
  GraphMemory graph_memory_;
  std::vector<DevicePool> pools_;
  std::vector<Lane> lanes_;
  std::vector<Entry> entries_;
  std::vector<Download> downloads_;
  std::vector<StartedDownload> started_;
  std::vector<Replay> replays_;
  std::vector<Event> launches_;
};

}  // namespace gpubuf::test::model
