#include "spec/signature.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <span>

#include "base/text.hpp"
#include "compile/source_text.hpp"
#include "spec/syntax.hpp"

namespace ridgeline::spec {
namespace {

using Tokens = std::span<const std::string_view>;

bool has_token(Tokens tokens, std::string_view token) { return std::ranges::find(tokens, token) != tokens.end(); }

/// Words, and every other letter alone. Directives are left out.
std::vector<std::string_view> cpp_tokens(std::string_view code) {
  std::vector<std::string_view> tokens;
  while (!code.empty()) {
    std::string_view line = base::trim(compile::take_logical_line(code));
    if (line.starts_with('#')) continue;
    for (; !line.empty(); line = base::trim(line.substr(tokens.back().size()))) {
      tokens.push_back(line.substr(0, std::max<std::size_t>(leading_word(line).size(), 1)));
    }
  }
  return tokens;
}

Declared declared_by(Tokens tokens) {
  constexpr auto kNoNames =
      std::to_array<std::string_view>({"const", "volatile", "int", "long", "short", "char", "float", "double", "bool",
                                       "unsigned", "__restrict__", "__restrict"});
  const Tokens whole(tokens.begin(), std::ranges::find(tokens, "="));
  const Tokens head(whole.begin(), std::ranges::find(whole, "["));
  const std::size_t others = head.size() - static_cast<std::size_t>(std::ranges::count(head, "const"));
  const bool is_named =
      others > 1 && is_identifier(head.back()) && !has_token(kNoNames, head.back()) && head[head.size() - 2] != ":";
  return {is_named ? std::string(head.back()) : "",
          {head.begin(), head.end() - (is_named ? 1 : 0)},
          whole.size() < tokens.size()};
}

/// `tokens` start with a bracket. Removes them through the one that closes it, and returns what lay between.
std::vector<Declared> take_list(Tokens& tokens) {
  std::vector<Declared> list;
  int round = 0;
  int angle = 0;
  const int own_round = tokens.front() == "(" ? 1 : 0;
  std::size_t start = 1;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view token = tokens[at];
    round += static_cast<int>(token == "(") - static_cast<int>(token == ")");
    if (round == own_round) angle += static_cast<int>(token == "<") - static_cast<int>(token == ">");
    const bool closes = round + (own_round == 1 ? 0 : angle) == 0;
    if (!closes && (token != "," || round + angle != 1)) continue;
    if (at > start) list.push_back(declared_by(tokens.subspan(start, at - start)));
    start = at + 1;
    if (closes) break;
  }
  tokens = tokens.subspan(std::min(start, tokens.size()));
  return list;
}

/// `tokens` are all that precede a kernel's body. Its name is the last word before a bracket that is no attribute.
std::optional<Signature> signature_of(Tokens tokens) {
  constexpr auto kAttributes = std::to_array<std::string_view>({"noexcept", "requires", "alignas"});
  Signature signature;
  while (tokens.size() > 1) {
    const std::string_view word = tokens.front();
    tokens = tokens.subspan(1);
    if (word == "template" && tokens.front() == "<") {
      signature.template_parameters = take_list(tokens);
    } else if (tokens.front() == "(") {
      std::vector<Declared> list = take_list(tokens);
      if (!is_identifier(word) || word.ends_with("__") || has_token(kAttributes, word)) continue;
      signature.name = word;
      signature.parameters = std::move(list);
    }
  }
  std::erase_if(signature.parameters,
                [](const Declared& one) { return one.words == std::vector<std::string>{"void"}; });
  return signature.name.empty() ? std::nullopt : std::optional(signature);
}

/// "a::b::" for `namespace a::b`; empty for anything else that opens a brace.
std::string scope_opened_by(Tokens tokens) {
  std::string scope;
  const auto keyword = std::ranges::find(tokens, "namespace");
  if (keyword == tokens.end()) return scope;
  for (const std::string_view token : Tokens(keyword + 1, tokens.end())) scope += token;
  return scope.empty() ? scope : scope + "::";
}

std::string types_of(const Signature& kernel) {
  std::string types;
  for (const Declared& parameter : kernel.parameters) {
    if (!types.empty()) types += ", ";
    for (const std::string& word : parameter.words) {
      if (word == "__grid_constant__") continue;
      const bool follows_word = !types.empty() && is_identifier(std::string{'_', types.back()});
      types += follows_word && is_identifier(word) ? ' ' + word : word;
    }
  }
  return '(' + types + ')';
}

void mark_overloads(std::vector<Signature>& functions, std::vector<Signature> others) {
  std::ranges::sort(others, {}, &Signature::name);
  for (Signature& function : functions) {
    if (function.template_parameters.empty() && std::ranges::binary_search(others, function.name, {}, &Signature::name))
      function.overload = types_of(function);
  }
}

}  // namespace

bool Declared::has(std::string_view word) const { return std::ranges::find(words, word) != words.end(); }

Functions find_functions(std::string_view text) {
  const std::string code = compile::code_only(text);
  const std::vector<std::string_view> tokens = cpp_tokens(code);
  std::vector<Signature> kernels;
  std::vector<Signature> others;
  std::vector<Signature> on_host;
  std::vector<std::string> scopes;  // one for each open brace
  int brackets = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view token = tokens[at];
    brackets = std::max(brackets + static_cast<int>(token == "(") - static_cast<int>(token == ")"), 0);
    if (brackets > 0 || (token != "{" && token != "}" && token != ";")) continue;
    const Tokens head = Tokens(tokens).subspan(start, at - start);
    start = at + 1;
    if (token == "}" && !scopes.empty()) scopes.pop_back();
    if (token != "{") continue;
    const bool is_kernel = has_token(head, "__global__");
    const bool is_outside_classes = std::ranges::count(scopes, "") == 0;
    if (std::optional<Signature> function = is_kernel || is_outside_classes ? signature_of(head) : std::nullopt) {
      function->name.insert(0, std::accumulate(scopes.begin(), scopes.end(), std::string()));
      if (!is_kernel && !has_token(head, "__device__")) on_host.push_back(*function);
      (is_kernel ? kernels : others).push_back(std::move(*function));
    }
    scopes.push_back(scope_opened_by(head));
  }
  mark_overloads(kernels, others);
  mark_overloads(on_host, kernels);
  return {kernels, on_host};
}

}  // namespace ridgeline::spec
