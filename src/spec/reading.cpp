#include "spec/reading.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "spec/source.hpp"

namespace ridgeline::spec {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxNames = 64;
constexpr std::size_t kMaxArrays = 64;
constexpr std::int64_t kMaxCombinations = 10'000'000;
constexpr double kMaxArrayBytes = 0x1p38;
constexpr std::size_t kMaxDataMebibytes = 2048;

std::string extension_of(std::string_view target) { return base::lowercase(fs::path(target).extension().string()); }

// The ends of what a fill can give; a normal draw is taken to stay within 6 deviations.
std::pair<double, double> bounds_of(const Fill& fill, const plan::Buffer& buffer) {
  constexpr double kDeviations = 6;
  switch (fill.pattern) {
    case Pattern::uniform:
      return {fill.offset, std::nextafter(fill.offset + fill.scale, fill.offset)};
    case Pattern::normal:
      return {fill.offset - kDeviations * fill.scale, fill.offset + kDeviations * fill.scale};
    case Pattern::iota:
      return {fill.offset, fill.offset + fill.scale * static_cast<double>(plan::element_count(buffer) - 1)};
    case Pattern::constant:
      break;
  }
  return {fill.offset, fill.offset};
}

/// Where the spec's values are words, a name needs no quotes.
Expression setting_of(const std::string& name, const std::string& text, std::span<const Value> replaced) {
  const bool is_word = is_identifier(text) && std::ranges::any_of(replaced, &Value::is_word);
  return {is_word ? "'" + text + "'" : text, "--set " + name, {}};
}

/// A file written on Windows has backslashes between folders.
fs::path locate(const fs::path& folder, std::string name, std::error_code& error) {
  if (!fs::exists(folder / name, error)) std::ranges::replace(name, '\\', '/');
  return fs::canonical(folder / name, error);
}

}  // namespace

Draft::Draft(const std::string& path, std::string_view settings)
    : spec{.name = fs::path(path).stem(), .text = base::read_text_file(path, kMaxSpecMebibytes)},
      folder_(fs::absolute(path).parent_path()) {
  spec.folder = folder_;
  while (!base::trim(settings).empty()) {
    std::string_view value = plan::take_item(settings);
    const std::string whole(value);
    const std::string name(base::trim(base::take_until(value, '=')));
    if (!is_identifier(name) || value.empty())
      throw InputError("--set has " + base::in_quotes(whole) + "; write NAME=VALUE");
    settings_.insert_or_assign(name, base::trim(value));
  }
}

void Draft::claim(const Node& node, const std::string& name) {
  if (!is_identifier(name)) node.fail(base::in_quotes(name) + " cannot be a name; use letters, digits and underscores");
  if (name == kSmCount || std::ranges::find(names_, name) != names_.end()) node.fail("the name " + name + " is taken");
  if (names_.size() == kMaxNames) node.fail(fmt::format("there are more than the limit of {} names", kMaxNames));
  names_.push_back(name);
}

void Draft::add_constant(const Node& node, const std::string& name, const Value& value) {
  claim(node, name);
  const auto setting = settings_.find(name);
  const Value& chosen = spec.scope.constants[name] =
      setting == settings_.end() ? value : setting_of(name, setting->second, {&value, 1}).value();
  if (chosen.is_list()) node.fail(name + " is a list; a problem's value is one number or word");
  spec.description += fmt::format("{}{}={}", spec.description.empty() ? "" : ", ", name, chosen.source_text());
}

void Draft::add_parameter(const Node& node, const std::string& name, std::vector<std::int64_t> values) {
  claim(node, name);
  if (const auto setting = settings_.find(name); setting != settings_.end()) {
    std::vector<Value> listed(values.size());
    std::ranges::transform(values, listed.begin(), Value::of_code);
    values = setting_of(name, setting->second, listed).codes();
  }
  std::set<std::int64_t> seen;
  std::erase_if(values, [&](std::int64_t value) { return !seen.insert(value).second; });
  if (values.empty()) node.fail(name + " has no values");
  combinations_ *= std::ssize(values);
  if (combinations_ > kMaxCombinations) {
    node.fail(fmt::format("with {} there are {} combinations; the limit is {}. List fewer values", name,
                          base::grouped(combinations_), base::grouped(kMaxCombinations)));
  }
  spec.parameters.push_back({name, std::move(values)});
}

