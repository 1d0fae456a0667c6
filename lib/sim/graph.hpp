// Graphs. A launch replays the captured calls, each branch on a stream of its own, so the checks
// see exactly the edges that the graph has.
#pragma once

#include "sim/handles.hpp"
#include "sim/stream.hpp"

namespace gpubuf::sim::detail {

using Issue = std::function<void(Stream&)>;

struct Node {
  std::size_t lane = 0;
  int device = 0;
  std::vector<Edge> dependencies;
  Issue issue;
};

// Its destructor is run once nothing points to it.
struct UserObject {
  UserObject(void* with_data, cudaHostFn_t with_destroy) : data(with_data), destroy(with_destroy) {}
  ~UserObject();
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;

  void* data;
  cudaHostFn_t destroy;
  cudaUserObject_t handle = nullptr;
  std::vector<Marker> launches;  // its destructor tells the host that these have finished
};

struct Graph {
  std::uint64_t capture = 0;  // which its nodes' handles are made of
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<UserObject>> user_objects;
  std::vector<std::uintptr_t> allocations;
  bool has_memory_nodes = false;
  bool has_event_nodes = false;
  bool is_body = false;  // of a conditional node; once captured, it stands for the graph around it
  bool is_being_captured = false;
  std::weak_ptr<const void> executable;
};

struct Executable {
  Graph graph;
  bool frees_on_launch = false;
  Marker last_launch;
};

inline auto& graphs() { return immortal<HandleTable<cudaGraph_t, Graph>>(); }
inline auto& executables() { return immortal<HandleTable<cudaGraphExec_t, Executable>>(); }

void launch_graph(Executable& executable, Stream& stream);

cudaUserObject_t create_user_object(void* data, cudaHostFn_t destroy, unsigned references);
std::shared_ptr<UserObject> find_user_object(cudaUserObject_t handle);

// The references that the program holds itself, as opposed to those of graphs.
void retain_user_object(cudaUserObject_t handle, unsigned count);
void release_user_object(cudaUserObject_t handle, unsigned count);

}  // namespace gpubuf::sim::detail
