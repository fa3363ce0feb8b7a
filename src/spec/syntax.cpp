// Recursive descent over a small part of Python's grammar.
#include "spec/syntax.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {
namespace {

using Kind = Term::Kind;
using Tree = std::shared_ptr<const Term>;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_number(std::string_view text) {
  return is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1]));
}

bool is_quoted(std::string_view text) { return text[0] == '\'' || text[0] == '"'; }

std::size_t token_length(std::string_view text) {
  if (is_quoted(text)) {
    const std::size_t closing = text.find(text[0], 1);
    if (closing == std::string_view::npos) throw InputError("a quote is not closed");
    return closing + 1;
  }
  if (is_number(text)) {
    double ignored = 0;
    const auto digits = static_cast<std::size_t>(std::from_chars(text.begin(), text.end(), ignored).ptr - text.begin());
    return digits + leading_word(text.substr(digits)).size();
  }
  if (const std::string_view word = leading_word(text); !word.empty()) return word.size();
  const std::string_view pair = text.substr(0, 2);
  if (pair == "&&" || pair == "||") throw InputError("write `and` and `or`, as in Python");
  if (static_cast<signed char>(text[0]) < 0) throw InputError("it has a character that is not ASCII");
  return find_operator(pair) != nullptr ? pair.size() : 1;
}

std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (text = base::trim(text); !text.empty(); text = base::trim(text.substr(tokens.back().size()))) {
    tokens.push_back(text.substr(0, token_length(text)));
  }
  return tokens;
}

template <class Number, class... Base>
Value read_number(std::string_view text, Base... base) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc{} || end != text.end())
    throw InputError(base::in_quotes(text) + " is not a number of 64 bits");
  return Value(number);
}

Value number_of(std::string_view token) {
  constexpr int kHexadecimal = 16;
  std::string text(token);
  std::erase(text, '_');
  if (text.starts_with("0x")) return read_number<std::int64_t>(std::string_view(text).substr(2), kHexadecimal);
  return std::ranges::all_of(text, is_digit) ? read_number<std::int64_t>(text) : read_number<double>(text);
}

Tree make(Term term) { return std::make_shared<const Term>(std::move(term)); }
Tree constant(Value value) { return make({.value = std::move(value)}); }
Tree word(std::string_view text) { return constant(Value::of_code(plan::code_of(std::string(text)))); }
Tree binary(std::string_view symbol, Tree left, Tree right) {
  return make({.kind = Kind::binary, .operands = {std::move(left), std::move(right)}, .binary = find_operator(symbol)});
}

class Parser {
 public:
  Parser(std::string_view text, const Scope& scope) : tokens_(tokens_of(text)), scope_(scope) {}

  Syntax whole() {
    Tree root = expression();
    if (at_ < tokens_.size()) unexpected("an operator");
    return {std::move(root), reach_};
  }

 private:
  [[nodiscard]] std::string_view peek() const { return at_ < tokens_.size() ? tokens_[at_] : ""; }

  bool accept(std::string_view token) {
    const bool found = peek() == token;
    at_ += found ? 1 : 0;
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected(base::in_quotes(token));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    throw InputError(
        fmt::format("expected {}, found {}", wanted, peek().empty() ? "the end" : base::in_quotes(peek())));
  }

  Tree nested(Tree (Parser::*rule)()) {
    if (++depth_ > kMaxNesting) throw InputError(fmt::format("it nests deeper than the limit of {}", kMaxNesting));
    Tree tree = (this->*rule)();
    --depth_;
    return tree;
  }

  Tree expression() {
    Tree value = disjunction();
    if (!accept("if")) return value;
    Tree condition = disjunction();
    expect("else");
    return make({Kind::choice, {condition, value, nested(&Parser::expression)}});
  }

  Tree disjunction() {
    Tree tree = conjunction();
    while (accept("or")) tree = make({Kind::either, {tree, conjunction()}});
    return tree;
  }

  Tree conjunction() {
    Tree tree = negation();
    while (accept("and")) tree = make({Kind::both, {tree, negation()}});
    return tree;
  }

  Tree negation() {
    if (!accept("not")) return comparison();
    return make({Kind::choice, {nested(&Parser::negation), constant(Value(false)), constant(Value(true))}});
  }

  [[nodiscard]] bool is_at(Precedence precedence) const {
    const Operator* const next = find_operator(peek());
    return next != nullptr && next->precedence == precedence;
  }

  // a < b < c is a < b and b < c.
  Tree comparison() {
    Tree left = operation(Precedence::bit_or);
    Tree chain;
    while (is_at(Precedence::comparison)) {
      const std::string_view symbol = tokens_[at_++];
      if (symbol == "not") expect("in");
      Tree right = operation(Precedence::bit_or);
      Tree link = binary(symbol, std::exchange(left, right), right);
      chain = chain ? make({Kind::both, {chain, link}}) : link;
    }
    return chain ? chain : left;
  }