Scope Draft::close_scope() {
  for (const auto& [name, value] : settings_) {
    if (std::ranges::find(names_, name) == names_.end()) {
      throw InputError("--set: " +
                       base::unknown_name("name", name, std::vector<std::string_view>(names_.begin(), names_.end())));
    }
  }
  for (const Parameter& parameter : spec.parameters) spec.scope.variables.push_back(parameter.name);
  Scope without_card = spec.scope;
  spec.scope.variables.emplace_back(kSmCount);
  return without_card;
}

std::string Draft::path_of(const Node& node) const {
  std::error_code error;
  const fs::path path = locate(folder_, node.text(), error);
  if (error)
    node.fail(fmt::format("cannot find {} from {}: {}", base::in_quotes(node.text()), base::in_quotes(folder_.string()),
                          error.message()));
  return path;
}

std::string Draft::nearby_path_of(const Node& node) const {
  std::error_code error;
  locate(folder_, node.text(), error);
  if (!error) return path_of(node);
  const fs::path above = locate(folder_ / "..", node.text(), error);
  return error ? path_of(node) : above.string();
}

std::string Draft::contents_of(const Node& node) const {
  const std::string path = path_of(node);
  std::optional<std::string> contents = placed(node, "", [&] { return base::read_file(path, kMaxDataMebibytes); });
  if (!contents) node.fail("cannot read the file " + base::in_quotes(path));
  return std::move(*contents);
}

std::string Draft::flag_of(const Node& node) const {
  const std::string_view flag = node.text();
  const bool names_folder = flag.starts_with("-I") && flag != "-I" && !flag.starts_with("-I=");
  return names_folder ? "-I" + (folder_ / base::trim(flag.substr(2))).string() : node.text();
}

void Draft::add_array(const Node& node, Array array) {
  const plan::Buffer& buffer = array.buffer;
  auto bytes = static_cast<double>(base::bytes_of(buffer.type));
  for (const std::int64_t extent : buffer.shape) bytes *= static_cast<double>(std::max<std::int64_t>(extent, 0));
  if (!(bytes > 0 && bytes <= kMaxArrayBytes)) {
    node.fail(fmt::format("{} has the shape [{}]; extents are 1 or more, and a buffer takes at most 256 GiB",
                          base::in_quotes(buffer.name), fmt::join(buffer.shape, ", ")));
  }
  if (array.fill) {
    const auto [low, high] = bounds_of(*array.fill, buffer);
    const bool is_integer = element(buffer.type).format.is_integer();
    if (!fits(buffer.type, is_integer ? std::floor(low) : low) ||
        !fits(buffer.type, is_integer ? std::floor(high) : high)) {
      node.fail(fmt::format("the fill of {} runs from {:g} to {:g}, which {} cannot hold", base::in_quotes(buffer.name),
                            low, high, to_string(buffer.type)));
    }
  }
  if (spec.arrays.size() == kMaxArrays)
    node.fail(fmt::format("there are more than the limit of {} buffers", kMaxArrays));
  spec.arrays.push_back(std::move(array));
}

arch::Work Draft::plain_work() const {
  arch::Work work{.unit = spec.arrays.empty() ? arch::Unit::fp32 : element(spec.arrays.front().buffer.type).unit,
                  .knows_flops = false};
  for (const Array& array : spec.arrays) {
    if (array.buffer.role == plan::Role::scratch) continue;
    work.bytes +=
        static_cast<double>(plan::byte_count(array.buffer)) * (array.buffer.role == plan::Role::inout ? 2 : 1);
  }
  return work;
}

std::vector<std::int64_t> codes_of(const Node& node, const Scope& scope) {
  std::vector<std::int64_t> all;
  for (const Node& item : node.items()) {
    std::ranges::copy(item.expression(scope).codes(), std::back_inserter(all));
    if (all.size() > kMaxListItems)
      item.fail(fmt::format("a list is longer than the limit of {}", base::grouped(kMaxListItems)));
  }
  return all;
}

bool is_spec_file(std::string_view target) {
  return extension_of(target) == ".toml" || extension_of(target) == ".json";
}

Spec read_spec(const std::string& path, std::string_view settings) {
  Draft draft(path, settings);
  if (extension_of(path) == ".json") {
    read_t1_spec(parse_json(draft.spec.text, path), draft);
  } else {
    read_toml_spec(parse_toml(draft.spec.text, path), draft);
  }
  assign_constants(draft.spec);
  return std::move(draft.spec);
}

}  // namespace ridgeline::spec
