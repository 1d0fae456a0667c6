// One exception that is caught as either of two unrelated classes.
//
// A class derived from both would have two std::exception bases, and a handler for an ambiguous
// base never matches. libstdc++ asks the thrown type's type_info to find a handler's class in the
// object, so this one is thrown with a type_info that looks in two objects, one after the other.
#pragma once

#include <cxxabi.h>

#include <exception>
#include <memory>
#include <new>
#include <typeinfo>
#include <utility>

namespace gpubuf::detail {

class TwinException {
public:
  /// Call it in the handler of `first`, which a handler that suits both objects receives.
  [[noreturn]] static void raise(std::exception& first, std::unique_ptr<std::exception> second) {
    static Type* const type = new Type;  // never destroyed: a static's destructor may throw this
    void* const memory = abi::__cxa_allocate_exception(sizeof(TwinException));
    ::new (memory) TwinException(first, std::move(second));
    abi::__cxa_throw(memory, type,
                     [](void* self) { static_cast<TwinException*>(self)->~TwinException(); });
  }

private:
  struct Type final : std::type_info {
    Type() : std::type_info(typeid(TwinException).name()) {}

    bool __do_upcast(const abi::__class_type_info* wanted, void** object) const override {
      const auto& twin = *static_cast<const TwinException*>(*object);
      return find_base(*twin.first_, wanted, object) || find_base(*twin.second_, wanted, object);
    }
  };

  TwinException(std::exception& first, std::unique_ptr<std::exception> second) noexcept
      : first_(&first), second_(std::move(second)) {}

  static bool find_base(std::exception& error, const abi::__class_type_info* wanted, void** base) {
    void* found = dynamic_cast<void*>(&error);
    if (!typeid(error).__do_upcast(wanted, &found)) return false;
    *base = found;
    return true;
  }

  std::exception_ptr keeps_first_ = std::current_exception();
  std::exception* first_;
  std::unique_ptr<std::exception> second_;
};

}  // namespace gpubuf::detail
