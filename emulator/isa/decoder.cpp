#include "emulator/isa/decoder.hpp"

#include <algorithm>

namespace ridgeline::emulator {
namespace {

constexpr std::array kFamilies{decode_control, decode_conversion, decode_memory, decode_collective,
                               decode_barrier, decode_copy,       decode_matrix, decode_floating,
                               decode_integer, decode_bits,       decode_wmma,   decode_map_edit};

std::optional<Type> type_named(std::string_view word) {
  static const std::map<std::string_view, Type> types = {
      {"pred", {Type::predicate, 32}},   {"b1", {Type::untyped, 1}},        {"b8", {Type::untyped, 8}},
      {"b16", {Type::untyped, 16}},      {"b32", {Type::untyped, 32}},      {"b64", {Type::untyped, 64}},
      {"u8", {Type::unsigned_int, 8}},   {"u16", {Type::unsigned_int, 16}}, {"u32", {Type::unsigned_int, 32}},
      {"u64", {Type::unsigned_int, 64}}, {"s8", {Type::signed_int, 8}},     {"s16", {Type::signed_int, 16}},
      {"s32", {Type::signed_int, 32}},   {"s64", {Type::signed_int, 64}},   {"f16", {Type::ieee, 16}},
      {"f16x2", {Type::ieee, 16, 2}},    {"f32", {Type::ieee, 32}},         {"f64", {Type::ieee, 64}},
      {"bf16", {Type::bfloat, 16}},      {"bf16x2", {Type::bfloat, 16, 2}}, {"tf32", {Type::tf32, 32}},
      {"e4m3", {Type::e4m3, 8}},         {"e4m3x2", {Type::e4m3, 8, 2}},    {"e5m2", {Type::e5m2, 8}},
      {"e5m2x2", {Type::e5m2, 8, 2}}};
  const auto found = types.find(word);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

u64 literal_bits(const Term& term, bool wide) {
  if (term.kind == Term::Kind::single && wide) return std::bit_cast<u64>(double{load<float>(&term.value)});
  if (term.kind == Term::Kind::real && !wide) return std::bit_cast<u32>(static_cast<float>(load<double>(&term.value)));
  return term.value;
}

u32 reserve(u32& used, const Variable& variable) {
  const u32 offset = round_up(used, variable.alignment);
  used = offset + variable.bytes();
  return offset;
}

}  // namespace

void decode_kernel(const Syntax& syntax, const Globals& globals, const Function& kernel, Program& program) {
  Decoder(syntax, globals, program).kernel(kernel);
}

bool dispatch(Decoder& d, std::initializer_list<std::pair<std::string_view, void (*)(Decoder&)>> table) {
  for (const auto& [name, decode] : table) {
    if (name != d.name()) continue;
    decode(d);
    return true;
  }
  return false;
}

void Decoder::kernel(const Function& function) {
  u32 bytes = 0;
  for (const Variable& parameter : function.parameters) {
    program_.parameters.push_back({reserve(bytes, parameter), static_cast<u32>(parameter.bytes())});
  }
  program_.parameter_memory = allocate(std::max(bytes, 1U), true);
  Frame frame{&function};
  for (std::size_t index = 0; index < function.parameters.size(); ++index) {
    const u64 address = std::bit_cast<u64>(program_.parameter_memory) + program_.parameters[index].offset;
    frame.symbols[{0, function.parameters[index].name}] = {Space::param, address};
  }
  body(frame);
  Statement end{.opcode = "exit", .text = "the end of the kernel"};
  statement(end);
  program_.rank_instructions();
}

void Decoder::body(Frame& frame) {
  frames_.push_back(&frame);
  std::vector<u32> starts;
  for (const Statement& each : frame.function->body) {
    starts.push_back(program_.code.size());
    statement(each);
  }
  starts.push_back(program_.code.size());
  for (const u32 pc : frame.jumps) {
    for (u32& target : program_.code[pc].targets) target = starts[target];
  }
  frames_.pop_back();
}

void Decoder::statement(const Statement& statement) {
  statement_ = &statement;
  modifiers_.clear();
  for (std::string_view rest = statement.opcode; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(". \t"));
    if (!word.empty()) modifiers_.push_back(word);
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  name_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());

