// Opaque handles. They are numbers, not addresses, so a dead one can be looked up safely.
#pragma once

#include <type_traits>
#include <unordered_map>

#include "sim/call.hpp"

namespace gpubuf::sim::detail {

template <class Type>
concept Handle = std::is_pointer_v<Type>;

template <class Type>
concept Record = std::is_class_v<Type>;

template <Handle Type>
Type fresh_handle() {
  struct Counter {
    std::uintptr_t next = 0x10000;
  };
  return reinterpret_cast<Type>(immortal<Counter>().next += 16);
}

template <Handle Key, Record Object>
struct HandleTable {
  std::unordered_map<Key, std::shared_ptr<Object>> live;

  Key add(std::shared_ptr<Object> object) {
    return live.emplace(fresh_handle<Key>(), std::move(object)).first->first;
  }

  // CUDA diagnoses a null handle, but a dead one is undefined behaviour.
  std::shared_ptr<Object> find(Key key, const char* noun) const {
    require(key != nullptr, cudaErrorInvalidResourceHandle);
    const auto entry = live.find(key);
    if (entry == live.end()) {
      refuse(ViolationKind::dead_handle,
             noun + (" " + hex(address_of(key))) + " was destroyed, or never existed",
             cudaErrorInvalidResourceHandle);
    }
    return entry->second;
  }
};

}  // namespace gpubuf::sim::detail
