#include "emulator/machine/warp.hpp"

#include <algorithm>

#include "emulator/machine/grid.hpp"

namespace ridgeline::emulator {
namespace {

// Those of warps that have ended. Fresh ones would cost more than most short warps' work.
std::vector<std::vector<u32>>& spare_register_files() {
  static auto& files = *new std::vector<std::vector<u32>>;
  return files;
}

std::vector<u32> take_register_file(u32 slots) {
  std::vector<u32> file;
  if (!spare_register_files().empty()) {
    file = std::move(spare_register_files().back());
    spare_register_files().pop_back();
  }
  file.resize(std::max(file.size(), std::size_t{slots} * kLanes), kAllLanes);
  return file;
}

constexpr std::array<Mask, kLanes> kLaneBits = [] {
  std::array<Mask, kLanes> bits{};
  for (u32 lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
  return bits;
}();

template <class Lane>
void blend(Lane* __restrict to, Mask mask, const Lane* __restrict from) {
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const Lane chosen = (mask & kLaneBits[lane]) != 0 ? ~Lane{0} : 0;
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
}

}  // namespace

void CopyGroups::commit(Mask lanes) {
  for (const u32 lane : Each(lanes)) ++commits_[lane];
}

std::vector<std::shared_ptr<Transfer>> CopyGroups::older_than(Mask lanes, int newest_groups) {
  std::erase_if(open_, [](const Entry& entry) { return entry.transfer->finished(); });
  std::vector<std::shared_ptr<Transfer>> older;
  for (const Entry& entry : open_) {
    for (const u32 lane : Each(entry.lanes & lanes)) {
      if (static_cast<int>(commits_[lane] - entry.group[lane]) <= newest_groups) continue;
      older.push_back(entry.transfer);
      break;
    }
  }
  return older;
}

Warp::Warp(Block& block, u32 index, Mask lanes)
    : block_(&block),
      grid_(&block.cluster().grid()),
      program_(grid_->launch().program),
      index_(index),
      alive_(lanes),
      path_{.mask = lanes},
      registers_(take_register_file(program_->slots)),
      banks_{registers_.data(), reinterpret_cast<u32*>(const_cast<u64*>(program_->constants.data()))},
      local_(std::size_t{program_->local_bytes} * kLanes, std::byte{kPoison}) {
  register_limit = grid_->launch().registers;
}

Warp::~Warp() { spare_register_files().push_back(std::move(registers_)); }

std::string Warp::name() const { return text("warp %u of %s", index_, block_->name().c_str()); }

std::string Warp::places() const {
  std::string lines;
  const auto add = [&](const Path& path) {
    if (path.mask == 0) return;
    const std::string which = path.mask == kAllLanes ? "" : text(", lanes %#x", path.mask);
    const u32 pc = path.waits_for_lanes || &path != &path_ ? path.pc : running_pc_;
    lines += text("  %s%s: %s\n", name().c_str(), which.c_str(), program_->place(pc).c_str());
  };
  add(path_);
  for (const Path& path : parked_) add(path);
  return lines;
}

void Warp::set_all(Operand operand, Mask mask, u64 value) const {
  if (mask == kAllLanes && !operand.wide) return static_cast<void>(std::fill_n(lanes<u32>(operand), kLanes, value));
  for (const u32 lane : Each(mask)) set(operand, lane, value);
}

void Warp::assign(Operand operand, Mask mask, const std::array<u32, kLanes>& values) const {
  blend(lanes<u32>(operand), mask, values.data());
}

void Warp::assign(Operand operand, Mask mask, const std::array<u64, kLanes>& values) const {
  blend(lanes<u64>(operand), mask, values.data());
}

Mask Warp::holds(Operand predicate) const {
  const u32* const values = lanes<u32>(predicate);
  Mask mask = 0;
  for (u32 lane = 0; lane < kLanes; ++lane) mask |= -(values[lane] & 1) & kLaneBits[lane];
  return predicate.negated ? ~mask : mask;
}

u64 Warp::uniform(Operand operand, Mask mask) const {
  const u64 value = get(operand, first_lane(mask));
  for (const u32 lane : Each(operand.constant ? 0 : mask)) {
    if (get(operand, lane) != value) fault("an operand that must be the same in all lanes differs in lane %u", lane);
  }
  return value;
}

std::byte* Warp::local(u32 lane, u64 offset, u32 bytes) {
  const u32 size = program_->local_bytes;
  if (offset >= size || bytes > size - offset) {
    fault("out of bounds: %u bytes at byte %ld of the thread's %u of local memory", bytes, static_cast<i64>(offset),
          size);
  }
  return &local_[std::size_t{lane} * size + offset];
}

void Warp::jump(Mask mask, u32 target) {
  const Instruction& from = program_->code[running_pc_];
  const u32 pc = from.targets[target];
  if (mask == path_.mask && parked_.empty()) {
    path_.pc = pc;
    return;
  }
  const Instruction& to = program_->code[pc];
  park({.pc = pc, .mask = mask, .rank = to.rank <= from.rank ? to.rank_on_return : 0});
  path_.mask &= ~mask;
  attention_ = true;
}

void Warp::exit(Mask mask) {
  alive_ &= ~mask;
  path_.mask &= ~mask;
  for (Path& path : parked_) path.waits_for_lanes = false;
  attention_ = true;
}

void Warp::poll(u64 address) {
  u64& last = polled_[running_pc_ % polled_.size()];
  if (last == address) yield();
  last = address;
}

Warp::State Warp::run(int& budget, bool impatient) {
  for (Path& path : parked_) path.waits = false;
  path_.waits = false;
  attention_ = !parked_.empty();
  for (; budget > 0; --budget) {
    if (attention_ && !choose_path(impatient)) return alive_ == 0 ? State::exited : State::waiting;
    step();
  }
  if (alive_ == 0) return State::exited;
  return State::ready;
}

inline void Warp::step() {
  running_pc_ = path_.pc;
  const Instruction& instruction = program_->code[running_pc_];
  const Mask mask = instruction.guarded ? path_.mask & holds(instruction.guard) : path_.mask;
  if (mask != 0 && instruction.meeting != Meeting::none && !meet(instruction, mask)) return;
  ++path_.pc;
  if (mask != 0) {
    if (!multiplies.running.empty()) check_multiplies(instruction);
    instruction.action->run(*this, mask);
  }
  if (parked_.empty() || attention_) return;
  const Instruction& next = program_->code[path_.pc];
  attention_ = next.starts_block || next.meeting != Meeting::none;
  if (next.rank <= instruction.rank) path_.rank = next.rank_on_return;
}

bool Warp::meet(const Instruction& instruction, Mask mask) {
  Mask wanted = kAllLanes;
  if (instruction.meeting != Meeting::warp) {
    wanted = 0;
    Mask included = 0;
    const u32* const members = lanes<u32>(instruction.members);
    for (u32 lane = 0; lane < kLanes; ++lane) {
      wanted |= members[lane] & -u32{(mask & kLaneBits[lane]) != 0};
      included |= members[lane] & kLaneBits[lane];
    }
    if ((mask & ~included) != 0) fault("lanes %#x are not in their own member mask", mask & ~included);
  }
  Mask missing = wanted & alive_ & ~path_.mask;
  const auto elsewhere = [&](const Path& path) {
    return instruction.meeting == Meeting::members_anywhere && path.waits_for_lanes && (path.mask & wanted) != 0 &&
           program_->code[path.pc].meeting == Meeting::members_anywhere;
  };
  for (const Path& path : parked_) missing &= elsewhere(path) ? ~path.mask : kAllLanes;
  if (missing != 0) {
    path_.waits_for_lanes = attention_ = true;
    return false;
  }
  for (Path& path : parked_) {
    if (elsewhere(path)) path = {.pc = path.pc + 1, .mask = path.mask};
  }
  return true;
}

void Warp::park(const Path& path) {
  if (path.mask == 0) return;
  const auto same = std::ranges::find(parked_, path.pc, &Path::pc);
  if (same == parked_.end()) return parked_.push_back(path);
  *same = {.pc = path.pc, .mask = same->mask | path.mask, .rank = std::max(same->rank, path.rank), .waits = path.waits};
}

bool Warp::choose_path(bool impatient) {
  if (parked_.empty() || (path_.waits && !impatient)) {
    attention_ = false;
    return path_.mask != 0 && !path_.waits && !path_.waits_for_lanes;
  }
  park(path_);
  path_ = {};
  const auto rank = [&](const Path& path) {
    if (path.waits || path.waits_for_lanes) return ~u32{0};
    return path.rank != 0 ? path.rank : program_->code[path.pc].rank;
  };
  const auto first = std::ranges::min_element(parked_, {}, rank);
  if (first->waits || first->waits_for_lanes) return false;
  path_ = {.pc = first->pc, .mask = first->mask};
  parked_.erase(first);
  attention_ = false;
  return true;
}

void Warp::check_multiplies(const Instruction& instruction) {
  if (instruction.is_wgmma) return;
  std::vector<Multiplies::Use>& uses = multiplies.uses;
  if (instruction.is_move) {
    uses[instruction.writes[0]] = {.as_sum = instruction.reads.empty() ? 0 : uses[instruction.reads[0]].as_sum};
    return;
  }
  for (const u32 slot : instruction.reads) {
    if (uses[slot].as_sum > multiplies.finished_group) fault("an accumulator is read before wgmma.wait_group");
  }
  for (const u32 slot : instruction.writes) {
    if (std::max(uses[slot].as_sum, uses[slot].as_input) > multiplies.finished_group) {
      fault("a register that a wgmma uses is written before wgmma.wait_group");
    }
  }
}

}  // namespace ridgeline::emulator