  Tree operation(Precedence precedence) {
    if (precedence == Precedence::tightest) return signed_power();
    const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) + 1);
    Tree tree = operation(tighter);
    while (is_at(precedence)) {
      const std::string_view symbol = tokens_[at_++];
      tree = binary(symbol, tree, operation(tighter));
    }
    return tree;
  }

  Tree signed_power() {
    for (const char* sign : {"-", "+"}) {
      if (accept(sign)) return binary(sign, constant({}), nested(&Parser::signed_power));
    }
    Tree tree = atom();
    for (; accept("["); expect("]")) tree = binary("[", tree, nested(&Parser::expression));
    return accept("**") ? binary("**", tree, nested(&Parser::signed_power)) : tree;
  }

  Tree atom() {
    if (accept("(")) {
      std::vector<Tree> items = items_until(")");
      const bool is_tuple = items.size() != 1 || tokens_[at_ - 2] == ",";
      return is_tuple ? make({Kind::list, std::move(items)}) : items.front();
    }
    if (accept("[")) return nested(&Parser::list);
    const std::string_view token = peek();
    if (token.empty() || !(is_number(token) || is_identifier(token) || is_quoted(token)))
      unexpected("a number or a name");
    ++at_;
    if (is_number(token)) return constant(number_of(token));
    if (is_quoted(token)) return word(token.substr(1, token.size() - 2));
    return accept("(") ? call(token) : name(token);
  }

  std::vector<Tree> items_until(std::string_view closing) {
    std::vector<Tree> items;
    while (!accept(closing)) {
      items.push_back(nested(&Parser::expression));
      if (!accept(",") && peek() != closing) unexpected("',' or " + base::in_quotes(closing));
    }
    return items;
  }

  // A comprehension names its item after using it, so the name is looked for ahead. Empty for a plain list.
  [[nodiscard]] std::string_view item_name_ahead() const {
    int depth = 0;
    for (std::size_t index = at_; index + 1 < tokens_.size() && depth >= 0; ++index) {
      const std::string_view token = tokens_[index];
      if (token == "for" && depth == 0) return tokens_[index + 1];
      depth += (token == "(" || token == "[" ? 1 : 0) - (token == ")" || token == "]" ? 1 : 0);
    }
    return {};
  }

  Tree list() {
    const std::string_view item = item_name_ahead();
    if (!is_identifier(item)) return make({Kind::list, items_until("]")});
    const auto with_item = [&](Tree (Parser::*rule)()) {
      items_.push_back(item);
      Tree tree = (this->*rule)();
      items_.pop_back();
      return tree;
    };
    Tree value = with_item(&Parser::expression);
    for (const std::string_view token : {std::string_view("for"), item, std::string_view("in")}) expect(token);
    Tree source = disjunction();
    Tree condition = accept("if") ? with_item(&Parser::disjunction) : constant(Value(true));
    expect("]");
    return make({Kind::comprehension, {source, condition, value}});
  }

  Tree call(std::string_view name) {
    const auto function = std::ranges::find(functions(), name, &Function::name);
    if (function == functions().end()) {
      std::vector<std::string_view> names;
      for (const Function& known : functions()) names.push_back(known.name);
      throw InputError(base::unknown_name("function", name, names));
    }
    std::vector<Tree> arguments = items_until(")");
    if (arguments.size() < function->least_arguments || arguments.size() > function->most_arguments) {
      throw InputError(fmt::format("{} does not take {}", name, base::counted(std::ssize(arguments), "argument")));
    }
    return make({.kind = Kind::call, .operands = std::move(arguments), .function = &*function});
  }

  Tree name(std::string_view name) {
    if (const auto item = std::find(items_.rbegin(), items_.rend(), name); item != items_.rend()) {
      return make({.kind = Kind::item, .slot = static_cast<std::size_t>(items_.rend() - item - 1)});
    }
    if (const auto variable = std::ranges::find(scope_.variables, name); variable != scope_.variables.end()) {
      const auto slot = static_cast<std::size_t>(variable - scope_.variables.begin());
      reach_ = std::max(reach_, slot + 1);
      return make({.kind = Kind::variable, .slot = slot});
    }
    if (const auto found = scope_.constants.find(name); found != scope_.constants.end()) return constant(found->second);
    if (name == "True" || name == "true") return constant(Value(true));
    if (name == "False" || name == "false") return constant(Value(false));

    std::vector<std::string_view> names(scope_.variables.begin(), scope_.variables.end());
    for (const auto& known : scope_.constants) names.emplace_back(known.first);
    throw InputError(base::unknown_name("name", name, names));
  }

  std::vector<std::string_view> tokens_;
  const Scope& scope_;
  std::vector<std::string_view> items_;
  std::size_t at_ = 0;
  std::size_t reach_ = 0;
  int depth_ = 0;
};

}  // namespace

Syntax parse(std::string_view text, const Scope& scope) {
  if (text.size() > kMaxExpressionBytes) {
    throw InputError(fmt::format("it is longer than the limit of {} characters", base::grouped(kMaxExpressionBytes)));
  }
  return Parser(text, scope).whole();
}

std::string_view leading_word(std::string_view text) {
  const auto in_word = [](unsigned char letter) {
    return isascii(letter) != 0 && (std::isalnum(letter) != 0 || letter == '_');
  };
  return {text.begin(), std::ranges::find_if_not(text, in_word)};
}

bool is_identifier(std::string_view text) { return !text.empty() && !is_digit(text[0]) && leading_word(text) == text; }

std::pair<std::string_view, std::string_view> split_call(std::string_view text) {
  text = base::trim(text);
  const std::size_t open = text.find('(');
  if (open == std::string_view::npos || !text.ends_with(')')) return {text, {}};
  return {base::trim(text.substr(0, open)), text.substr(open + 1, text.size() - open - 2)};
}

}  // namespace ridgeline::spec
