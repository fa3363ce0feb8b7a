// A TOML or JSON file as one tree that remembers its lines, so that every error can name its line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ridgeline/error.hpp"
#include "spec/expression.hpp"

namespace ridgeline::spec {

inline constexpr std::size_t kMaxSpecMebibytes = 1;

/// Asking for what a node is not, or does not have, throws an InputError.
struct Node {
  /// A number or a truth value is the text of an expression.
  enum class Kind : std::uint8_t { text, list, table };

  Kind kind = Kind::text;
  std::string key{};    ///< its own, or that of the list that holds it
  std::string place{};  ///< "a.toml:12"
  std::string content{};
  std::vector<Node> children{};  ///< in the order of the file

  [[noreturn]] void fail(std::string_view cause) const;

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] Expression expression(const Scope& scope = {}) const { return {text(), place, scope}; }
  /// Which of `names` the text is.
  [[nodiscard]] std::size_t choice(std::span<const std::string_view> names) const;
  /// Which of `names` a table gives for `name`; the first if it has no such key.
  [[nodiscard]] std::string_view one_of(std::string_view name, std::initializer_list<std::string_view> names) const;

  /// The items of a list; anything else is a list of itself.
  [[nodiscard]] std::span<const Node> items() const;

  [[nodiscard]] std::span<const Node> entries() const;
  [[nodiscard]] const Node* find(std::string_view name) const;
  [[nodiscard]] const Node& at(std::string_view name) const;
  /// These two are empty if the table has no such key.
  [[nodiscard]] std::span<const Node> items(std::string_view name) const;
  [[nodiscard]] std::span<const Node> entries(std::string_view name) const;
  /// Refuses any other key, and suggests the nearest.
  void allow_keys(std::initializer_list<std::string_view> names) const;
};

/// Runs `action`, and adds the node's file and line to any InputError from it.
template <class Action>
auto placed(const Node& node, std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    node.fail(std::string(subject) + error.what());
  }
}

/// `file` is the name that error messages give.
Node parse_toml(std::string_view text, const std::string& file);
/// Leaves out what is null.
Node parse_json(const std::string& text, const std::string& file);

}  // namespace ridgeline::spec