  const std::size_t first = program_.code.size();
  try {
    begin_instruction();
    if (std::ranges::none_of(kFamilies, [&](auto decode) { return decode(*this); })) unsupported("this opcode");
    if (!modifiers_.empty()) unsupported(("the modifier ." + std::string(modifiers_.front())).c_str());
  } catch (const Fault& error) {
    program_.code.resize(first);
    begin_instruction();
    emit([error](Warp&, Mask) { throw Fault(error); });
  }
}

void Decoder::begin_instruction() {
  instruction_ = {};
  instruction_.line = statement_->line;
  instruction_.text = statement_->text;
  const auto named = [&](Location at) {
    const auto file = syntax_.source_files.find(at.file);
    return file == syntax_.source_files.end() ? SourceLine{} : SourceLine{file->second, at.line};
  };
  instruction_.source = named(statement_->source);
  instruction_.inlined = named(statement_->inlined);
  instruction_.guarded = !statement_->guard.name.empty();
  if (instruction_.guarded) instruction_.guard = operand(statement_->guard, false);
}

void Decoder::emit_action(Action* owned) {
  instruction_.action.reset(owned);
  if (!instruction_.targets.empty()) frames_.back()->jumps.push_back(program_.code.size());
  program_.code.push_back(std::move(instruction_));
  begin_instruction();
}

void Decoder::emit_nothing() {
  emit([](Warp&, Mask) {});
}

void Decoder::emit_jump() {
  instruction_.falls_through = instruction_.guarded;
  emit([](Warp& warp, Mask lanes) { warp.jump(lanes, 0); });
}

bool Decoder::has(std::string_view modifier) const { return std::ranges::count(modifiers_, modifier) != 0; }

bool Decoder::take(std::string_view modifier) { return take_one_of({modifier}) == 0; }

int Decoder::take_one_of(Words modifiers) {
  for (auto word = modifiers_.begin(); word != modifiers_.end(); ++word) {
    const auto* const found = std::ranges::find(modifiers, *word);
    if (found == modifiers.end()) continue;
    modifiers_.erase(word);
    return static_cast<int>(found - modifiers.begin());
  }
  return -1;
}

void Decoder::ignore(Words modifiers) {
  for (const std::string_view modifier : modifiers) take(modifier);
}

std::string_view Decoder::take_prefixed(std::string_view prefix) {
  for (const std::string_view word : modifiers_) {
    if (word.starts_with(prefix) && take(word)) return word;
  }
  return {};
}

std::optional<Type> Decoder::last_type() const {
  std::optional<Type> last;
  for (const std::string_view word : modifiers_) {
    if (const auto type = type_named(word)) last = type;
  }
  return last;
}

Type Decoder::take_type() {
  for (const std::string_view word : modifiers_) {
    if (const auto type = type_named(word); type && take(word)) return *type;
  }
  unsupported("this type");
}

Space Decoder::take_space() {
  constexpr std::array kSpaces{Space::generic, Space::global, Space::constant, Space::shared, Space::shared,
                               Space::cluster, Space::local,  Space::param,    Space::param,  Space::param};
  return kSpaces.at(1 + take_one_of({"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param",
                                     "param::entry", "param::func"}));
}

void Decoder::unsupported(const char* what) { fault("the emulator does not support %s", what); }

const Term& Decoder::term(std::size_t index) const {
  if (index >= count()) unsupported("so few operands");
  return statement_->operands[index];
}

u32 Decoder::new_slot(bool wide) { return std::exchange(program_.slots, program_.slots + (wide ? 2 : 1)); }

Decoder::Symbol Decoder::place(const Variable& variable) {
  if (variable.space == Space::reg) {
    if (variable.count != 1 || variable.element_bytes > 8) unsupported("vector and 128-bit registers");
    return {Space::reg, new_slot(variable.element_bytes == 8), variable.element_bytes == 8, false,
            variable.element_bytes == 0};
  }
  if (variable.space == Space::local || variable.space == Space::param) {
    return {Space::local, reserve(program_.local_bytes, variable)};
  }
  if (variable.space != Space::shared) return {variable.space, std::bit_cast<u64>(globals_.at(variable.name))};
  if (variable.count != 0) return {Space::shared, reserve(program_.static_shared_bytes, variable)};
  program_.dynamic_shared_alignment = std::max(program_.dynamic_shared_alignment, variable.alignment);
  return {.space = Space::shared, .after_static_shared = true};
}

std::optional<Decoder::Symbol> Decoder::find(std::string_view name) {
  const auto once = [&](auto& known, const auto& key, const Variable& variable) {
    if (!known.contains(key)) known[key] = place(variable);
    return known[key];
  };
  Frame& frame = *frames_.back();
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (u32 index = statement_->scope;; index = frame.function->scopes[index].parent) {
    const std::pair key{index, name};
    if (const auto known = frame.symbols.find(key); known != frame.symbols.end()) return known->second;
    const auto& variables = frame.function->scopes[index].variables;
    auto found = variables.find(name);
    if (found == variables.end()) found = variables.find(stem);
    if (found != variables.end() && (found->first == name || found->second.is_range)) {
      const bool is_shared = found->second.space == Space::shared;
      return is_shared ? once(module_symbols_, name, found->second) : once(frame.symbols, key, found->second);
    }
    if (index == 0) break;
  }
  const auto found = syntax_.variables.find(name);
  if (found == syntax_.variables.end()) return std::nullopt;
  return once(module_symbols_, name, found->second);
}

Operand Decoder::preset(const Preset& wanted) {
  const auto known = std::ranges::find_if(program_.presets, [&](const Preset& each) {
    return each.name == wanted.name && each.offset == wanted.offset && each.wide == wanted.wide &&
           each.after_static_shared == wanted.after_static_shared;
  });
  if (known != program_.presets.end()) return {known->slot, wanted.wide};
  return {program_.presets.emplace_back(wanted).slot = new_slot(wanted.wide), wanted.wide};
}

Operand Decoder::constant(u64 value, bool wide) {
  std::vector<u64>& pool = program_.constants;
  const auto [entry, fresh] = constants_.try_emplace({value, wide}, pool.size() / (kLanes / 2));
  if (fresh) pool.insert(pool.end(), wide ? kLanes : kLanes / 2, wide ? value : value << 32 | (value & low_bits(32)));
  return {.slot = entry->second, .wide = wide, .constant = true};
}

bool Decoder::is_predicate(const Term& term) {
  return term.kind == Term::Kind::name && find(term.name).value_or(Symbol{}).is_predicate;
}

Operand Decoder::carry_flag() {
  if (carry_slot_ == 0) carry_slot_ = new_slot(false);
  return {carry_slot_};
}

Operand Decoder::operand(const Term& term, bool wide) {
  if (term.kind == Term::Kind::list || term.kind == Term::Kind::address) unsupported("a list in this place");
  if (term.kind != Term::Kind::name) return constant(literal_bits(term, wide), wide);
  if (term.name == "_") return {.wide = wide};
  if (term.name == "WARP_SZ") return constant(kLanes, wide);
  const std::optional<Symbol> symbol = find(term.name);
  if (!symbol && !term.name.starts_with('%')) unsupported("the address of a function");
  if (!symbol) return preset({.name = std::string(term.name), .wide = wide});
  if (symbol->space == Space::reg) return {static_cast<u32>(symbol->value), symbol->wide, false, term.negated};
  if (symbol->space != Space::shared) return constant(symbol->value + term.value, wide);
  return preset({"", 0, static_cast<u32>(symbol->value + term.value), wide, symbol->after_static_shared});
}

std::vector<Operand> Decoder::ins(const Term& term, bool wide) {
  std::vector<Operand> operands;
  for (const Term& item : term.kind == Term::Kind::list ? term.items : std::vector{term}) {
    if (!operands.emplace_back(operand(item, wide)).constant) instruction_.reads.push_back(operands.back().slot);
  }
  return operands;
}

std::vector<Operand> Decoder::outs(const Term& term) {
  std::vector<Operand> operands;
  for (const Term& item : term.kind == Term::Kind::list ? term.items : std::vector{term}) {
    instruction_.writes.push_back(operands.emplace_back(operand(item, false)).slot);
  }
  return operands;
}

Operand Decoder::in(const Term& term, bool wide) {
  const Operand result = operand(term, wide);
  if (result.wide != wide) unsupported("a source of this width");
  if (!result.constant) instruction_.reads.push_back(result.slot);
  return result;
}

Operand Decoder::out(const Term& term, bool wide) {
  const Operand result = operand(term, wide);
  if (result.wide != wide) unsupported("a destination of this width");
  instruction_.writes.push_back(result.slot);
  return result;
}

Address Decoder::address(const Term& term, Space space) {
  if (term.kind != Term::Kind::address) unsupported("this address");
  Term base = term.items.at(0);
  const u64 offset = base.kind == Term::Kind::name ? std::exchange(base.value, 0) : 0;
  if (const auto symbol = base.kind == Term::Kind::name ? find(base.name) : std::nullopt) {
    if (symbol->space != Space::reg) space = symbol->space;
  }
  return {ins(base, true).front(), offset, space};
}

void Decoder::meet(Meeting meeting, Operand members) {
  instruction_.meeting = meeting;
  instruction_.members = members;
}

void Decoder::add_target(const Term& label) {
  const std::vector<Scope>& scopes = frames_.back()->function->scopes;
  u32 index = statement_->scope;
  while (index != 0 && !scopes[index].labels.contains(label.name)) index = scopes[index].parent;
  if (const auto table = scopes[index].branch_targets.find(label.name); table != scopes[index].branch_targets.end()) {
    for (const Term& each : table->second) add_target(each);
  } else {
    instruction_.targets.push_back(scopes[index].labels.at(label.name));
  }
}

bool Decoder::target_return() {
  if (frames_.size() <= 1) return false;
  instruction_.targets.push_back(frames_.back()->function->body.size());
  return true;
}

bool Decoder::call(std::string_view function, const std::vector<Term>& results, const std::vector<Term>& arguments) {
  const auto found = syntax_.functions.find(function);
  if (found == syntax_.functions.end()) return false;
  const Function& callee = found->second;
  if (std::ranges::count(frames_, &callee, &Frame::function) != 0) unsupported("recursion");
  if (instruction_.guarded) unsupported("a call under a predicate");
  Frame frame{&callee};
  const auto bind = [&](const std::vector<Variable>& formal, const std::vector<Term>& actual) {
    for (std::size_t index = 0; index < actual.size(); ++index) {
      const std::optional<Symbol> symbol = find(actual[index].name);
      if (!symbol || symbol->space != Space::local) unsupported("arguments that are not .param variables");
      frame.symbols[{0, formal.at(index).name}] = *symbol;
    }
  };
  bind(callee.results, results);
  bind(callee.parameters, arguments);
  body(frame);
  modifiers_.clear();
  return true;
}

}  // namespace ridgeline::emulator
