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

// `source` is a memoryview or a capsule.
ForeignArray take(nb::handle source, bool takes_writes, Access access) {
  refuse_if(access == Access::write && !takes_writes, "the array to be written is read-only");
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(source, array, false)) {
    refuse_type(
        nb::hasattr(source, "format")
            ? formatted("elements of format {} are not numbers of a CUDA device, in its byte order",
                        nb::repr(source.attr("format")).c_str())
            : formatted("__dlpack__ returned {}, which is no unused DLPack capsule",
                        nb::repr(source).c_str()));
  }
  const Layout layout{array.dtype(), {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  if (const int bits = layout.type.bits * layout.type.lanes; bits == 0 || bits % 8 != 0)
    refuse_type(formatted("elements of {} are not whole bytes", layout.type_name()));
  compact_count(static_cast<int>(array.ndim()), array.shape_ptr(), array.stride_ptr());
  auto* const data = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {layout, {data, layout.size_bytes()}, array};
}

ForeignArray from_buffer(nb::handle array, Access access) {
  const nb::object view = nb::steal(PyMemoryView_FromObject(array.ptr()));
  if (!view.is_valid()) throw nb::python_error();
  return take(view, PyMemoryView_GET_BUFFER(view.ptr())->readonly == 0, access);
}

ForeignArray from_dlpack(nb::handle array, nb::handle stream, Access access) {
  nb::object capsule;
  try {
    capsule = array.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = array.attr("__dlpack__")("stream"_a = stream);  // a producer from before version 1
  }
  const Versioned* const managed = held_in<Versioned>(capsule.ptr());
  if (managed == nullptr) return take(capsule, true, access);
  if (managed->major != 1)
    refuse_type(formatted("the tensor has DLPack version {}, not 1", managed->major));
  return take(capsule, (managed->flags & (Versioned::read_only | Versioned::is_copy)) == 0, access);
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
