#include <algorithm>
#include <array>
#include <climits>
#include <stdexcept>

#include "base/text.hpp"
#include "safetensors/format.hpp"

namespace gpubuf {

using namespace detail;

namespace {

struct DtypeFacts {
  Dtype dtype;
  std::string_view name;
  std::size_t bits;
};

constexpr auto dtypes = std::to_array<DtypeFacts>({
    {Dtype::boolean, "BOOL", 8},
    {Dtype::f4, "F4", 4},
    {Dtype::f6_e2m3, "F6_E2M3", 6},
    {Dtype::f6_e3m2, "F6_E3M2", 6},
    {Dtype::u8, "U8", 8},
    {Dtype::i8, "I8", 8},
    {Dtype::f8_e5m2, "F8_E5M2", 8},
    {Dtype::f8_e4m3, "F8_E4M3", 8},
    {Dtype::f8_e8m0, "F8_E8M0", 8},
    {Dtype::f8_e4m3fnuz, "F8_E4M3FNUZ", 8},
    {Dtype::f8_e5m2fnuz, "F8_E5M2FNUZ", 8},
    {Dtype::i16, "I16", 16},
    {Dtype::u16, "U16", 16},
    {Dtype::f16, "F16", 16},
    {Dtype::bf16, "BF16", 16},
    {Dtype::i32, "I32", 32},
    {Dtype::u32, "U32", 32},
    {Dtype::f32, "F32", 32},
    {Dtype::c64, "C64", 64},
    {Dtype::f64, "F64", 64},
    {Dtype::i64, "I64", 64},
    {Dtype::u64, "U64", 64},
});

const DtypeFacts& facts_of(Dtype dtype) {
  const auto* const found = std::ranges::find(dtypes, dtype, &DtypeFacts::dtype);
  if (found != dtypes.end()) return *found;
  refuse("{} is no Dtype", static_cast<int>(dtype));
}

}  // namespace

std::string_view dtype_name(Dtype dtype) { return facts_of(dtype).name; }

std::size_t dtype_bits(Dtype dtype) { return facts_of(dtype).bits; }

std::optional<Dtype> detail::dtype_named(std::string_view name) noexcept {
  const auto* const found = std::ranges::find(dtypes, name, &DtypeFacts::name);
  return found != dtypes.end() ? std::optional(found->dtype) : std::nullopt;
}

std::optional<std::string> detail::size_problem(Dtype dtype, const TensorShape& shape,
                                                std::size_t bytes) {
  if (shape.size() > max_tensor_dimensions) {
    return formatted("it has more than {} dimensions", max_tensor_dimensions);
  }
  const auto problem = [&](const std::string& what) {
    return formatted("{} of shape [{}] {}", dtype_name(dtype), joined(shape, ","), what);
  };
  std::size_t bits = 1;
  bool overflows = false;
  for (const std::size_t extent : shape) overflows |= __builtin_mul_overflow(bits, extent, &bits);
  overflows |= __builtin_mul_overflow(bits, dtype_bits(dtype), &bits);
  if (overflows) return problem("has a size that overflows");
  if (bits % CHAR_BIT != 0)
    return problem(formatted("takes {} bits, which are no whole bytes", bits));
  if (bits / CHAR_BIT != bytes)
    return problem(formatted("takes {} bytes, not {}", bits / CHAR_BIT, bytes));
  return std::nullopt;
}

std::string detail::excerpt(std::string_view text) {
  std::string result = shortened(text, 243);
  std::ranges::replace_if(
      result, [](unsigned char letter) { return letter < ' '; }, '?');
  return result;
}

void detail::require_dtype(Dtype actual, Dtype wanted) {
  if (actual == wanted) return;
  refuse("the tensor holds {}, not {}", dtype_name(actual), dtype_name(wanted));
}

TensorShape detail::fitting_shape(std::optional<TensorShape> shape, Dtype dtype,
                                  std::size_t bytes) {
  if (!shape) shape = TensorShape{bytes * CHAR_BIT / dtype_bits(dtype)};
  if (const auto problem = size_problem(dtype, *shape, bytes)) {
    throw std::invalid_argument("gpubuf: the shape does not fit the buffer: " + *problem);
  }
  return *std::move(shape);
}

void detail::throw_no_tensor(std::string_view name, std::size_t count) {
  refuse<std::out_of_range>("none of the {} tensors is named '{}'", count, excerpt(name));
}

}  // namespace gpubuf
