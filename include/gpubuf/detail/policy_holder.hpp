// The seam between an owner's policy type and the compiled code that keeps the lifetime promise.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/pool_allocation.hpp>
#include <gpubuf/detail/ticket.hpp>
#include <gpubuf/policies.hpp>
#include <memory>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

template <class P>
concept MakesGraphNodes = P::makes_graph_nodes;

/// What a policy inherits from Pooled would go round its own allocate and deallocate.
template <class P>
concept InheritsResize = std::same_as<decltype(&P::try_resize), decltype(&Pooled::try_resize)>;

template <class P>
concept ResizesInPlace = !InheritsResize<P> &&
                         requires(P & policy, void* data, std::size_t bytes, const Stream& stream) {
  { policy.try_resize(data, bytes, bytes, stream) } -> std::same_as<bool>;
};

/// Who can touch a policy's memory outside the order of any stream, and must not meet poison there.
enum class UnorderedUser { none, host_at_once, importer_after_free };

template <AllocationPolicy P>
inline constexpr UnorderedUser unordered_user_of = UnorderedUser::none;

/// A policy with its type erased. It points to the policy and does not own it.
struct PolicyRef {
  void* policy;
  void* (*allocate)(void* policy, std::size_t bytes, const Stream& stream);
  void (*deallocate)(void* policy, void* data, std::size_t bytes, const Stream& stream) noexcept;
  /// Puts the policy on the heap, for a free that outlives the buffer.
  std::shared_ptr<void> (*detach)(void* policy);
  bool makes_graph_nodes;
  UnorderedUser unordered_user;
  bool is_users;  ///< rather than one of the library's
};

Allocation policy_allocate(const PolicyRef& policy, std::size_t bytes, std::size_t alignment,
                           const Stream& stream);
Allocation policy_adopt(void* data, std::size_t bytes, const Stream& stream);
using TryResize = bool (*)(void* policy, void* data, std::size_t bytes, std::size_t new_bytes,
                           const Stream& stream);
/// Ends the views if it succeeds.
bool policy_try_resize(void* policy, TryResize try_resize, Ticket& ticket, std::size_t bytes);
void policy_free(const PolicyRef& policy, AllocationRecord& record) noexcept;
/// Ends the record and leaves the memory to the caller, in the home stream's order.
void policy_release(AllocationRecord& record, const void* data);

// For Shareable. The second throws std::invalid_argument after the first.
void note_export(const Ticket& ticket) noexcept;
void refuse_if_exported(const Ticket& ticket);
/// Whether `bytes` need all the pages that the buffer has. Only then can an importer map them.
bool needs_all_pages(const Ticket& ticket, std::size_t bytes);

/// What an owner stores of its policy.
template <AllocationPolicy P>
class PolicyHolder {
public:
  static constexpr bool can_adopt = true;
  static constexpr bool keeps_address = false;
  static constexpr bool can_export = unordered_user_of<P> == UnorderedUser::importer_after_free;
  static constexpr bool is_plain = std::same_as<P, MallocAsync> || std::same_as<P, Malloc>;
  static constexpr bool may_be_managed = !is_plain && !can_export;

  PolicyHolder() = default;
  explicit PolicyHolder(P policy) noexcept : policy_(std::move(policy)) {}

  /// Works for policies that cannot be assigned, such as those with a reference inside.
  void replace(PolicyHolder&& other) noexcept {
    if constexpr (!std::is_empty_v<P>) {
      std::destroy_at(&policy_);
      std::construct_at(&policy_, std::move(other.policy_));
    }
  }

  Allocation allocate(std::size_t bytes, std::size_t alignment, const Stream& stream) {
    return policy_allocate(erased(), bytes, alignment, stream);
  }
  Allocation allocate_like(const Ticket& old, std::size_t bytes, std::size_t alignment) {
    return allocate(bytes, alignment, home_stream(old));
  }
  /// Of an allocation that has a record. If it succeeds, the ticket is the one to go on with.
  bool try_resize([[maybe_unused]] Allocation& allocation, [[maybe_unused]] std::size_t bytes) {
    if constexpr (can_export) refuse_if_exported(allocation.ticket);
    if constexpr (ResizesInPlace<P>) {
      const TryResize call = [](void* policy, void* data, std::size_t old_bytes,
                                std::size_t new_bytes, const Stream& stream) {
        return static_cast<P*>(policy)->try_resize(data, old_bytes, new_bytes, stream);
      };
      return policy_try_resize(&policy_, call, allocation.ticket, bytes);
    }
    return false;
  }
  void free(AllocationRecord& record) noexcept { policy_free(erased(), record); }
  [[nodiscard]] const P& policy(const Ticket&) const noexcept { return policy_; }

private:
  static std::shared_ptr<void> detach(void* policy) {
    // A copy where possible: after resize, the buffer still needs its own.
    using Source = std::conditional_t<std::copy_constructible<P>, const P&, P&&>;
    return std::make_shared<P>(static_cast<Source>(*static_cast<P*>(policy)));
  }

  PolicyRef erased() noexcept {
    return {&policy_,
            [](void* policy, std::size_t bytes, const Stream& stream) {
              return static_cast<P*>(policy)->allocate(bytes, stream);
            },
            [](void* policy, void* data, std::size_t bytes, const Stream& stream) noexcept {
              static_cast<P*>(policy)->deallocate(data, bytes, stream);
            },
            &detach,
            MakesGraphNodes<P>,
            unordered_user_of<P>,
            !std::same_as<P, MallocAsync> && !std::same_as<P, Malloc> &&
                unordered_user_of<P> == UnorderedUser::none};
  }

  [[no_unique_address]] P policy_{};
};

/// Stores nothing: the record knows the pool, and a handle in every buffer would make all streams
/// write one counter.
template <>
class PolicyHolder<Pooled> {
public:
  static constexpr bool can_adopt = false;
  static constexpr bool keeps_address = false;
  static constexpr bool can_export = false;
  static constexpr bool may_be_managed = false;

  void replace(PolicyHolder&&) noexcept {}

  static Allocation allocate(std::size_t bytes, std::size_t alignment, const Stream& stream) {
    return pool_allocate(nullptr, bytes, alignment, stream);
  }
  static Allocation allocate_like(const Ticket& old, std::size_t bytes, std::size_t alignment) {
    return pool_allocate(policy(old).pool(), bytes, alignment, home_stream(old));
  }
  static bool try_resize(Allocation& allocation, std::size_t bytes) {
    return pool_try_resize(allocation, bytes);
  }
  static void free(AllocationRecord& record) noexcept { pool_free(record); }
  [[nodiscard]] static Pooled policy(const Ticket& ticket) noexcept {
    return ticket.record != nullptr ? Pooled(pool_of(*ticket.record)) : Pooled();
  }
};

}  // namespace gpubuf::detail

#pragma GCC visibility pop
