// Reads Ridgeline's own spec.
#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "spec/cublas_reference.hpp"
#include "spec/reading.hpp"
#include "spec/source.hpp"
#include "spec/toml_buffers.hpp"
#include "spec/toml_maps.hpp"

namespace ridgeline::spec {
namespace {

constexpr std::int64_t kFormat = 1;
constexpr std::size_t kMaxLaunches = 64;

class TomlReader {
 public:
  TomlReader(const Node& root, Draft& draft) : root_(root), draft_(draft), spec_(draft.spec) {}

  void read() {
    if (const Node* const format = root_.find("format");
        format != nullptr && format->expression().integer() != kFormat) {
      format->fail(fmt::format("the format is {}, and this version reads format {}", format->text(), kFormat));
    }
    root_.allow_keys({"format", "source", "macros", "include_dirs", "flags", "features", "require", "problem", "tiling",
                      "default", "buffers", "maps", "launch", "reference", "work"});
    static_cast<void>(root_.at("format"));
    read_names();
    read_build();
    for (const Node& entry : root_.at("buffers").entries()) read_toml_buffer(entry, problem_, draft_);
    for (const Node& entry : root_.entries("maps")) read_map(entry);
    spec_.launches = steps(root_.at("launch").items());
    if (spec_.launches.empty()) root_.at("launch").fail("there is no launch");
    for (const Node& entry : root_.entries("tiling")) {
      for (const Step& launch : spec_.launches) check_macro_use(spec_, launch, entry);
    }
    read_reference(root_.items("reference"));
    check_expectations(root_.at("buffers"), spec_);
    read_work();
  }

 private:
  void read_names() {
    for (const Node& entry : root_.entries("problem")) {
      draft_.add_constant(entry, entry.key, entry.expression(spec_.scope).value());
    }
    problem_ = spec_.scope;
    for (const Node& entry : root_.entries("tiling")) draft_.add_parameter(entry, entry.key, tiling_values(entry));
    const Scope tiling = draft_.close_scope();
    for (const Node& item : root_.items("require")) spec_.conditions.push_back(item.expression(tiling));
    for (const Node& entry : root_.entries("default")) {
      const std::vector<std::string_view> names(tiling.variables.begin(), tiling.variables.end());
      if (std::ranges::find(names, entry.key) == names.end())
        entry.fail(base::unknown_name("parameter", entry.key, names));
      spec_.preferred.set(entry.key, preferred_value(entry));
    }
  }

  [[nodiscard]] std::int64_t preferred_value(const Node& node) const {
    const std::vector<std::int64_t> values = tiling_values(node);
    if (values.size() != 1) node.fail(fmt::format("the default of {} is one value, not {}", node.key, values.size()));
    if (std::ranges::count(tiling_values(root_.at("tiling").at(node.key)), values.front()) == 0) {
      node.fail(fmt::format("the default of {} is {}, which [tiling] does not list", node.key,
                            plan::spelling(values.front())));
    }
    return values.front();
  }

  [[nodiscard]] std::vector<std::int64_t> tiling_values(const Node& node) const {
    try {
      return codes_of(node, problem_);
    } catch (const InputError& error) {
      if (!base::contains(error.what(), "unknown name") || base::contains(error.what(), "did you mean")) throw;
      throw InputError(fmt::format(R"({}. A word needs quotes of its own, as in "'float4'")", error.what()));
    }
  }

  void read_build() {
    for (const Node& item : root_.items("macros")) {
      if (!is_identifier(item.text()))
        item.fail(base::in_quotes(item.text()) + " is not a name; put other macros in flags, as -DNAME=VALUE");
      spec_.macros.push_back({item.text(), item.expression(spec_.scope)});
    }
    for (const Node& item : root_.items("include_dirs")) spec_.include_dirs.push_back(draft_.path_of(item));
    for (const Node& item : root_.items("flags")) spec_.flags.push_back(draft_.flag_of(item));
    for (const Node& item : root_.items("features")) {
      spec_.features.push_back(placed(item, "", [&name = item.text()] { return arch::parse_feature(name); }));
    }
  }

  [[nodiscard]] std::vector<Expression> expressions(std::span<const Node> items) const {
    std::vector<Expression> all;
    for (const Node& item : items) all.push_back(item.expression(spec_.scope));
    return all;
  }

  void read_map(const Node& node) {
    if (root_.at("buffers").find(node.key) != nullptr) node.fail("the name " + node.key + " is taken");
    maps_.emplace(node.key, read_toml_map(node, problem_, spec_));
    if (std::ranges::count(spec_.features, arch::Feature::tma) == 0) spec_.features.push_back(arch::Feature::tma);
  }

  [[nodiscard]] Struct fields(const Node& node) const {
    if (node.items().empty()) node.fail("a struct has no fields; an empty one takes a byte, as [\"u8(0)\"]");
    Struct record;
    for (const Node& item : node.items()) record.fields.push_back(argument(item, /*is_for_host=*/false));
    return record;
  }

  [[nodiscard]] TensorMap map_by_address(const Node& node) const {
    const auto found = maps_.find(base::trim(std::string_view(node.text()).substr(1)));
    if (found == maps_.end())
      node.fail(base::in_quotes(node.text()) + " is not the address of a map; a buffer's name alone gives its address");
    TensorMap map = found->second;
    map.is_by_address = true;
    return map;
  }

