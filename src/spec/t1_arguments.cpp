#include "spec/t1_arguments.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {
namespace {

using plan::Role;
using enum DataType;

constexpr std::size_t kMaxExpectedBytes = std::size_t{1} << 31U;
constexpr std::int64_t kMaxGenerated = std::int64_t{1} << 26U;

/// "float4" is four of f32.
std::pair<DataType, std::int64_t> type_of(const Node& node) {
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, DataType>>({{"bool", uint8},
                                                                                {"int8", int8},
                                                                                {"uint8", uint8},
                                                                                {"int16", int16},
                                                                                {"uint16", uint16},
                                                                                {"int32", int32},
                                                                                {"uint32", uint32},
                                                                                {"int64", int64},
                                                                                {"uint64", uint64},
                                                                                {"half", fp16},
                                                                                {"float", fp32},
                                                                                {"double", fp64}});
  std::vector<std::string_view> names;
  for (const auto& [name, type] : kTypes) {
    if (node.text() == name) return {type, 1};
    for (const std::int64_t lanes : {2, 4, 8, 16}) {
      if (!element(type).format.is_integer() && node.text() == fmt::format("{}{}", name, lanes)) return {type, lanes};
    }
    names.push_back(name);
  }
  node.fail(base::unknown_name("type", node.text(), names));
}

/// An integer type cuts off a fraction, as a cast does.
std::uint64_t bits_of(DataType type, const Value& value) {
  const Format format = element(type).format;
  const double number = format.is_integer() ? std::trunc(value.real()) : value.real();
  if (!fits(type, number)) throw InputError(fmt::format("{} cannot hold {}", to_string(type), number));
  return format.is_integer() && value.is_integer() ? static_cast<std::uint64_t>(value.integer())
                                                   : encode(format, number);
}

class ArgumentReader {
 public:
  ArgumentReader(const Scope& sizes, Draft& draft, Step& step)
      : sizes_(sizes), draft_(draft), spec_(draft.spec), step_(step) {}

  void read_argument(const Node& node) {
    const std::string_view memory = node.one_of("MemoryType", {"Vector", "Scalar", "Symbol", "Local"});
    const auto [type, lanes] = type_of(node.at("Type"));
    if (memory == "Scalar") {
      if (lanes > 1) node.at("Type").fail("a scalar is one number; pass a vector type as a Vector");
      step_.arguments.emplace_back(Scalar{type, node.at("FillValue").expression(spec_.scope)});
    } else if (memory == "Local") {
      add_shared_memory(node.at("Size"), lanes * static_cast<std::int64_t>(base::bytes_of(type)));
    } else {
      read_array(node, memory == "Symbol");
    }
  }

  void read_reference(const Node& node) {
    std::vector<std::string_view> names;
    for (const Array& array : spec_.arrays) names.emplace_back(array.buffer.name);
    Array& array = spec_.arrays[node.at("TargetName").choice(names)];
    array.buffer.role = Role::inout;
    const std::string_view fill = node.one_of("FillType", {"Constant", "Generator", "BinaryRaw"});
    array.expected = fill == "Constant" ? constant_data(node, array.buffer) : source_data(node, fill, array.buffer);
    // KTT compares integers exactly, whatever the threshold.
    const Node* const threshold = node.find("ValidationThreshold");
    if (threshold != nullptr && !element(array.buffer.type).format.is_integer()) {
      const double bound = std::abs(threshold->expression().real());
      const std::string_view method = node.one_of(
          "ValidationMethod", {"SideBySideComparison", "AbsoluteDifference", "SideBySideRelativeComparison"});
      array.buffer.tolerance = {.absolute = method == "SideBySideComparison" ? bound : 0,
                                .relative = method == "SideBySideRelativeComparison" ? bound : 0,
                                .summed = method == "AbsoluteDifference" ? bound : 0};
    }
  }

 private:
  /// CUDA has no such argument: the kernel finds the memory as `extern __shared__`.
  void add_shared_memory(const Node& size, std::int64_t element_bytes) {
    const std::string bytes = fmt::format("{} + ({}) * {}", step_.shared ? "(" + step_.shared->text() + ")" : "0",
                                          size.expression(spec_.scope).text(), element_bytes);
    step_.shared = Expression(bytes, size.place, spec_.scope);
  }

