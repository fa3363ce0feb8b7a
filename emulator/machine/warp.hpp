// 32 threads: their registers, where each of them is, and the asynchronous work that they have yet to wait for.
#pragma once

#include <deque>
#include <vector>

#include "emulator/machine/heap.hpp"
#include "emulator/machine/program.hpp"
#include "emulator/machine/transfer.hpp"

namespace ridgeline::emulator {

class Block;
class Grid;

inline constexpr u32 kGroupWarps = 4;

/// Copies that each thread commits in groups, and waits for.
class CopyGroups {
 public:
  void add(std::shared_ptr<Transfer> transfer, Mask lanes) { open_.push_back({std::move(transfer), lanes, commits_}); }
  void commit(Mask lanes);
  /// The copies of these lanes but for their newest groups; all of them, committed or not, for -1.
  [[nodiscard]] std::vector<std::shared_ptr<Transfer>> older_than(Mask lanes, int newest_groups);

 private:
  struct Entry {
    std::shared_ptr<Transfer> transfer;
    Mask lanes;
    std::array<u32, kLanes> group;
  };
  std::vector<Entry> open_;
  std::array<u32, kLanes> commits_{};
};

/// The wgmma that a warp has issued and not waited for. Groups count from 1.
struct Multiplies {
  struct Reads {
    u32 group;
    std::vector<u32> offsets;
  };
  /// The last group that uses a register.
  struct Use {
    u32 as_sum = 0;
    u32 as_input = 0;
  };
  std::deque<Reads> running;
  std::vector<Use> uses;  ///< by slot
  u32 issued = 0;
  u32 open_group = 1;
  u32 finished_group = 0;
  bool is_awaited = false;  ///< Another warp of its warpgroup is waiting for it to issue more.
};

class Warp {
 public:
  Warp(Block& block, u32 index, Mask lanes);
  ~Warp();
  Warp(const Warp&) = delete;
  Warp& operator=(const Warp&) = delete;

  enum class State : u8 { ready, waiting, exited };
  /// Runs up to `budget` instructions, and deducts them. When lanes wait for a barrier, the warp's others wait with
  /// them unless it is `impatient`.
  State run(int& budget, bool impatient);

  [[nodiscard]] Block& block() const { return *block_; }
  [[nodiscard]] Grid& grid() const { return *grid_; }
  [[nodiscard]] u32 index() const { return index_; }
  [[nodiscard]] Mask alive() const { return alive_; }
  /// Of the instruction that is running.
  [[nodiscard]] u32 pc() const { return running_pc_; }
  [[nodiscard]] std::string name() const;
  /// A line for each place where its lanes are.
  [[nodiscard]] std::string places() const;

  /// `Lane` is u64 for a wide operand, and else u32.
  template <class Lane>
  [[nodiscard]] Lane* lanes(Operand operand) const {
    return reinterpret_cast<Lane*>(banks_[operand.constant ? 1 : 0] + std::size_t{operand.slot} * kLanes);
  }
  [[nodiscard]] u64 get(Operand operand, u32 lane) const {
    return operand.wide ? lanes<u64>(operand)[lane] : lanes<u32>(operand)[lane];
  }
  void set(Operand operand, u32 lane, u64 value) const {
    if (operand.wide) {
      lanes<u64>(operand)[lane] = value;
    } else {
      lanes<u32>(operand)[lane] = static_cast<u32>(value);
    }
  }
  void set_all(Operand operand, Mask mask, u64 value) const;
  void assign(Operand operand, Mask mask, const std::array<u32, kLanes>& values) const;
  void assign(Operand operand, Mask mask, const std::array<u64, kLanes>& values) const;
  /// The lanes in which a predicate holds.
  [[nodiscard]] Mask holds(Operand predicate) const;
  /// An operand that must be the same in all of these lanes.
  [[nodiscard]] u64 uniform(Operand operand, Mask mask) const;

  [[nodiscard]] std::byte* local(u32 lane, u64 offset, u32 bytes);

  /// Sends lanes to the running instruction's target of this index.
  void jump(Mask mask, u32 target);
  void exit(Mask mask);
  /// Lets others run; the lanes go on after this instruction.
  void yield() { path_.waits = attention_ = true; }
  /// Lets others run; the lanes try this instruction again.
  void retry() {
    path_.pc = running_pc_;
    yield();
  }
  /// Yields if the running instruction looked at the same address last time, as a spinning loop does.
  void poll(u64 address);

  CopyGroups copies;
  CopyGroups bulk_copies;
  Multiplies multiplies;
  std::vector<AddressRange> first_writes;  ///< to global memory, which a fence may yet publish to the next kernel
  u32 register_limit = 0;
  u32 cluster_arrivals = 0;
  u32 cluster_waits = 0;
  bool at_barrier = false;
  u32 barrier_result = 0;

 private:
  struct Path {
    u32 pc = 0;
    Mask mask = 0;
    u32 rank = 0;  // 0 for that of its instruction
    bool waits = false;
    bool waits_for_lanes = false;
  };

  void step();
  bool meet(const Instruction& instruction, Mask mask);
  void park(const Path& path);
  bool choose_path(bool impatient);
  void check_multiplies(const Instruction& instruction);

  Block* block_;
  Grid* grid_;
  const Program* program_;
  u32 index_;
  Mask alive_;
  Path path_;
  std::vector<Path> parked_;
  u32 running_pc_ = 0;
  bool attention_ = false;
  std::vector<u32> registers_;
  std::array<u32*, 2> banks_{};
  std::vector<std::byte> local_;
  std::array<u64, 16> polled_{};
};

}  // namespace ridgeline::emulator
