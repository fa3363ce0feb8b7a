#include "spec/skeleton.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "plan/arguments.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {
namespace {

namespace fs = std::filesystem;

/// A JSON string is a TOML string.
std::string toml_string(const std::string& text) { return nlohmann::json(text).dump(); }

/// The compiler does not tell the size of an integer behind a pointer.
std::string pointed_type(const Declared& declared, compile::Parameter::Kind kind) {
  if (const std::string_view real = plan::real_name(kind); !real.empty()) return std::string(real);
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, std::string_view>>({{"int8_t", "i8"},
                                                                                        {"uint8_t", "u8"},
                                                                                        {"int16_t", "i16"},
                                                                                        {"uint16_t", "u16"},
                                                                                        {"uint32_t", "u32"},
                                                                                        {"int64_t", "i64"},
                                                                                        {"uint64_t", "u64"},
                                                                                        {"size_t", "u64"},
                                                                                        {"char", "i8"},
                                                                                        {"short", "i16"},
                                                                                        {"long", "i64"},
                                                                                        {"bool", "u8"},
                                                                                        {"uint", "u32"},
                                                                                        {"float2", "f32"},
                                                                                        {"float4", "f32"},
                                                                                        {"half2", "f16"},
                                                                                        {"__half2", "f16"},
                                                                                        {"double2", "f64"},
                                                                                        {"__nv_bfloat162", "bf16"}});
  const auto* const found = std::ranges::find_if(kTypes, [&](const auto& type) { return declared.has(type.first); });
  std::string type(kind == compile::Parameter::Kind::integer ? "i32" : "u8");
  if (found != kTypes.end()) type = found->second;
  if (declared.has("unsigned")) type.front() = 'u';
  return type;
}

class Skeleton {
 public:
  explicit Skeleton(bool is_host_function) : is_host_function_(is_host_function) {}

  /// `values` are those of each instance. Returns what stands for it in the spec.
  std::string add_template_parameter(const std::string& wanted, const std::vector<std::string>& values) {
    if (!is_tunable(values.front())) return values.front();
    std::vector<std::string> distinct;
    for (const std::string& value : values) {
      if (std::ranges::count(distinct, value) == 0) distinct.push_back(value);
    }
    std::string name = claim(wanted);
    tiling_ += fmt::format("{} = [{}]\n", name, fmt::join(distinct, ", "));
    return name;
  }

  /// Returns the argument.
  std::string add_parameter(const Declared& declared, const compile::Parameter& parameter) {
    using Kind = compile::Parameter::Kind;
    constexpr std::size_t kByteBits = 8;
    const std::string name = claim(declared.name);
    const std::string type = fmt::format("{}", fmt::join(declared.words, " "));
    if (declared.has("CUtensorMap")) {
      const std::string buffer = claim(name + "_data");
      buffers_ += fmt::format("{} = {{ type = \"bf16\", shape = [256, 256], role = \"inout\" }}\n", buffer);
      maps_ += fmt::format("{} = {{ buffer = \"{}\", box = [64, 64], swizzle = 128 }}\n", name, buffer);
      return fmt::format("\"{}{}\"", parameter.kind == Kind::pointer ? "&" : "", name);
    }
    if (parameter.kind == Kind::pointer) {
      const auto star = std::ranges::find(declared.words, "*");
      const bool is_input = std::find(declared.words.begin(), star, "const") != star;
      if (is_host_function_ && is_input && (name == "alpha" || name == "beta")) {
        notes_ += fmt::format("# {} is taken to be on the host, as in cuBLAS.\n", name);
        problem_ += fmt::format("{} = 1\n", name);
        return fmt::format("\"&{}({})\"", pointed_type(declared, parameter.pointee), name);
      }
      buffers_ += fmt::format("{} = {{ type = \"{}\", shape = [\"{}\"], role = \"{}\" }}  # {}\n", name,
                              pointed_type(declared, parameter.pointee), kElements, is_input ? "in" : "inout", type);
      return fmt::format("\"{}\"", name);
    }
    if (parameter.kind == Kind::unknown) {
      const std::size_t unit = std::min(parameter.bytes & -parameter.bytes, sizeof(std::uint64_t));
      const std::vector zeros(parameter.bytes / unit, fmt::format("\"u{}(0)\"", unit * kByteBits));
      notes_ += fmt::format("# {} is a {} of {} bytes. List its fields in place of the zeros.\n", name, type,
                            parameter.bytes);
      return fmt::format("[{}]", fmt::join(zeros, ", "));
    }
    const bool is_integer = parameter.kind == Kind::integer;
    problem_ += fmt::format("{} = {}\n", name, is_integer && parameter.bytes > 1 ? 256 : 1);
    return is_integer ? fmt::format("\"i{}({})\"", parameter.bytes * kByteBits, name)
                      : fmt::format("\"{}({})\"", plan::real_name(parameter.kind), name);
  }

