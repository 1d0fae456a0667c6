#include "python/json.hpp"

#include <nanobind/stl/string.h>

#include "python/bindings.hpp"

namespace gpubuf::python {
namespace {

using detail::JsonVisitor;
using Kind = detail::JsonValue::Kind;
using namespace nb::literals;

std::string_view text_of(nb::handle string) {
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (text == nullptr) throw nb::python_error();  // half of a surrogate pair
  return {text, static_cast<std::size_t>(size)};
}

// An object is a tuple of pairs, which keeps a repeated key for the visitor to refuse. The parser
// has bounded the depth.
void walk(nb::handle value, JsonVisitor& visitor) {
  std::uint64_t count = 0;
  if (nb::isinstance<nb::tuple>(value)) {
    visitor.value({Kind::object});
    for (const nb::handle member : value) {
      visitor.key(text_of(nb::object(member[0])));
      walk(nb::object(member[1]), visitor);
    }
    visitor.end();
  } else if (nb::isinstance<nb::list>(value)) {
    visitor.value({Kind::array});
    for (const nb::handle element : value) walk(element, visitor);
    visitor.end();
  } else if (nb::isinstance<nb::str>(value)) {
    visitor.value({Kind::string, text_of(value)});
  } else if (PyLong_CheckExact(value.ptr()) && nb::try_cast(value, count)) {
    visitor.value({Kind::count, {}, count});
  } else {
    visitor.value({value.is_none() ? Kind::null : Kind::other});
  }
}

void parse(std::string_view text, JsonVisitor& visitor) try {
  const nb::object decoded = nb::bytes(text.data(), text.size()).attr("decode")();
  const nb::handle as_pairs(reinterpret_cast<PyObject*>(&PyTuple_Type));
  walk(nb::module_::import_("json").attr("loads")(decoded, "object_pairs_hook"_a = as_pairs),
       visitor);
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RecursionError)) throw;
  visitor.syntax_error(nb::str(error.value()).c_str());
}

// All text came from Python, and so is UTF-8.
std::string quote(std::string_view text) {
  const nb::str string(text.data(), text.size());
  return nb::cast<std::string>(
      nb::module_::import_("json").attr("dumps")(string, "ensure_ascii"_a = false));
}

}  // namespace

const detail::JsonLibrary python_json{parse, quote};

}  // namespace gpubuf::python
