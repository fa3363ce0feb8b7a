// Finds races on a cluster's shared memory, whatever order the warps happened to run in.
//
// Each warp has a vector clock, which barriers and fences pass on. Two accesses race if they overlap, one of them
// writes, and neither warp's clock has seen the other's access. This is Lamport's happens-before, as in
// ThreadSanitizer. A warp counts as one thread, so races between its own lanes are not seen.
#pragma once

#include <unordered_map>
#include <vector>

#include "emulator/machine/transfer.hpp"

namespace ridgeline::emulator {

class Warp;

/// For each warp of a cluster, the last of its times that is known. It is empty if none is.
using Clock = std::vector<u32>;

void join(Clock& into, const Clock& other);

struct Access {
  bool writes = false;
  bool is_strong = false;  ///< Atomic, volatile or relaxed. Two of these never race.
  bool is_silent = false;  ///< It writes what is there already, so no reader can tell when it came.
};

class Races {
 public:
  Races(u32 blocks, u32 warps_per_block)
      : warps_per_block_(warps_per_block), warps_(blocks * warps_per_block), chunks_(blocks) {}

  /// Faults if it races with an earlier one. It lies within one chunk.
  void access(const Warp& warp, SharedPlace place, u32 bytes, Access access);
  /// Faults if the bytes of a copy that `running` begins may still be in use.
  void begin_copy(SharedPlace place, u32 bytes);

  /// Makes what the warp has done so far known to whoever acquires `clock`.
  void release(const Warp& warp, Clock& clock);
  void acquire(const Warp& warp, const Clock& clock) { join(state_of(warp).now, clock); }

  struct Phases {
    Clock arrived;
    Clock complete;
  };
  [[nodiscard]] Phases& mbarrier(SharedPlace place);

  // A flag in any memory orders what came before a fence of the writer's, ahead of what follows a fence of the
  // reader's.
  void fence(const Warp& warp);
  void write_flag(const Warp& warp, u64 address, bool releases);
  void read_flag(const Warp& warp, u64 address, bool acquires);

  const Warp* running = nullptr;  ///< null while a copy lands by itself

 private:
  struct State {
    Clock now;
    Clock fenced;    // as of its last fence
    Clock observed;  // from the flags that it has read
  };
  struct Record {
    const Warp* warp;
    u32 number;  // of the warp
    u32 time;
    u32 pc;
    u16 bytes;  // a bit for each
    Access access;
  };
  using Records = std::vector<Record>;

  [[nodiscard]] u32 number_of(const Warp& warp) const;
  State& state_of(const Warp& warp);
  Records& records_at(SharedPlace place);
  static void check(const Records& records, const Clock& now, u32 offset, u16 bytes, Access access);

  u32 warps_per_block_;
  std::vector<State> warps_;
  std::vector<std::vector<Records>> chunks_;  // by block
  std::unordered_map<u32, Phases> mbarriers_;
  std::unordered_map<u64, Clock> flags_;
};

}  // namespace ridgeline::emulator
