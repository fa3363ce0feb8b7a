// A PTX module as it is written. Every view points into the module's text.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

struct Term {
  enum class Kind : u8 { name, integer, single, real, list, address };

  Kind kind = Kind::name;
  std::string_view name{};
  u64 value = 0;  ///< a number's bits, or what is added to a name
  bool negated = false;
  std::vector<Term> items{};  ///< of {a, b}, (a, b), a|b or [a, b]
};

enum class Space : u8 { generic, reg, global, constant, shared, cluster, local, param };

struct Variable {
  std::string_view name;
  Space space = Space::reg;
  u32 element_bytes = 0;  ///< 0 for a predicate
  u32 alignment = 1;
  u64 count = 1;  ///< 0 for an array without a size
  std::vector<Term> initial{};
  bool is_range = false;  ///< of registers, as in %r<9>

  [[nodiscard]] u64 bytes() const { return element_bytes * count; }
};

/// A line of the source, from a `.loc` directive.
struct Location {
  u32 file = 0;
  u32 line = 0;
};

struct Statement {
  std::string_view opcode;  ///< with its modifiers
  std::vector<Term> operands{};
  Term guard{};  ///< nameless if there is none
  std::string_view text{};
  u32 scope = 0;
  u32 line = 0;
  Location source{};
  Location inlined{};  ///< the innermost, if `source` is a call
};

/// What a pair of braces declares. Scope 0 is the function's own.
struct Scope {
  u32 parent = 0;
  std::map<std::string_view, Variable> variables{};  ///< `%r<9>` is under "%r"
  std::map<std::string_view, u32> labels{};          ///< the statement that follows
  std::map<std::string_view, std::vector<Term>> branch_targets{};
};

struct Function {
  bool is_entry = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::map<std::string_view, std::vector<u32>> directives;  ///< such as .maxntid
  std::vector<Scope> scopes;
  std::vector<Statement> body;
};

struct Syntax {
  std::map<std::string_view, Function> functions;  ///< those with a body
  std::map<std::string_view, Variable> variables;
  std::map<u32, std::string_view> source_files;
};

/// Reads PTX that ptxas has accepted.
Syntax parse_ptx(std::string_view source);

}  // namespace ridgeline::emulator
