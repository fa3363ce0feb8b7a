// A kernel, decoded and with its calls inlined.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

class Warp;

/// A register or a constant: 32 lanes of 32 bits, or of 64 if `wide`. Predicates are 0 or 1.
struct Operand {
  u32 slot = 0;  ///< in units of 32 x 32 bits; slot 0 takes what is written to `_`
  bool wide = false;
  bool constant = false;
  bool negated = false;
};

class Action {
 public:
  virtual ~Action() = default;
  virtual void run(Warp& warp, Mask lanes) const = 0;
};

/// Which lanes must reach an instruction before it runs.
enum class Meeting : u8 {
  none,
  warp,             ///< all that have not exited
  members,          ///< those of `Instruction::members`
  members_anywhere  ///< the same, at this or any other instruction of this kind
};

struct SourceLine {
  std::string_view file;
  u32 line = 0;
};

struct Instruction {
  std::unique_ptr<Action> action;
  Operand guard{};
  Operand members{};
  Meeting meeting = Meeting::none;
  bool guarded = false;
  bool starts_block = false;
  bool falls_through = true;
  bool is_move = false;  ///< of `reads[0]` to `writes[0]`, which ptxas may do away with
  bool is_wgmma = false;
  u32 rank = 0;            ///< lanes that have parted run in the order of this, which lets them meet again
  u32 rank_on_return = 0;  ///< at a loop's head, for lanes that came round: after all of the loop
  std::vector<u32> targets{};
  std::vector<u32> reads{};  ///< register slots
  std::vector<u32> writes{};
  u32 line = 0;
  std::string_view text{};
  SourceLine source{};   ///< in the kernel's own body
  SourceLine inlined{};  ///< in the innermost function that it calls there, if any
};

/// A register that is filled when a warp starts.
struct Preset {
  std::string name;  ///< of a special register; empty for an address in the block's shared memory
  u32 slot = 0;
  u32 offset = 0;
  bool wide = false;
  bool after_static_shared = false;
};

struct Parameter {
  u32 offset = 0;
  u32 bytes = 0;
};

struct Program {
  std::string title;  ///< the kernel, as its source names it
  std::string ptx_file;
  std::vector<Instruction> code;
  std::vector<u64> constants;
  std::vector<Preset> presets;
  u32 slots = 2;
  u32 local_bytes = 0;
  u32 static_shared_bytes = 0;
  u32 dynamic_shared_alignment = 16;
  std::vector<Parameter> parameters;
  std::byte* parameter_memory = nullptr;

  /// "FILE:LINE: instruction". The file is the source if the PTX has its lines, and else the PTX.
  [[nodiscard]] std::string place(u32 pc) const;

  /// Sets each instruction's `starts_block` and ranks.
  void rank_instructions();
};

}  // namespace ridgeline::emulator
