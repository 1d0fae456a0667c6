// The pools in the shapes that servers have: many streams, many threads, a full limit.
#include "groups/groups.hpp"
#include "load/rows.hpp"

namespace bench {

void run_load(Report& report) {
  using namespace load;
  const auto row = [&](const std::string& name, const std::function<std::vector<Result>()>& work) {
    report.row("load/" + name, 0, work);
  };
  row("limit/8-threads", threads_at_limit);
  row("limit/full-device", full_device);
  row("starvation/device", device_starvation);
  row("starvation/pinned", pinned_starvation);
  row("streams/per-request", stream_per_request);
  row("streams/synchronized", [] { return streams_in_turn(Turns::synchronized); });
  row("streams/queued", [] { return streams_in_turn(Turns::queued); });
  row("streams/chained", [] { return streams_in_turn(Turns::chained); });
  report.row("load/pipeline", 2 * pipeline_bytes, pipeline);
  row("pinned/growing", growing_pinned_sizes);
  row("pinned/small-in-large", small_block_in_large_region);
  row("pinned/threads", pinned_threads);
  row("history/dead-pools", dead_pinned_pools);
  row("history/uploads", small_uploads);
  row("history/small-pools", small_pools);
  row("history/streams", blocks_on_many_streams);
  row("cost/idle-pages", frees_among_pages);
  row("cost/idle-streams", frees_among_streams);
  row("cost/graphs", capture_among_graphs);
  row("cost/bare-frees", frees_on_busy_stream);
  row("cost/releases", pending_releases);
}

}  // namespace bench
