#include "spec/npy.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "spec/elements.hpp"
#include "spec/expression.hpp"

namespace ridgeline::spec {
namespace {

using enum DataType;

constexpr std::string_view kMagic = "\x93NUMPY";

struct StoredArray {
  plan::Buffer layout{};
  bool big_endian = false;
  bool fortran_order = false;
  std::string_view data;
};

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (bytes.size() < count) throw InputError("it is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::uint64_t load(std::string_view bytes, bool big_endian) {
  std::array<char, sizeof(std::uint64_t)> word{};
  std::ranges::copy(bytes, word.begin());
  if (big_endian) std::ranges::reverse(std::span(word).first(bytes.size()));
  return std::bit_cast<std::uint64_t>(word);
}

// The header is a Python dictionary. This is what follows a key's colon.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t place = header.find(key);
  if (place == std::string_view::npos) throw InputError(fmt::format("its header has no {}", key));
  header.remove_prefix(place);
  base::take_until(header, ':');
  return base::trim(header);
}

DataType stored_type(std::string_view code, DataType wanted) {
  constexpr auto kCodes = std::to_array<std::pair<std::string_view, DataType>>({{"f8", fp64},
                                                                                {"f4", fp32},
                                                                                {"f2", fp16},
                                                                                {"i8", int64},
                                                                                {"i4", int32},
                                                                                {"i2", int16},
                                                                                {"i1", int8},
                                                                                {"u8", uint64},
                                                                                {"u4", uint32},
                                                                                {"u2", uint16},
                                                                                {"u1", uint8},
                                                                                {"b1", uint8}});
  // This is how ml_dtypes saves bfloat16 and the 8-bit floats.
  if (code == fmt::format("V{}", base::bytes_of(wanted)) || (code == "f1" && wanted == e5m2)) return wanted;
  for (const auto& [name, type] : kCodes) {
    if (name != code) continue;
    const bool numpy_lacks_it = wanted == bf16 || wanted == e4m3 || wanted == e5m2;
    if (numpy_lacks_it && element(type).format.is_integer()) {
      throw InputError(fmt::format("its integers could be values or bits of {}; save floats", to_string(wanted)));
    }
    return type;
  }
  throw InputError(fmt::format("its dtype is {}; save plain floats or integers", base::in_quotes(code)));
}

StoredArray parse_array(std::string_view file, DataType wanted) {
  if (!file.starts_with(kMagic)) throw InputError("it is not an .npy file; write it with numpy.save");
  take(file, kMagic.size());
  const int version = static_cast<unsigned char>(take(file, 2).front());
  if (version < 1 || version > 3) throw InputError(fmt::format("its version is {}; 1 to 3 are known", version));
  const std::string_view header = take(file, load(take(file, version == 1 ? 2 : 4), false));

  std::string_view description = field(header, "descr");
  const char quote = take(description, 1).front();
  const bool big_endian = take(description, 1) == ">";
  std::string_view extents = field(header, "shape");
  const std::string shape = std::string(base::take_until(extents, ')')) + ')';
  StoredArray array{
      .big_endian = big_endian, .fortran_order = field(header, "fortran_order").starts_with("True"), .data = file};
  array.layout.type = stored_type(base::take_until(description, quote), wanted);
  array.layout.shape = Expression(shape, "its shape", {}).integers();
  return array;
}

// Where the element that is `index` in row-major order lies in column-major order.
std::size_t transposed(std::size_t index, std::span<const std::int64_t> shape) {
  std::size_t place = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const auto extent = static_cast<std::size_t>(shape[axis]);
    place = place * extent + index % extent;
    index /= extent;
  }
  return place;
}

std::uint64_t converted(std::uint64_t bits, DataType from, DataType to) {
  if (from == to) return bits;
  constexpr double kLargestExactInteger = 0x1p53;
  const double value = decode(element(from).format, bits);
  const bool to_integer = element(to).format.is_integer();
  if (to_integer ? !fits(to, value) || std::abs(value) >= kLargestExactInteger
                 : std::isfinite(value) && !fits(to, value)) {
    throw InputError(fmt::format("it holds {}, which cannot be converted to {}", value, to_string(to)));
  }
  return encode(element(to).format, value);
}

}  // namespace

std::string parse_npy(std::string_view file, const plan::Buffer& buffer) {
  const StoredArray array = parse_array(file, buffer.type);
  const std::size_t count = plan::element_count(array.layout);
  if (array.layout.shape != buffer.shape && (buffer.shape.size() > 1 || count != plan::element_count(buffer))) {
    throw InputError(fmt::format("its shape is [{}], and that of {} is [{}]", fmt::join(array.layout.shape, ", "),
                                 buffer.name, fmt::join(buffer.shape, ", ")));
  }
  if (array.data.size() < plan::byte_count(array.layout)) throw InputError("it is cut short");

  const std::size_t stored_bytes = base::bytes_of(array.layout.type);
  const std::size_t bytes = base::bytes_of(buffer.type);
  std::string packed(count * bytes, '\0');
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t place = array.fortran_order ? transposed(index, array.layout.shape) : index;
    const std::uint64_t stored = load(array.data.substr(place * stored_bytes, stored_bytes), array.big_endian);
    const std::uint64_t bits = converted(stored, array.layout.type, buffer.type);
    std::memcpy(&packed[index * bytes], &bits, bytes);
  }
  return packed;
}

}  // namespace ridgeline::spec
