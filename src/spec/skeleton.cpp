#include "spec/skeleton.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "arch/card.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/parameters.hpp"
#include "compile/search.hpp"
#include "compile/trace_format.hpp"
#include "plan/arguments.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {
namespace {

namespace fs = std::filesystem;

compile::Variant variant_in(const Origin& origin, const fs::path& file) {
  compile::Variant variant{.header = fs::absolute(file), .kernel = "ridgeline_probe", .is_from_spec = true};
  for (const std::string& folder : origin.include_dirs) variant.include_dirs.push_back(fs::absolute(folder));
  variant.include_dirs.push_back(compile::standard_headers());
  for (const std::string& define : origin.defines) variant.flags.push_back("-D" + define);
  return variant;
}

/// Only the kernel's type is used, so its body is not compiled with the guesses in `instance`.
std::vector<compile::Parameter> compiled_parameters(const Origin& origin, const std::string& instance) {
  const base::TemporaryFolder folder;
  base::write_file_atomically(folder / "probe.cu", fmt::format(R"({}{}RIDGELINE_LIST_PARAMETERS({})
#undef RIDGELINE_LIST_PARAMETERS
#define RIDGELINE_LIST_PARAMETERS(...)
__global__ void ridgeline_probe() {{}}
)",
                                                               compile::include_line(fs::absolute(origin.source)),
                                                               compile::include_line("spec/parameters.cuh"), instance));
  const compile::Variant variant = variant_in(origin, folder / "probe.cu");
  try {
    return compile::parameters_of(variant, compile::compile(variant, *arch::find_card("h100").architecture))
        .value_or(std::vector<compile::Parameter>{});
  } catch (const compile::CompileError& error) {
    const std::string_view cause = compile::first_error(error.log()).value_or(error.what());
    if (const std::string own = folder / "probe.cu"; cause.starts_with(own)) {
      throw InputError(
          fmt::format("the compiler does not take {} for one kernel, so write its spec yourself, with the "
                      "parameters' types after the name of an overload:{}",
                      instance, cause.substr(cause.find(':', own.size()) + 1)));
    }
    const bool lacks_file = base::contains(cause, "No such file") || base::contains(cause, "cannot open");
    throw InputError(fmt::format(
        "{}{}", cause,
        lacks_file ? "; --include DIR gives a folder to search" : "; --define gives a macro that its build sets"));
  }
}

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
  /// Returns what stands for it in the spec, and its first value.
  std::pair<std::string, std::string> add_template_parameter(const Declared& declared) {
    if (declared.has("class") || declared.has("typename")) return {"float", "float"};
    const std::string name = claim(declared.name);
    const std::string value = declared.has("bool") ? "false" : "32";
    tiling_ += fmt::format("{} = [{}]\n", name, value);
    return {name, value};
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

  [[nodiscard]] std::string tables(const std::string& kernel, const std::vector<std::string>& arguments) const {
    const auto table = [](std::string_view heading, const std::string& lines) {
      return lines.empty() ? "" : fmt::format("\n{}\n{}", heading, lines);
    };
    return table("[problem]  # Every value is a guess.", fmt::format("{} = 65536\n{}", kElements, problem_)) +
           table("[tiling]  # List the values to try.", tiling_) +
           table("[buffers]  # Give each its shape. One that is only read has the role in, and only written, out.",
                 buffers_) +
           table("[maps]  # Name each one's buffer and box.", maps_) +
           fmt::format(R"toml(
[[launch]]  # The grid and the block are guesses. Dynamic shared memory is shared = BYTES.
kernel = "{}"
grid = ["ceil_div({}, 256)"]
block = [256]
{}args = [{}]

# [[reference]]
# numpy = "OUTPUT = ..."

# [work]
# flops = ...
)toml",
                       kernel, kElements, notes_, fmt::join(arguments, ", "));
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
  int unnamed_ = 0;
  std::string problem_;
  std::string tiling_;
  std::string buffers_;
  std::string maps_;
  std::string notes_;
};

}  // namespace

Signature choose_kernel(const Origin& origin, const std::string& name) {
  const std::string source = base::in_quotes(origin.source.string());
  if (!base::read_file(origin.source, compile::kMaxSourceMebibytes))
    throw InputError(source + " is not a file that can be read.");
  std::vector<Signature> kernels;
  for (const fs::path& file : compile::includes_of(variant_in(origin, origin.source)).files) {
    if (compile::is_ridgelines(file)) continue;
    std::ranges::move(find_kernels(base::read_file(file).value_or("")), std::back_inserter(kernels));
  }
  std::set<std::string> names;
  std::set<std::string> matches;
  for (const Signature& kernel : kernels) {
    names.insert(kernel.name);
    if (name.empty() || kernel.name.ends_with("::" + name)) matches.insert(kernel.name);
  }
  if (names.empty()) throw InputError(source + " defines no __global__ function.");
  if (names.contains(name)) matches = {name};
  if (matches.size() == 1) return *std::ranges::find(kernels, *matches.begin(), &Signature::name);
  throw InputError(fmt::format("{}{} has {}; name one with --kernel.",
                               matches.empty() ? fmt::format("there is no kernel {}. ", base::in_quotes(name)) : "",
                               source, fmt::join(matches.empty() ? names : matches, ", ")));
}

std::string skeleton(const Origin& origin, const Signature& kernel, const fs::path& folder) {
  Skeleton spec;
  std::vector<std::string> names;
  std::vector<std::string> values;
  for (const Declared& declared : kernel.template_parameters) {
    if (declared.has_default) continue;
    auto [name, value] = spec.add_template_parameter(declared);
    names.push_back(std::move(name));
    values.push_back(std::move(value));
  }
  const auto instance = [&](const std::vector<std::string>& list) {
    return kernel.template_parameters.empty() ? kernel.name : fmt::format("{}<{}>", kernel.name, fmt::join(list, ", "));
  };
  const std::vector<compile::Parameter> parameters =
      compiled_parameters(origin, compile::address_of({"", instance(values) + kernel.overload}));
  std::vector<Declared> declared = kernel.parameters;
  if (declared.size() != parameters.size()) declared.assign(parameters.size(), {});  // A macro stands for several.
  std::vector<std::string> arguments(parameters.size());
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    arguments[index] = spec.add_parameter(declared[index], parameters[index]);
  }

  // A JSON string is a TOML string.
  const auto path = [&](const fs::path& file) {
    return nlohmann::json(fs::relative(fs::absolute(file), folder).string()).dump();
  };
  std::string text = fmt::format("format = 1\nsource = {}\n", path(origin.source));
  std::vector<std::string> folders(origin.include_dirs.size());
  std::ranges::transform(origin.include_dirs, folders.begin(), path);
  if (!folders.empty()) text += fmt::format("include_dirs = [{}]\n", fmt::join(folders, ", "));
  const nlohmann::json flags = variant_in(origin, origin.source).flags;
  if (!flags.empty()) text += fmt::format("flags = {}\n", flags.dump());
  return text + spec.tables(instance(names) + kernel.overload, arguments);
}

}  // namespace ridgeline::spec
