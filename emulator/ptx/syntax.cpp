#include "emulator/ptx/syntax.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>
#include <utility>

namespace ridgeline::emulator {
namespace {

class Tokens {
 public:
  explicit Tokens(std::string_view source) : source_(source) { take(); }

  [[nodiscard]] std::string_view peek() const { return next_; }
  [[nodiscard]] u32 line() const { return line_; }
  [[nodiscard]] bool at_number() const { return !next_.empty() && std::isdigit(next_[0]) != 0; }

  std::string_view take() {
    skip_blanks();
    const std::size_t start = at_;
    if (ahead("\"")) {
      at_ = source_.find('"', at_ + 1) + 1;
    } else {
      while (at_ < source_.size() && (in_word(source_[at_]) || ahead("::"))) at_ += ahead("::") ? 2 : 1;
      if (at_ == start && at_ < source_.size()) ++at_;
    }
    return std::exchange(next_, source_.substr(start, at_ - start));
  }

  bool accept(std::string_view token) {
    if (next_.empty()) fault("the PTX ends early");
    if (next_ != token) return false;
    take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fault("cannot read line %u of the PTX at '%s'", line_, std::string(next_).c_str());
  }

  u32 take_number() { return std::strtoul(take().data(), nullptr, 0); }

  void skip_past(std::string_view token) {
    while (!accept(token)) take();
  }

  void skip_line(u32 line) {
    while (line_ == line && !next_.empty()) take();
  }

 private:
  static bool in_word(char c) { return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%' || c == '.'; }
  [[nodiscard]] bool ahead(std::string_view start) const { return source_.substr(at_).starts_with(start); }

  void skip_blanks() {
    while (at_ < source_.size()) {
      std::size_t end = at_ + 1;
      if (ahead("//")) {
        end = std::min(source_.find('\n', at_), source_.size());
      } else if (ahead("/*")) {
        end = source_.find("*/", at_) + 2;
      } else if (std::isspace(source_[at_]) == 0) {
        return;
      }
      for (; at_ < end; ++at_) line_ += source_[at_] == '\n' ? 1 : 0;
    }
  }

  std::string_view source_;
  std::string_view next_;
  std::size_t at_ = 0;
  u32 line_ = 1;
};

Space space_named(std::string_view word) {
  if (word.starts_with(".reg")) return Space::reg;
  if (word == ".global") return Space::global;
  if (word == ".const") return Space::constant;
  if (word == ".shared") return Space::shared;
  if (word == ".local") return Space::local;
  return word == ".param" ? Space::param : Space::generic;
}

// Of the type at the end of a word such as .f16x2 or .reg.b32; 0 if there is none.
u32 type_bytes(std::string_view word) {
  word.remove_prefix(word.rfind('.'));
  const std::size_t digit = word.find_first_of("0123456789");
  if (digit == std::string_view::npos) return 0;
  return std::strtoul(&word[digit], nullptr, 10) / 8 * (word.ends_with("x2") ? 2 : 1);
}

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(source) {}

  Syntax module() && {
    while (!in_.peek().empty()) top_level();
    return std::move(syntax_);
  }

 private:
  void top_level() {
    const u32 line = in_.line();
    if (space_named(in_.peek()) != Space::generic) return declare(syntax_.variables);
    const std::string_view word = in_.take();
    if (word == ".entry" || word == ".func") return function(word == ".entry");
    if (word == ".section") return in_.skip_past("}");
    if (word == ".visible" || word == ".extern" || word == ".weak" || word == ".common") return;
    if (word == ".file") {
      const u32 index = in_.take_number();
      const std::string_view quoted = in_.take();
      syntax_.source_files[index] = quoted.substr(1, quoted.size() - 2);
    }
    in_.skip_line(line);
  }

  Variable variable_type() {
    Variable variable{.name = {}, .space = space_named(in_.peek())};
    bool is_pointer = false;  // An alignment is then that of what it points to.
    while (in_.peek().starts_with('.')) {
      const std::string_view word = in_.take();
      is_pointer = is_pointer || word.starts_with(".ptr");
      if (word.ends_with(".align")) {
        const u32 alignment = in_.take_number();
        if (!is_pointer) variable.alignment = alignment;
      } else if (word == ".v2" || word == ".v4") {
        variable.count = word.back() - '0';
      } else {
        variable.element_bytes = std::max(variable.element_bytes, type_bytes(word));
      }
    }
    variable.alignment = std::max(variable.alignment, variable.element_bytes);
    return variable;
  }

  Variable named(Variable variable) {
    variable.name = in_.take();
    variable.is_range = in_.accept("<");
    if (variable.is_range) in_.skip_past(">");
    while (in_.accept("[")) {
      variable.count *= in_.at_number() ? in_.take_number() : 0;
      in_.expect("]");
    }
    if (in_.accept("=")) {
      Term value = term();
      variable.initial = value.kind == Term::Kind::list ? std::move(value.items) : std::vector{value};
    }
    return variable;
  }

  void declare(std::map<std::string_view, Variable>& variables) {
    const Variable type = variable_type();
    do {
      const Variable variable = named(type);
      variables[variable.name] = variable;
    } while (in_.accept(","));
    in_.expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> list;
    if (!in_.accept("(")) return list;
    while (!in_.accept(")")) {
      list.push_back(named(variable_type()));
      in_.accept(",");
    }
    return list;
  }

