#include "python/dlpack.hpp"

#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using Access = ForeignArray::Access;
using Code = nb::dlpack::dtype_code;

// By code. The names of the first six lack their width.
constexpr std::array names{"int",
                           "uint",
                           "float",
                           "handle",
                           "bfloat",
                           "complex",
                           "bool",
                           "float8_e3m4",
                           "float8_e4m3",
                           "float8_e4m3b11fnuz",
                           "float8_e4m3fn",
                           "float8_e4m3fnuz",
                           "float8_e5m2",
                           "float8_e5m2fnuz",
                           "float8_e8m0fnu",
                           "float6_e2m3fn",
                           "float6_e3m2fn",
                           "float4_e2m1fn"};

// The two things that a capsule may hold. Version 1 of DLPack has fixed them.
struct Unversioned {
  static constexpr const char* capsule_name = "dltensor";

  nb::dlpack::dltensor tensor{};
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t is_copy = 2;

  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor{};
};

// Null if it holds something else, or a consumer has taken the tensor and so renamed it.
template <class Managed>
Managed* held_in(PyObject* capsule) noexcept {
  if (PyCapsule_IsValid(capsule, Managed::capsule_name) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule_name));
}

template <class Managed>
nb::object capsule_of(Managed start, std::shared_ptr<const void> owner, const Layout& layout,
                      DeviceView<std::byte> bytes) {
  struct Export {
    Managed managed;
    std::shared_ptr<const void> owner;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
  };
  std::unique_ptr<Export> made(new Export{start, std::move(owner), layout.shape,
                                          row_major_strides(layout.shape, layout.count())});
  Managed& managed = made->managed;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  managed.tensor = {bytes.data(),
                    {nb::device::cuda::value, bytes.device()},
                    static_cast<std::int32_t>(layout.shape.size()),
                    layout.type,
                    made->shape.data(),
                    made->strides.data()};
  PyObject* const capsule = PyCapsule_New(&managed, Managed::capsule_name, [](PyObject* self) {
    if (Managed* const untaken = held_in<Managed>(self)) untaken->deleter(untaken);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.context = made.release();
  return nb::steal(capsule);
}

[[noreturn]] void refuse_type(const std::string& why) {
  throw nb::type_error(("gpubuf: " + why).c_str());
}

void require_access(bool takes_writes, Access access) {
  refuse_if(access == Access::write && !takes_writes, "the array to be written is read-only");
}

ForeignArray from_buffer(nb::handle source, Access access) {
  const nb::object keeper = nb::steal(PyMemoryView_FromObject(source.ptr()));
  if (!keeper.is_valid()) throw nb::python_error();
  const Py_buffer& view = *PyMemoryView_GET_BUFFER(keeper.ptr());
  if (view.len != 0 && PyBuffer_IsContiguous(&view, 'C') == 0)
    refuse("an array has strides of {} bytes: make it contiguous first",
           nb::repr(keeper.attr("strides")).c_str());
  const std::string_view format = view.format;
  const bool is_text = format.ends_with('c');  // which nanobind would take for signed
  nb::ndarray<nb::ro> array;
  if (!is_text && !nb::try_cast(keeper, array, false))
    refuse_type(formatted(
        "elements of format '{}' are not numbers of a CUDA device, in its byte order", format));
  require_access(view.readonly == 0, access);
  const std::span bytes(static_cast<std::byte*>(view.buf), static_cast<std::size_t>(view.len));
  return {
      {is_text ? nb::dtype<std::uint8_t>() : array.dtype(), {view.shape, view.shape + view.ndim}},
      bytes,
      keeper};
}

// The capsule is never marked as used, so it deletes the tensor by itself.
ForeignArray from_dlpack(nb::handle array, nb::handle stream, Access access) {
  nb::object capsule;
  try {
    capsule = array.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = array.attr("__dlpack__")("stream"_a = stream);  // a producer from before version 1
  }
  const auto* const current = held_in<Versioned>(capsule.ptr());
  const auto* const old = held_in<Unversioned>(capsule.ptr());
  if (current != nullptr) {
    if (current->major != 1)
      refuse_type(formatted("the tensor has DLPack version {}, not 1", current->major));
    require_access((current->flags & (Versioned::read_only | Versioned::is_copy)) == 0, access);
  } else if (old == nullptr) {
    refuse_type(formatted("__dlpack__ returned {}, which is no unused DLPack capsule",
                          nb::repr(capsule).c_str()));
  }
  const nb::dlpack::dltensor& tensor = current != nullptr ? current->tensor : old->tensor;
  const std::size_t count = compact_count(tensor.ndim, tensor.shape, tensor.strides);
  const Layout layout{tensor.dtype, {tensor.shape, tensor.shape + tensor.ndim}};
  if (const int bits = layout.type.bits * layout.type.lanes; bits == 0 || bits % 8 != 0)
    refuse_type(formatted("elements of {} are not whole bytes", layout.type_name()));
  auto* const data =
      count != 0 ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  return {layout, {data, layout.size_bytes()}, capsule};
}

// Returns the number of its device, if that is of one of two kinds.
int require_place(nb::handle array, const char* wanted, int kind, int other_kind) {
  if (!nb::hasattr(array, "__dlpack_device__"))
    refuse_type(formatted("expected an array, and got {}, which does not support DLPack",
                          nb::inst_name(array).c_str()));
  const nb::object place = array.attr("__dlpack_device__")();
  const auto number = [&](int index) { return nb::cast<int>(nb::int_(nb::object(place[index]))); };
  const int found = number(0);
  refuse_if(found != kind && found != other_kind,
            "the array is not {}: its DLPack device type is {}", wanted, found);
  return number(1);
}

// PyTorch conjugates and negates by a flag, which DLPack does not carry.
nb::object with_signs_applied(nb::handle array, Access access) {
  nb::object plain = nb::borrow(array);
  if (!nb::hasattr(array, "resolve_neg")) return plain;
  plain = plain.attr("resolve_conj")().attr("resolve_neg")();
  refuse_if(access == Access::write && !plain.is(array),
            "the array to be written is a conjugated or negated view");
  return plain;
}

}  // namespace

std::string Layout::type_name() const {
  std::string name =
      type.code < names.size() ? names[type.code] : formatted("code{}_{}", +type.code, +type.bits);
  if (Code{type.code} < Code::Bool) name += std::to_string(type.bits);
  return type.lanes == 1 ? name : formatted("{}_x{}", name, type.lanes);
}

ForeignArray ForeignArray::on_host(nb::handle given, Access access) {
  const nb::object array = with_signs_applied(given, access);
  // JAX's arrays have the buffer protocol wherever they are.
  const bool is_buffer = PyObject_CheckBuffer(array.ptr()) != 0;
  if (!is_buffer || nb::hasattr(array, "__dlpack_device__"))
    require_place(array, "in host memory", nb::device::cpu::value, nb::device::cuda_host::value);
  if (!is_buffer) return from_dlpack(array, nb::none(), access);

  // The buffer protocol cannot describe bfloat16 and the 8-bit floats. A dtype's name takes
  // microseconds, and that of its scalar type does not.
  const nb::object scalar =
      nb::getattr(nb::getattr(array, "dtype", nb::none()), "type", nb::none());
  const std::string name = nb::str(nb::getattr(scalar, "__name__", nb::none())).c_str();
  const bool is_bfloat = name == "bfloat16";
  const auto known = std::ranges::find(names, is_bfloat ? "bfloat" : name);
  if (known == names.end() || !(is_bfloat || name.starts_with("float8_")))
    return from_buffer(array, access);
  ForeignArray result = from_buffer(array.attr("view")(is_bfloat ? "u2" : "u1"), access);
  result.layout.type.code = static_cast<std::uint8_t>(known - names.begin());
  return result;
}

ForeignArray ForeignArray::on_device(nb::handle given, Stream& stream) {
  const nb::object tensor = with_signs_applied(given, Access::read);
  stream = own_stream(require_place(tensor, "on a CUDA device", nb::device::cuda::value,
                                    nb::device::cuda_managed::value));
  return from_dlpack(tensor, nb::int_(detail::to_address(stream.get())), Access::read);
}

nb::object to_capsule(std::shared_ptr<const void> owner, const Layout& layout,
                      DeviceView<std::byte> bytes, bool is_versioned, bool is_copy) {
  if (!is_versioned) return capsule_of(Unversioned{}, std::move(owner), layout, bytes);
  return capsule_of(Versioned{.flags = is_copy ? Versioned::is_copy : 0}, std::move(owner), layout,
                    bytes);
}

}  // namespace gpubuf::python
