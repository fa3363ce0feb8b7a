#include "spec/toml_buffers.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "spec/npy.hpp"
#include "spec/source.hpp"

namespace ridgeline::spec {
namespace {

using plan::Role;

constexpr std::size_t kMaxRank = 64;
constexpr double kIntegerFillEnd = 100;

std::string read_npy(const Node& node, const plan::Buffer& buffer, const Draft& draft) {
  const std::string file = draft.contents_of(node);
  return placed(node, base::in_quotes(node.text()) + " cannot be used: ", [&] { return parse_npy(file, buffer); });
}

Fill read_iota(const Node& node, std::span<const Value> given) {
  if (given.empty()) return {Pattern::iota};
  if (given.size() != 2 || given[1].real() <= 0) node.fail("write iota(START, STEP), with a step above 0");
  return {Pattern::iota, given[0].real(), given[1].real()};
}

Fill read_fill(const Node& node, DataType type, const Scope& problem) {
  const auto [name, inside] = split_call(node.text());
  const Value given = Expression(fmt::format("[{}]", inside), node.place, problem).value();
  const std::span<const Value> pair = given.items();
  const bool is_random = name == "normal" || name == "uniform";
  if (is_random && pair.size() == 2) {
    const double first = pair[0].real();
    const double scale = pair[1].real() - (name == "uniform" ? first : 0);
    if (scale <= 0) node.fail(base::in_quotes(node.text()) + " has no width");
    return {name == "normal" ? Pattern::normal : Pattern::uniform, first, scale};
  }
  if (is_random && !pair.empty()) node.fail("write normal(MEAN, DEVIATION) or uniform(LOW, HIGH)");
  if (name == "normal") return {Pattern::normal};
  if (name == "uniform") return {Pattern::uniform, 0, element(type).format.is_integer() ? kIntegerFillEnd : 1};
  if (name == "iota") return read_iota(node, pair);
  if (name == "zeros" || name == "ones") return {Pattern::constant, name == "ones" ? 1.0 : 0.0};
  if (is_identifier(node.text()) && !problem.constants.contains(name)) {
    node.fail(base::unknown_name("fill", name,
                                 std::to_array<std::string_view>({"normal", "uniform", "iota", "zeros", "ones"})));
  }
  return {Pattern::constant, node.expression(problem).real()};
}

plan::Tolerance tolerance(const Node* node, DataType type, const Scope& problem) {
  const auto bound = [&](const Node* given) {
    const double value = given == nullptr ? 0 : given->expression(problem).real();
    if (value < 0) given->fail("a tolerance cannot be negative");
    return value;
  };
  if (node == nullptr) return tolerance_of(element(type).tolerance);
  if (node->kind != Node::Kind::table) return tolerance_of(bound(node));
  node->allow_keys({"absolute", "relative", "rms", "l2", "row_l2"});
  return {.relative_l2 = bound(node->find("l2")),
          .row_relative_l2 = bound(node->find("row_l2")),
          .absolute = bound(node->find("absolute")),
          .relative = bound(node->find("relative")),
          .of_rms = bound(node->find("rms"))};
}

}  // namespace

void read_toml_buffer(const Node& node, const Scope& problem, Draft& draft) {
  constexpr auto kRoles = std::to_array<std::string_view>({"in", "out", "inout", "scratch"});
  node.allow_keys({"type", "shape", "role", "fill", "file", "expect", "tolerance", "symbol"});
  if (!is_identifier(node.key))
    node.fail(base::in_quotes(node.key) + " cannot be a name; use letters, digits and underscores");
  const auto type = static_cast<DataType>(node.at("type").choice(type_names()));
  const auto role = static_cast<Role>(node.at("role").choice(kRoles));
  const bool is_output = role == Role::out || role == Role::inout;
  const auto only_if = [&](bool allowed, std::string_view key, std::string_view rule) {
    const Node* const found = node.find(key);
    if (found != nullptr && !allowed) found->fail(fmt::format("{} cannot have '{}': {}", node.key, key, rule));
    return found;
  };
  constexpr std::string_view kPoisoned = "an output starts as garbage; use the role inout";
  const Node* const file = only_if(role != Role::out, "file", kPoisoned);
  const Node* const fill =
      only_if(role != Role::out && file == nullptr, "fill", file != nullptr ? "it has a file" : kPoisoned);
  const Node* const expect = only_if(is_output, "expect", "it is no output");
  const Node* const symbol = only_if(role == Role::in, "symbol", "only an input can be a constant");

  // GCC 12 frees twice if a nested initialiser throws, so what can throw is assigned.
  Array array{{node.key, type, {}, role, {}}};
  for (const Node& extent : node.at("shape").items()) {
    std::ranges::copy(extent.expression(problem).integers(), std::back_inserter(array.buffer.shape));
    if (array.buffer.shape.size() > kMaxRank) extent.fail(fmt::format("a shape has at most {} extents", kMaxRank));
  }
  array.buffer.tolerance = tolerance(only_if(is_output, "tolerance", "it is no output"), type, problem);
  if (symbol != nullptr) array.symbol = name_in_source(*symbol);
  array.buffer.is_preset = role == Role::scratch && (file != nullptr || fill != nullptr);
  if (fill != nullptr) {
    array.fill = read_fill(*fill, type, problem);
  } else if (file == nullptr && (role == Role::in || role == Role::inout)) {
    array.fill = element(type).format.is_integer() ? Fill{Pattern::uniform, 0, kIntegerFillEnd} : Fill{Pattern::normal};
  }
  draft.add_array(node, std::move(array));
  Array& added = draft.spec.arrays.back();
  if (file != nullptr) added.contents = read_npy(*file, added.buffer, draft);
  if (expect != nullptr) added.expected = read_npy(*expect, added.buffer, draft);
}

void check_expectations(const Node& buffers, const Spec& spec) {
  const auto is_random = [](const Array& array) {
    return array.fill && (array.fill->pattern == Pattern::uniform || array.fill->pattern == Pattern::normal);
  };
  const bool any_expected =
      std::ranges::any_of(spec.arrays, [](const Array& array) { return array.expected.has_value(); });
  for (const Array& array : spec.arrays) {
    const Node& node = buffers.at(array.buffer.name);
    if (any_expected && !spec.computes_reference() && is_random(array)) {
      node.fail(node.key + " is random, so no file can hold the expected output; give it a file too");
    }
    if (any_expected && !spec.computes_reference() && plan::is_output(array.buffer) && !array.expected) {
      node.fail(node.key + " would go unchecked; give it 'expect', or the role scratch");
    }
  }
  if (std::ranges::none_of(spec.arrays, plan::is_output, &Array::buffer)) {
    buffers.fail("no buffer has the role out or inout");
  }
}

}  // namespace ridgeline::spec
