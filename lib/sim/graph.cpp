#include "sim/graph.hpp"

#include <algorithm>
#include <climits>
#include <map>

#include "sim/capture.hpp"
#include "sim/memory/pool.hpp"
#include "sim/memory/region.hpp"
#include "sim/workers.hpp"

namespace gpubuf::sim::detail {
namespace {

struct UserObjectEntry {
  std::weak_ptr<UserObject> object;
  std::shared_ptr<UserObject> held;  // while the program has references
  std::uint64_t references = 0;
};

auto& user_objects() { return immortal<HandleTable<cudaUserObject_t, UserObjectEntry>>(); }

// That of their making, unless edges were added afterwards.
std::vector<std::size_t> in_order_of_edges(const std::vector<Node>& nodes) {
  std::vector<std::size_t> order;
  std::vector<std::size_t> parents_seen(nodes.size());
  std::vector<bool> is_entered(nodes.size());
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    if (is_entered[first]) continue;
    is_entered[first] = true;
    for (std::vector<std::size_t> path{first}; !path.empty();) {
      const std::size_t node = path.back();
      if (parents_seen[node] == nodes[node].dependencies.size()) {
        order.push_back(node);
        path.pop_back();
        continue;
      }
      const std::size_t parent = nodes[node].dependencies[parents_seen[node]++].node;
      require(!is_entered[parent] || std::ranges::count(path, parent) == 0);  // or it is a cycle
      if (!is_entered[parent]) path.push_back(parent);
      is_entered[parent] = true;
    }
  }
  return order;
}

void free_leftovers(const Executable& executable, Stream& stream) {
  for (const auto address : executable.graph.allocations) {
    const auto region = region_at(address);
    if (!region) continue;
    require(executable.frees_on_launch);
    free_in_order(region, stream);
  }
}

}  // namespace

UserObject::~UserObject() {
  user_objects().live.erase(handle);
  for (const Marker& launch : launches) learn(launch);
  run_on_worker([function = destroy, argument = data] { function(argument); });
}

void launch_graph(Executable& executable, Stream& stream) {
  forbid_on_capturing_stream(stream);
  order_implicitly(stream);
  join(stream, executable.last_launch);
  free_leftovers(executable, stream);

  const Marker start = stream.head;
  std::map<std::size_t, Stream> branches;
  const auto stream_for = [&](const Node& node) -> Stream& {
    if (node.lane == 0 && node.device == stream.device) return stream;
    return branches.try_emplace(node.lane, node.device, Stream::Kind::non_blocking).first->second;
  };
  const std::vector<Node>& nodes = executable.graph.nodes;
  std::vector<Marker> before(nodes.size());
  std::vector<Marker> after(nodes.size());
  for (const std::size_t index : in_order_of_edges(nodes)) {
    const Node& node = nodes[index];
    Stream& lane = stream_for(node);
    join(lane, start);
    for (const Edge& edge : node.dependencies) join(lane, (edge.early ? before : after)[edge.node]);
    before[index] = lane.head;
    try {
      node.issue(lane);
    } catch (const Failure&) {
      // What the node used is gone. That has been reported, and CUDA's launch would not notice.
    }
    after[index] = lane.head;
  }
  for (const auto& [lane, branch] : branches) join(stream, branch.head);
  for (const auto& object : executable.graph.user_objects) {
    std::erase_if(object->launches, [](const Marker& launch) { return is_known(launch.last); });
    object->launches.push_back(stream.head);
  }
  if (!executable.graph.user_objects.empty()) {
    append(stream,
           {.device_work = [held = executable.graph.user_objects] {}, .host_can_notice = true});
  }
  executable.last_launch = stream.head;
}

cudaUserObject_t create_user_object(void* data, cudaHostFn_t destroy, unsigned references) {
  require(destroy != nullptr && references > 0 && references <= INT_MAX);
  const auto entry = std::make_shared<UserObjectEntry>();
  const cudaUserObject_t handle = user_objects().add(entry);
  entry->object = entry->held = std::make_shared<UserObject>(data, destroy);
  entry->references = references;
  return entry->held->handle = handle;
}

std::shared_ptr<UserObject> find_user_object(cudaUserObject_t handle) {
  return user_objects().find(handle, "user object")->object.lock();
}

void retain_user_object(cudaUserObject_t handle, unsigned count) {
  require(count > 0 && count <= INT_MAX);
  const auto entry = user_objects().find(handle, "user object");
  entry->held = entry->object.lock();
  entry->references += count;
}

void release_user_object(cudaUserObject_t handle, unsigned count) {
  require(count > 0 && count <= INT_MAX);
  const auto entry = user_objects().find(handle, "user object");
  if (count > entry->references) {
    refuse(ViolationKind::dead_handle, "gives up references that the caller does not own");
  }
  entry->references -= count;
  if (entry->references == 0) entry->held.reset();
}

}  // namespace gpubuf::sim::detail
