#include "spec/node.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {
namespace {

std::string name_of(const Node& node) { return node.key.empty() ? "the file" : base::in_quotes(node.key); }

}  // namespace

void Node::fail(std::string_view cause) const { throw InputError(fmt::format("{}: {}", place, cause)); }

const std::string& Node::text() const {
  if (kind != Kind::text) fail(name_of(*this) + " must be a number or a string, not a list or a table");
  return content;
}

std::size_t Node::choice(std::span<const std::string_view> names) const {
  const auto found = std::ranges::find(names, text());
  if (found == names.end()) fail(base::unknown_name(key, text(), names));
  return static_cast<std::size_t>(found - names.begin());
}

std::string_view Node::one_of(std::string_view name, std::initializer_list<std::string_view> names) const {
  const Node* const found = find(name);
  return std::span(names)[found == nullptr ? 0 : found->choice(names)];
}

std::span<const Node> Node::items() const { return kind == Kind::list ? std::span(children) : std::span(this, 1); }

std::span<const Node> Node::entries() const {
  if (kind != Kind::table) fail(name_of(*this) + " must be a table of keys and values");
  return children;
}

const Node* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(entries(), name, &Node::key);
  return found == entries().end() ? nullptr : &*found;
}

const Node& Node::at(std::string_view name) const {
  if (const Node* const found = find(name)) return *found;
  for (const Node& entry : children) {
    if (base::is_misspelling(entry.key, name)) entry.fail(base::unknown_name("key", entry.key, {&name, 1}));
  }
  fail(fmt::format("{} lacks the key '{}'", name_of(*this), name));
}

std::span<const Node> Node::items(std::string_view name) const {
  const Node* const found = find(name);
  return found == nullptr ? std::span<const Node>() : found->items();
}

std::span<const Node> Node::entries(std::string_view name) const {
  const Node* const found = find(name);
  return found == nullptr ? std::span<const Node>() : found->entries();
}

void Node::allow_keys(std::initializer_list<std::string_view> names) const {
  for (const Node& entry : entries()) {
    if (std::ranges::find(names, entry.key) == names.end()) entry.fail(base::unknown_name("key", entry.key, names));
  }
}

}  // namespace ridgeline::spec