  void read_array(const Node& node, bool is_symbol) {
    const auto [type, lanes] = type_of(node.at("Type"));
    const std::string name =
        node.find("Name") != nullptr ? node.at("Name").text() : fmt::format("argument{}", step_.arguments.size());
    if (std::ranges::any_of(spec_.arrays, [&](const Array& other) { return other.buffer.name == name; })) {
      node.fail("two arguments are named " + base::in_quotes(name));
    }
    // Unless told otherwise, a kernel may read what it writes, and may leave some of it as it was.
    const std::string_view access =
        is_symbol ? "ReadOnly" : node.one_of("AccessType", {"ReadWrite", "ReadOnly", "WriteOnly"});
    const std::int64_t count =
        is_symbol && node.find("Size") == nullptr ? 1 : node.at("Size").expression(sizes_).integer();
    const Role role = access == "ReadOnly" ? Role::in : Role::inout;
    Array array{{name, type, {count}, role, tolerance_of(element(type).tolerance)}};
    if (lanes > 1) array.buffer.shape.push_back(lanes);
    if (is_symbol || (node.find("MemType") != nullptr && node.at("MemType").text() == "Constant")) array.symbol = name;

    const std::string_view fill = node.one_of("FillType", {"Constant", "Random", "Generator", "BinaryRaw"});
    if (fill == "Constant") array.fill = Fill{Pattern::constant, fill_value(node)};
    if (fill == "Random") array.fill = Fill{Pattern::uniform, 0, fill_value(node) == 0 ? 1 : fill_value(node)};
    if (!is_symbol) step_.arguments.emplace_back(Pointer{spec_.arrays.size()});
    draft_.add_array(node, std::move(array));
    Array& added = spec_.arrays.back();
    if (!added.fill) added.contents = source_data(node, fill, added.buffer);

    spec_.work.bytes += static_cast<double>(plan::byte_count(added.buffer)) * (access == "ReadWrite" ? 2 : 1);
    spec_.work.unit = element(spec_.arrays.front().buffer.type).unit;
  }

  [[nodiscard]] double fill_value(const Node& node) const {
    const Node* const value = node.find("FillValue");
    return value == nullptr ? 0 : value->expression(sizes_).real();
  }

  [[nodiscard]] std::string constant_data(const Node& node, const plan::Buffer& buffer) const {
    const double value = fill_value(node);
    if (plan::byte_count(buffer) > kMaxExpectedBytes)
      node.fail("the expected output is larger than the limit of 2 GiB");
    if (!fits(buffer.type, value)) node.fail(fmt::format("{} cannot hold {}", to_string(buffer.type), value));
    const std::uint64_t bits = encode(element(buffer.type).format, value);
    const std::size_t width = base::bytes_of(buffer.type);
    std::string bytes(plan::byte_count(buffer), '\0');
    for (std::size_t at = 0; at < bytes.size(); at += width) std::memcpy(&bytes[at], &bits, width);
    return bytes;
  }

  [[nodiscard]] std::string source_data(const Node& node, std::string_view fill, const plan::Buffer& buffer) {
    const Node& source = node.at("DataSource");
    if (fill == "Generator") return generated_data(source, buffer);
    std::string bytes = draft_.contents_of(source);
    if (bytes.size() != plan::byte_count(buffer)) {
      source.fail(fmt::format("the file has {} bytes, and {} takes {}", bytes.size(), base::in_quotes(buffer.name),
                              plan::byte_count(buffer)));
    }
    return bytes;
  }

  [[nodiscard]] std::string generated_data(const Node& source, const plan::Buffer& buffer) {
    const auto count = static_cast<std::int64_t>(plan::element_count(buffer));
    generated_ += count;
    if (generated_ > kMaxGenerated) {
      source.fail(fmt::format("{} elements would be generated; the limit is {}. Use BinaryRaw",
                              base::grouped(generated_), base::grouped(kMaxGenerated)));
    }
    std::string bytes;
    bytes.reserve(plan::byte_count(buffer));
    const std::size_t width = base::bytes_of(buffer.type);
    const Scope scope{sizes_.constants, {"i"}};
    source.expression(scope).tabulate(count, [&](const Value& value) {
      bytes.append(std::bit_cast<std::array<char, sizeof(std::uint64_t)>>(bits_of(buffer.type, value)).data(), width);
    });
    return bytes;
  }

  const Scope& sizes_;
  Draft& draft_;
  Spec& spec_;
  Step& step_;
  std::int64_t generated_ = 0;
};

}  // namespace

void read_t1_arguments(const Node& kernel, const Scope& sizes, Draft& draft, Step& step) {
  ArgumentReader reader(sizes, draft, step);
  for (const Node& argument : kernel.items("Arguments")) reader.read_argument(argument);
  for (const Node& reference : kernel.items("ReferenceArguments")) reader.read_reference(reference);
  if (kernel.items("ReferenceArguments").empty()) return;
  // When only some outputs have a reference, the others are scratch.
  for (Array& array : draft.spec.arrays) {
    if (array.expected || array.buffer.role != Role::inout) continue;
    array.buffer.role = Role::scratch;
    array.buffer.is_preset = true;
  }
}

}  // namespace ridgeline::spec
