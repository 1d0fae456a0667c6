#include "python/dlpack_export.hpp"

#include <concepts>
#include <gpubuf/detail/dlpack_layout.hpp>

namespace gpubuf::python {
namespace {

template <class T>
concept ManagedTensor = std::same_as<T, dlpack::Versioned> || std::same_as<T, dlpack::Unversioned>;

template <ManagedTensor Managed>
struct Export {
  std::shared_ptr<const DeviceArray> array;
  std::vector<std::int64_t> shape = array->layout().shape;
  std::vector<std::int64_t> strides = detail::row_major_strides(shape, array->layout().count());
  Managed managed{};
};

// A consumer that takes the tensor renames the capsule.
template <ManagedTensor Managed>
void delete_if_untaken(PyObject* capsule) noexcept {
  if (PyCapsule_IsValid(capsule, Managed::capsule_name) == 0) return;
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule_name));
  managed->deleter(managed);
}

template <ManagedTensor Managed>
nb::object capsule_of(std::shared_ptr<const DeviceArray> array, Managed start) {
  std::unique_ptr<Export<Managed>> owner(new Export<Managed>{std::move(array)});
  Managed& managed = owner->managed = start;
  managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->context); };
  managed.tensor = {.data = const_cast<std::byte*>(owner->array->bytes().data()),
                    .device_type = dlpack::DeviceType::cuda,
                    .device = owner->array->device(),
                    .dimensions = static_cast<std::int32_t>(owner->shape.size()),
                    .type = owner->array->layout().type,
                    .shape = owner->shape.data(),
                    .strides = owner->strides.data(),
                    .byte_offset = 0};
  PyObject* const capsule =
      PyCapsule_New(&managed, Managed::capsule_name, delete_if_untaken<Managed>);
  if (capsule == nullptr) throw nb::python_error();
  managed.context = owner.release();
  return nb::steal(capsule);
}

}  // namespace

nb::object to_capsule(std::shared_ptr<const DeviceArray> array, CapsuleKind kind) {
  using dlpack::Unversioned, dlpack::Versioned;
  if (kind == CapsuleKind::unversioned) return capsule_of(std::move(array), Unversioned{});
  return capsule_of(
      std::move(array),
      Versioned{.flags = kind == CapsuleKind::versioned_copy ? Versioned::is_copy : 0});
}

}  // namespace gpubuf::python