  void function(bool is_entry) {
    Function function;
    function.is_entry = is_entry;
    function.results = parameters();
    const std::string_view name = in_.take();
    function.parameters = parameters();
    while (in_.peek().starts_with('.')) {
      if (in_.accept(".pragma")) {
        in_.skip_past(";");
        continue;
      }
      std::vector<u32>& values = function.directives[in_.take()];
      for (; in_.at_number(); in_.accept(",")) values.push_back(in_.take_number());
    }
    if (in_.accept(";")) return;
    in_.expect("{");
    scope(function, 0);
    syntax_.functions[name] = std::move(function);
  }

  void scope(Function& function, u32 parent) {
    const u32 index = function.scopes.size();
    function.scopes.push_back({.parent = parent});
    while (!in_.accept("}")) {
      const u32 line = in_.line();
      if (in_.accept("{")) {
        scope(function, index);
      } else if (in_.accept(".loc")) {
        locate(line);
      } else if (space_named(in_.peek()) != Space::generic) {
        declare(function.scopes[index].variables);
      } else if (in_.peek().starts_with('.')) {
        in_.skip_past(";");
      } else if (!in_.accept(";")) {
        statement(function, index);
      }
    }
  }

  // `.loc FILE LINE COLUMN`, and in an inlined function `, function_name NAME, inlined_at FILE LINE COLUMN`.
  void locate(u32 line) {
    const auto take_place = [&] { return std::array{in_.take_number(), in_.take_number(), in_.take_number()}; };
    const std::array place = take_place();
    source_ = {place[0], place[1]};
    inlined_ = {};
    while (in_.line() == line && !in_.peek().empty()) {
      if (in_.take() != "inlined_at") continue;
      const std::array call = take_place();
      inlined_ = source_;
      source_ = outermost_.try_emplace(call, Location{call[0], call[1]}).first->second;
    }
    outermost_[place] = source_;
  }

  void statement(Function& function, u32 scope) {
    const char* const start = in_.peek().data();
    Statement result{.opcode = {}, .scope = scope, .line = in_.line(), .source = source_, .inlined = inlined_};
    if (in_.accept("@")) result.guard = term();
    result.opcode = in_.take();
    if (in_.accept(":")) {
      function.scopes[scope].labels[result.opcode] = function.body.size();
      if (in_.accept(".branchtargets")) function.scopes[scope].branch_targets[result.opcode] = terms(";");
      return;
    }
    std::string_view last = result.opcode;
    while (in_.peek().starts_with('.')) last = in_.take();
    result.opcode = {result.opcode.data(), last.data() + last.size()};
    for (; in_.peek() != ";"; in_.accept(",")) result.operands.push_back(term());
    result.text = {start, in_.take().data()};
    function.body.push_back(std::move(result));
  }

  std::vector<Term> terms(std::string_view end) {
    std::vector<Term> items;
    for (; !in_.accept(end); in_.accept(",")) items.push_back(term());
    return items;
  }

  Term term() {
    if (in_.accept("{")) return {.kind = Term::Kind::list, .items = terms("}")};
    if (in_.accept("(")) return {.kind = Term::Kind::list, .items = terms(")")};
    if (in_.accept("[")) return {.kind = Term::Kind::address, .items = terms("]")};
    if (in_.accept("generic")) return term().items.at(0);
    const bool negated = in_.accept("!");
    Term result = in_.at_number() || in_.peek() == "-" ? number() : Term{.name = in_.take(), .negated = negated};
    while (in_.accept("+") || in_.peek() == "-") result.value += number().value;
    if (in_.accept("|")) return {.kind = Term::Kind::list, .items = {result, term()}};
    return result;
  }

  Term number() {
    const bool negative = in_.accept("-");
    const std::string_view word = in_.take();
    const int base_letter = word.size() > 2 && word[0] == '0' ? std::tolower(word[1]) : 0;
    if (base_letter == 'f' || base_letter == 'd') {
      const u64 sign = negative ? u64{1} << (base_letter == 'f' ? 31 : 63) : 0;
      return {.kind = base_letter == 'f' ? Term::Kind::single : Term::Kind::real,
              .value = std::strtoull(&word[2], nullptr, 16) ^ sign};
    }
    if (word.find('.') != std::string_view::npos) {
      const double value = std::strtod(word.data(), nullptr);
      return {.kind = Term::Kind::real, .value = std::bit_cast<u64>(negative ? -value : value)};
    }
    const u64 value = base_letter == 'b' ? std::strtoull(&word[2], nullptr, 2) : std::strtoull(word.data(), nullptr, 0);
    return {.kind = Term::Kind::integer, .value = negative ? -value : value};
  }

  Tokens in_;
  Syntax syntax_;
  Location source_;
  Location inlined_;
  std::map<std::array<u32, 3>, Location> outermost_;  // by file, line and column, as last seen
};

}  // namespace

Syntax parse_ptx(std::string_view source) { return Parser(source).module(); }

}  // namespace ridgeline::emulator
