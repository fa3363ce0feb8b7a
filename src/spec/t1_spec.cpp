// Reads T1, the JSON that Kernel Tuner and KTT share. Keys that only steer those tuners are ignored.
#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "spec/reading.hpp"
#include "spec/source.hpp"
#include "spec/t1_arguments.hpp"

namespace ridgeline::spec {
namespace {

constexpr std::array<std::string_view, 3> kAxes{"X", "Y", "Z"};

/// The codes of a parameter's values. A word needs no quotes of its own in a JSON list, or as the default.
std::vector<std::int64_t> values_of(Node node, std::string_view type) {
  for (Node& item : node.key == "Default" && node.children.empty() ? std::span(&node, 1) : std::span(node.children)) {
    if (type == "string" && item.text().find_first_of("['\"") != 0) item.content = "'" + item.content + "'";
  }
  std::vector<std::int64_t> codes = codes_of(node, {});
  for (std::int64_t& code : codes) {
    const Value value = Value::of_code(code);
    if (value.is_word() && type != "string") {
      node.fail(
          fmt::format("the word {} is no {}; use the type string", base::in_quotes(plan::source_text(code)), type));
    }
    if (type == "bool") code = Value(value.truth()).code();
    if (type.ends_with("int") && fits(DataType::int32, value.real())) code = value.integer();
  }
  return codes;
}

class T1Reader {
 public:
  T1Reader(const Node& root, Draft& draft)
      : space_(root.at("ConfigurationSpace")),
        kernel_(root.at("KernelSpecification")),
        draft_(draft),
        spec_(draft.spec) {}

  void read() {
    if (const Node& language = kernel_.at("Language"); language.text() != "CUDA") {
      language.fail("the language is " + base::in_quotes(language.text()) + "; only CUDA can be tuned");
    }
    read_space();
    const Node& name = kernel_.at("KernelName");
    step_.place = name.place;
    step_.source = draft_.nearby_path_of(kernel_.at("KernelFile"));
    step_.kernel = name_in_source(name);
    spec_.description = name.text();
    for (const Node& option : kernel_.items("CompilerOptions")) read_options(option);
    if (const Node* const options = kernel_.find("CompilerOptions")) check_flags(spec_, step_, *options);
    check_source(spec_, step_, kernel_.at("KernelFile"), name);
    read_shape();
    read_t1_arguments(kernel_, sizes_, draft_, step_);
    spec_.launches = {step_};
  }

 private:
  /// One string may hold several. Those that were meant for nvcc and that NVRTC does without are left out.
  void read_options(Node node) {
    const std::string all = node.text();
    for (std::string_view rest = base::trim(all); !rest.empty();) {
      const std::string_view option = rest.substr(0, rest.find(" -"));
      rest = base::trim(rest.substr(option.size()));
      const auto starts_it = [&](const char* start) { return option.starts_with(start); };
      if (std::ranges::any_of(std::array{"-O", "-arch", "--gpu-architecture"}, starts_it)) continue;
      node.content = base::trim(option);
      spec_.flags.push_back(draft_.flag_of(node));
    }
  }

  void read_parameter(const Node& node) {
    const std::string& name = node.at("Name").text();
    const std::string_view type = node.one_of("Type", {"int", "uint", "float", "double", "bool", "string"});
    std::vector<std::int64_t> values = values_of(node.at("Values"), type);
    draft_.add_parameter(node, name, values);
    if (const Node* const preferred = node.find("Default")) {
      for (const std::int64_t value : values_of(*preferred, type)) spec_.preferred.set(name, value);
    }
    // In a buffer's size, a parameter stands for all its values, those of --set included.
    const std::set<std::int64_t> listed(values.begin(), values.end());
    std::ranges::copy_if(spec_.parameters.back().values, std::back_inserter(values),
                         [&](std::int64_t value) { return !listed.contains(value); });
    std::vector<Value> all(values.size());
    std::ranges::transform(values, all.begin(), Value::of_code);
    if (all.size() > kMaxListItems)
      node.fail(fmt::format("{} has more than the limit of {} values", name, base::grouped(kMaxListItems)));
    sizes_.constants[name] = all.size() == 1 ? all.front() : Value(std::move(all));
  }