  [[nodiscard]] Argument argument(const Node& node, bool is_for_host) const {
    if (node.kind == Node::Kind::list) return fields(node);
    const bool is_address = node.text().starts_with('&');
    const auto [name, inside] = split_call(std::string_view(node.text()).substr(is_address ? 1 : 0));
    if (!inside.empty()) {
      if (is_address && !is_for_host)
        node.fail("only a host function's own argument can be the address of a number; a kernel needs a buffer");
      const Node type{.key = "type", .place = node.place, .content = std::string(name)};
      return Scalar{
          static_cast<DataType>(type.choice(type_names())), {std::string(inside), node.place, spec_.scope}, is_address};
    }
    if (is_address) return map_by_address(node);
    if (const auto map = maps_.find(name); map != maps_.end()) return map->second;
    std::vector<std::string_view> names = spec_.array_names();
    if (const auto array = std::ranges::find(names, name); array != names.end()) {
      return Pointer{static_cast<std::size_t>(array - names.begin())};
    }
    if (!is_identifier(name) || spec_.scope.constants.contains(name) ||
        std::ranges::count(spec_.scope.variables, name) > 0) {
      node.fail(fmt::format("the argument {} needs its type, as in {}", base::in_quotes(name),
                            base::in_quotes(fmt::format("i32({})", name))));
    }
    for (const auto& map : maps_) names.emplace_back(map.first);
    node.fail(base::unknown_name("buffer", name, names));
  }

  [[nodiscard]] std::vector<Expression> extents(const Node& node) const {
    if (node.items().empty() || node.items().size() > 3) node.fail(node.key + " must have one to three extents");
    return expressions(node.items());
  }

  [[nodiscard]] Step step(const Node& node) const {
    const bool on_host = node.find("function") != nullptr;
    if (on_host) {
      node.allow_keys({"function", "source", "args"});
    } else {
      node.allow_keys({"kernel", "function", "source", "grid", "block", "cluster", "shared", "args"});
    }
    const Node& kernel = node.at(on_host ? "function" : "kernel");
    const Node& source = (node.find("source") != nullptr ? node : root_).at("source");
    const std::string& name = name_in_source(kernel);
    Step step{kernel.place, draft_.path_of(source), name, on_host};
    if (const Node* const flags = root_.find("flags")) check_flags(spec_, step, *flags);
    check_source(spec_, step, source, kernel);
    if (!on_host) {
      step.kernel = with_overload(step);
      step.grid = extents(node.at("grid"));
      step.block = extents(node.at("block"));
    }
    if (const Node* const cluster = node.find("cluster")) step.cluster = extents(*cluster);
    if (const Node* const shared = node.find("shared")) step.shared = shared->expression(spec_.scope);
    for (const Node& item : node.items("args")) step.arguments.push_back(argument(item, on_host));
    return step;
  }

  [[nodiscard]] std::vector<Step> steps(std::span<const Node> nodes) const {
    if (nodes.size() > kMaxLaunches)
      nodes[kMaxLaunches].fail(fmt::format("there are more than the limit of {} launches", kMaxLaunches));
    std::vector<Step> all;
    for (const Node& node : nodes) all.push_back(step(node));
    return all;
  }

  void read_reference(std::span<const Node> nodes) {
    for (const Node& node : nodes) {
      if (node.kind == Node::Kind::text)
        node.fail(R"(a reference names its library, as in reference.numpy = "b = a.T")");
      for (const std::string library : {"numpy", "torch", "cublas"}) {
        const Node* const code = node.find(library);
        if (code == nullptr) continue;
        if (nodes.size() > 1 || node.entries().size() > 1)
          code->fail(
              fmt::format("a reference in {} must be all of the reference", library == "cublas" ? "cuBLAS" : "Python"));
        if (library != "cublas") {
          spec_.python_reference = {code->place, library, code->text()};
          return;
        }
        spec_.references = {cublas_reference(*code, spec_)};
      }
    }
    if (spec_.references.empty()) spec_.references = steps(nodes);
    for (Step& reference : spec_.references) reference.is_captured = false;
  }

  void read_work() {
    spec_.work = draft_.plain_work();
    const Node* const work = root_.find("work");
    if (work == nullptr) return;
    work->allow_keys({"flops", "bytes", "unit"});
    spec_.gives_bytes = work->find("bytes") != nullptr;
    spec_.work.knows_flops = work->find("flops") != nullptr;
    for (const Node& entry : work->entries()) {
      if (entry.key == "unit") {
        spec_.work.unit = placed(entry, "", [&name = entry.text()] { return arch::parse_unit(name); });
      } else if (((entry.key == "flops" ? spec_.work.flops : spec_.work.bytes) = entry.expression(problem_).real()) <
                 0) {
        entry.fail(entry.key + " cannot be negative");
      }
    }
  }

  const Node& root_;
  Draft& draft_;
  Spec& spec_;
  Scope problem_;  ///< without the tiling's names
  std::map<std::string, TensorMap, std::less<>> maps_;
};

}  // namespace

void read_toml_spec(const Node& root, Draft& draft) { TomlReader(root, draft).read(); }

}  // namespace ridgeline::spec
