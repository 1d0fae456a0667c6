#include "python/foreign_array.hpp"

#include <gpubuf/detail/dlpack_layout.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using detail::formatted;
using dlpack::DeviceType;
using Access = ForeignArray::Access;
using namespace nb::literals;

[[noreturn]] void refuse_type(const std::string& why) {
  throw nb::type_error(("gpubuf: " + why).c_str());
}

[[noreturn]] void refuse_to_write() {
  throw std::invalid_argument("gpubuf: the array to be written is read-only");
}

ForeignArray from_buffer(nb::handle array, Access access) {
  nb::object keeper = nb::steal(PyMemoryView_FromObject(array.ptr()));
  if (!keeper.is_valid()) throw nb::python_error();
  const Py_buffer& view = *PyMemoryView_GET_BUFFER(keeper.ptr());
  const auto type = type_of_format(view.format, static_cast<std::size_t>(view.itemsize));
  if (!type) {
    refuse_type(
        formatted("elements of format '{}' are not numbers of a CUDA device, in its byte order",
                  static_cast<const char*>(view.format)));
  }
  Layout layout{*type, {view.shape, view.shape + view.ndim}};
  if (view.len != 0 && PyBuffer_IsContiguous(&view, 'C') == 0) {
    throw std::invalid_argument(
        formatted("gpubuf: an array of {} has strides of {} bytes: make it contiguous first",
                  layout.description(), nb::repr(keeper.attr("strides")).c_str()));
  }
  if (access == Access::write && view.readonly != 0) refuse_to_write();
  const std::span bytes(static_cast<std::byte*>(view.buf), static_cast<std::size_t>(view.len));
  return {std::move(layout), bytes, std::move(keeper)};
}

nb::object ask_for_capsule(nb::handle array, nb::handle stream) {
  try {
    return array.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return array.attr("__dlpack__")("stream"_a = stream);  // a producer from before version 1
}

const dlpack::Tensor& tensor_in(nb::handle capsule, Access access) {
  using dlpack::Unversioned, dlpack::Versioned;
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::capsule_name) != 0) {
    return static_cast<Unversioned*>(PyCapsule_GetPointer(capsule.ptr(), Unversioned::capsule_name))
        ->tensor;
  }
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::capsule_name) == 0) {
    refuse_type(formatted("__dlpack__ returned {}, which is no unused DLPack capsule",
                          nb::repr(capsule).c_str()));
  }
  const auto& managed =
      *static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), Versioned::capsule_name));
  if (managed.major != 1) {
    refuse_type(formatted("the tensor has DLPack version {}, not 1", managed.major));
  }
  const bool takes_writes = (managed.flags & (Versioned::read_only | Versioned::is_copy)) == 0;
  if (access == Access::write && !takes_writes) refuse_to_write();
  return managed.tensor;
}

// The capsule is never marked as used, so it deletes the tensor by itself.
ForeignArray from_capsule(nb::object capsule, Access access) {
  const dlpack::Tensor& tensor = tensor_in(capsule, access);
  if (const int bits = tensor.type.bits * tensor.type.lanes; bits == 0 || bits % 8 != 0) {
    refuse_type(formatted("elements of {} are not whole bytes", name_of(tensor.type)));
  }
  const std::size_t count = detail::compact_count(tensor.dimensions, tensor.shape, tensor.strides);
  Layout layout{tensor.type, {tensor.shape, tensor.shape + tensor.dimensions}};
  std::span<std::byte> bytes;
  if (count != 0)
    bytes = {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, layout.size_bytes()};
  return {std::move(layout), bytes, std::move(capsule)};
}

std::pair<DeviceType, int> place_of(nb::handle array) {
  if (!nb::hasattr(array, "__dlpack_device__")) {
    refuse_type(formatted("expected an array, and got {}, which does not support DLPack",
                          nb::inst_name(array).c_str()));
  }
  const nb::object place = array.attr("__dlpack_device__")();
  const auto number = [&](int index) { return nb::cast<int>(nb::int_(nb::object(place[index]))); };
  return {static_cast<DeviceType>(number(0)), number(1)};
}

[[noreturn]] void refuse_place(const char* wanted, DeviceType type) {
  throw std::invalid_argument(formatted("gpubuf: the array is not {}: its DLPack device type is {}",
                                        wanted, static_cast<int>(type)));
}

// PyTorch conjugates and negates by a flag, which DLPack does not carry.
nb::object with_signs_applied(nb::handle array, Access access) {
  nb::object plain = nb::borrow(array);
  if (!nb::hasattr(array, "resolve_neg")) return plain;
  plain = plain.attr("resolve_conj")().attr("resolve_neg")();
  if (access == Access::write && !plain.is(array))
    throw std::invalid_argument("gpubuf: the array to be written is a conjugated or negated view");
  return plain;
}

}  // namespace

ForeignArray ForeignArray::on_host(nb::handle given, Access access) {
  const nb::object array = with_signs_applied(given, access);
  // JAX's arrays have the buffer protocol wherever they are.
  const bool is_buffer = PyObject_CheckBuffer(array.ptr()) != 0;
  if (!is_buffer || nb::hasattr(array, "__dlpack_device__")) {
    const DeviceType type = place_of(array).first;
    if (type != DeviceType::cpu && type != DeviceType::cuda_host)
      refuse_place("in host memory", type);
  }
  if (!is_buffer) return from_capsule(ask_for_capsule(array, nb::none()), access);
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  // A dtype's name takes microseconds, and that of its scalar type does not.
  const nb::object scalar = nb::getattr(dtype, "type", nb::none());
  const auto type = small_float_named(nb::str(nb::getattr(scalar, "__name__", nb::none())).c_str());
  if (!type) return from_buffer(array, access);
  ForeignArray result = from_buffer(array.attr("view")(type->bits == 8 ? "u1" : "u2"), access);
  result.layout.type = *type;
  return result;
}

ForeignArray ForeignArray::on_device(nb::handle given, Stream& stream) {
  const nb::object tensor = with_signs_applied(given, Access::read);
  const auto [type, device] = place_of(tensor);
  if (type != DeviceType::cuda && type != DeviceType::cuda_managed)
    refuse_place("on a CUDA device", type);
  stream = own_stream(device);
  return from_capsule(ask_for_capsule(tensor, nb::int_(number_of(stream))), Access::read);
}

}  // namespace gpubuf::python