  void read_space() {
    for (const Node& parameter : space_.at("TuningParameters").items()) read_parameter(parameter);
    std::vector<Value> extents;
    for (const Node& extent : kernel_.items("ProblemSize")) extents.push_back(extent.expression(sizes_).value());
    spec_.scope.constants["ProblemSize"] = sizes_.constants["ProblemSize"] = Value(std::move(extents));

    const Scope tiling = draft_.close_scope();
    for (const Node& condition : space_.items("Conditions")) {
      spec_.conditions.push_back(condition.at("Expression").expression(tiling));
    }
    for (const Parameter& parameter : spec_.parameters) define(parameter.name, parameter.name);
    define("kernel_tuner", "1");
  }

  void define(const std::string& name, const std::string& value) {
    if (std::ranges::find(spec_.macros, name, &Macro::name) != spec_.macros.end()) return;
    spec_.macros.push_back({name, {value, kernel_.place, spec_.scope}});
  }

  /// ProblemSize with GridDiv is Kernel Tuner's dialect, whose files also carry a GlobalSize that means nothing.
  [[nodiscard]] Expression grid_extent(std::size_t axis, const Expression& block) const {
    const std::span<const Node> problem = kernel_.items("ProblemSize");
    const bool has_divisors = std::ranges::any_of(
        kAxes, [&](std::string_view name) { return kernel_.find(fmt::format("GridDiv{}", name)) != nullptr; });
    if (!problem.empty() && (has_divisors || kernel_.find("GlobalSize") == nullptr)) {
      if (axis >= problem.size()) return {"1", kernel_.place, {}};
      const std::span<const Node> divisors = kernel_.items(fmt::format("GridDiv{}", kAxes.at(axis)));
      if (divisors.empty()) return divided(problem[axis], block.text());
      std::string product = "1";
      for (const Node& divisor : divisors) product += fmt::format(" * ({})", divisor.expression(spec_.scope).text());
      return divided(problem[axis], product);
    }
    const Node* const global = kernel_.at("GlobalSize").find(kAxes.at(axis));
    if (global == nullptr) return {"1", kernel_.place, {}};
    const bool counts_threads = kernel_.one_of("GlobalSizeType", {"CUDA", "OpenCL", "Vulkan"}) == "OpenCL";
    return divided(*global, counts_threads ? block.text() : "1");
  }

  [[nodiscard]] Expression divided(const Node& extent, const std::string& divisor) const {
    return {fmt::format("ceil_div({}, {})", extent.expression(spec_.scope).text(), divisor), extent.place, spec_.scope};
  }

  void read_shape() {
    for (std::size_t axis = 0; axis < kAxes.size(); ++axis) {
      const Node* const local = kernel_.at("LocalSize").find(kAxes.at(axis));
      step_.block.push_back(local != nullptr ? local->expression(spec_.scope) : Expression("1", kernel_.place, {}));
      step_.grid.push_back(grid_extent(axis, step_.block.back()));
      // Kernel Tuner's kernels count on these.
      if (kernel_.find("ProblemSize") != nullptr) {
        define("block_size_" + base::lowercase(kAxes.at(axis)), step_.block.back().text());
        define("grid_size_" + base::lowercase(kAxes.at(axis)), step_.grid.back().text());
      }
    }
    if (const Node* const shared = kernel_.find("SharedMemory")) step_.shared = shared->expression(spec_.scope);
  }

  const Node& space_;
  const Node& kernel_;
  Draft& draft_;
  Spec& spec_;
  Scope sizes_;
  Step step_;
};

}  // namespace

void read_t1_spec(const Node& root, Draft& draft) { T1Reader(root, draft).read(); }

}  // namespace ridgeline::spec