  [[nodiscard]] std::string tables(const std::string& function, const std::vector<std::string>& arguments,
                                   bool is_tiling_guessed) const {
    const std::string launch =
        is_host_function_ ? "\nfunction = " + toml_string(function)
                          : fmt::format(
                                "  # The grid and the block are guesses. Dynamic shared memory is shared = BYTES.\n"
                                "kernel = {}\ngrid = [\"ceil_div({}, 256)\"]\nblock = [256]",
                                toml_string(function), kElements);
    const auto table = [](std::string_view heading, const std::string& lines) {
      return lines.empty() ? "" : fmt::format("\n{}\n{}", heading, lines);
    };
    return table("[problem]  # Every value is a guess.", fmt::format("{} = 65536\n{}", kElements, problem_)) +
           table(is_tiling_guessed ? "[tiling]  # These are guesses. List the values to try."
                                   : "[tiling]  # Add other values to try.",
                 tiling_) +
           table("[buffers]  # Give each its shape. One that is only read has the role in, and only written, out.",
                 buffers_) +
           table("[maps]  # Name each one's buffer and box.", maps_) +
           fmt::format(R"toml(
[[launch]]{}
{}args = [{}]

# [[reference]]
# numpy = "OUTPUT = ..."

# [work]
# flops = ...
)toml",
                       launch, notes_, fmt::join(arguments, ", "));
  }

 private:
  static constexpr const char* kElements = "elements";

  std::string claim(const std::string& wanted) {
    std::string name = wanted.empty() ? fmt::format("unnamed{}", ++unnamed_) : wanted;
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  /// These words of Python's and the spec's are not reserved in C++.
  std::set<std::string> taken_{kElements, kSmCount, "in", "is", "as", "from", "lambda", "True", "False", "np"};
  bool is_host_function_;
  int unnamed_ = 0;
  std::string problem_;
  std::string tiling_;
  std::string buffers_;
  std::string maps_;
  std::string notes_;
};

}  // namespace

std::string skeleton(const Origin& origin, const Signature& function, const fs::path& folder) {
  const Compiled compiled = compile_origin(origin, function);
  Skeleton spec(origin.is_host_function);
  TemplateArguments names;
  for (std::size_t index = 0; index < compiled.instances.front().size(); ++index) {
    std::vector<std::string> values;
    for (const TemplateArguments& instance : compiled.instances) values.push_back(instance[index]);
    const bool is_named = index < function.template_parameters.size();  // A pack has several arguments.
    names.push_back(spec.add_template_parameter(is_named ? function.template_parameters[index].name : "", values));
  }
  std::vector<Declared> declared = function.parameters;
  const std::size_t count = compiled.parameters.size();
  if (origin.is_host_function && declared.size() == count + 1) declared.pop_back();  // the stream
  if (declared.size() != count) declared.assign(count, {});                          // A macro stands for several.
  std::vector<std::string> arguments(count);
  for (std::size_t index = 0; index < count; ++index) {
    arguments[index] = spec.add_parameter(declared[index], compiled.parameters[index]);
  }

  const auto path = [&](const fs::path& file) { return toml_string(fs::relative(fs::absolute(file), folder)); };
  const auto list = [](std::string_view key, std::vector<std::string> items, const auto& written) {
    std::ranges::transform(items, items.begin(), written);
    return items.empty() ? "" : fmt::format("{} = [{}]\n", key, fmt::join(items, ", "));
  };
  return fmt::format("format = 1\nsource = {}\n", path(origin.source)) +
         list("include_dirs", origin.include_dirs, path) +
         list("flags", origin.defines, [](const std::string& define) { return toml_string("-D" + define); }) +
         spec.tables(instance_of(function, names), arguments, compiled.is_guessed);
}

}  // namespace ridgeline::spec
