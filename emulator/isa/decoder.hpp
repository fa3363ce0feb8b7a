// Turns statements into instructions. Each family of opcodes reads its modifiers and operands here, and emits a
// closure. A modifier that nobody takes makes the instruction fault when it runs, so nothing is ever half understood.
#pragma once

#include <initializer_list>
#include <optional>
#include <utility>

#include "emulator/machine/grid.hpp"
#include "emulator/ptx/syntax.hpp"

namespace ridgeline::emulator {

struct Type {
  enum Kind : u8 { untyped, unsigned_int, signed_int, predicate, ieee, bfloat, e4m3, e5m2, tf32 };
  Kind kind = untyped;
  u32 bits = 0;   ///< of one element
  u32 count = 1;  ///< 2 for a packed pair

  [[nodiscard]] bool wide() const { return bits == 64; }
  [[nodiscard]] bool is_signed() const { return kind == signed_int; }
  [[nodiscard]] bool is_float() const { return kind >= ieee; }
  [[nodiscard]] u32 bytes() const { return bits * count / 8; }
};

struct Address {
  Operand base;
  u64 offset = 0;
  Space space = Space::generic;

  [[nodiscard]] u64 of(const Warp& warp, u32 lane) const {
    return (warp.get(base, lane) + offset) & (base.wide ? ~u64{0} : low_bits(32));
  }
};

/// The host addresses of a module's variables in global and constant memory.
using Globals = std::map<std::string_view, std::byte*>;

/// Fills in all of `program` but its names.
void decode_kernel(const Syntax& syntax, const Globals& globals, const Function& kernel, Program& program);

class Decoder {
 public:
  using Words = std::initializer_list<std::string_view>;

  Decoder(const Syntax& syntax, const Globals& globals, Program& program)
      : syntax_(syntax), globals_(globals), program_(program) {}

  [[nodiscard]] u64 parameters_address() const { return std::bit_cast<u64>(program_.parameter_memory); }
  void kernel(const Function& function);

  /// The opcode without its modifiers.
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// The index of the one that is there, or -1.
  int take_one_of(Words modifiers);
  void ignore(Words modifiers);
  /// Takes the first modifier that starts with `prefix`; empty if there is none.
  std::string_view take_prefixed(std::string_view prefix);
  /// The last type that has not been taken, if there is one.
  [[nodiscard]] std::optional<Type> last_type() const;
  /// The first.
  Type take_type();
  /// The first state space that has not been taken, or generic.
  Space take_space();
  [[noreturn]] static void unsupported(const char* what = "this form");

  [[nodiscard]] std::size_t count() const { return statement_->operands.size(); }
  [[nodiscard]] const Term& term(std::size_t index) const;

  /// A register must have this width.
  Operand in(const Term& term, bool wide = false);
  Operand out(const Term& term, bool wide = false);
  Operand in(std::size_t index, bool wide = false) { return in(term(index), wide); }
  Operand out(std::size_t index, bool wide = false) { return out(term(index), wide); }
  /// A list or one term, with registers of any width. Constants have the given one.
  std::vector<Operand> ins(const Term& term, bool wide = false);
  std::vector<Operand> outs(const Term& term);
  bool is_predicate(const Term& term);
  Operand constant(u64 value, bool wide = false);
  Operand carry_flag();
  Address address(const Term& term, Space space);

  /// The one being made.
  [[nodiscard]] Instruction& instruction() { return instruction_; }
  void meet(Meeting meeting, Operand members = {});
  void add_target(const Term& label);
  /// Inlines a call, unless the function has no body.
  bool call(std::string_view function, const std::vector<Term>& results, const std::vector<Term>& arguments);
  /// Makes the instruction's target the end of the function; false in a kernel's own body.
  bool target_return();

  /// Ends the instruction, with `run(Warp&, Mask)` as what it does. A statement may emit several.
  template <class Run>
  void emit(Run run) {
    struct Closure final : Action {
      explicit Closure(Run run) : run_(std::move(run)) {}
      void run(Warp& warp, Mask lanes) const override { run_(warp, lanes); }
      Run run_;
    };
    emit_action(new Closure(std::move(run)));
  }
  void emit_nothing();
  void emit_jump();

 private:
  struct Symbol {
    Space space = Space::reg;
    u64 value = 0;  // a slot, an offset or an address
    bool wide = false;
    bool after_static_shared = false;
    bool is_predicate = false;
  };
  struct Frame {
    const Function* function = nullptr;
    std::map<std::pair<u32, std::string_view>, Symbol> symbols{};
    std::vector<u32> jumps{};  // instructions whose targets are still statements
  };

  void emit_action(Action* owned);
  void begin_instruction();
  void body(Frame& frame);
  void statement(const Statement& statement);
  std::optional<Symbol> find(std::string_view name);
  Symbol place(const Variable& variable);
  u32 new_slot(bool wide);
  Operand preset(const Preset& wanted);
  Operand operand(const Term& term, bool wide);

  const Syntax& syntax_;
  const Globals& globals_;
  Program& program_;
  std::vector<Frame*> frames_;
  std::map<std::string_view, Symbol> module_symbols_;
  std::map<std::pair<u64, bool>, u32> constants_;
  u32 carry_slot_ = 0;
  const Statement* statement_ = nullptr;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  Instruction instruction_;
};

// Each returns false if the statement is not of its family.
bool decode_control(Decoder& d);
bool decode_conversion(Decoder& d);
bool decode_floating(Decoder& d);
bool decode_integer(Decoder& d);
bool decode_bits(Decoder& d);
bool decode_memory(Decoder& d);
bool decode_collective(Decoder& d);
bool decode_barrier(Decoder& d);
bool decode_copy(Decoder& d);
bool decode_map_edit(Decoder& d);
bool decode_matrix(Decoder& d);
bool decode_wmma(Decoder& d);

/// Calls the function that is listed for the opcode, if any.
bool dispatch(Decoder& d, std::initializer_list<std::pair<std::string_view, void (*)(Decoder&)>> table);

}  // namespace ridgeline::emulator
