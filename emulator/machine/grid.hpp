// A running kernel: its clusters, their blocks, and the scheduler that interleaves their warps and copies.
#pragma once

#include <list>

#include "emulator/machine/heap.hpp"
#include "emulator/machine/races.hpp"
#include "emulator/machine/shared_memory.hpp"
#include "emulator/machine/warp.hpp"
#include "gpu/emulator_watcher.hpp"

namespace ridgeline::emulator {

using Dim3 = std::array<u32, 3>;
inline u64 volume(const Dim3& dim) { return u64{dim[0]} * dim[1] * dim[2]; }

struct Launch {
  const Program* program = nullptr;
  Dim3 grid{};
  Dim3 block{};
  Dim3 cluster{1, 1, 1};
  u32 dynamic_shared_bytes = 0;
  u32 registers = 0;  ///< of a thread
  u32 sm_count = 0;
  u32 resident_clusters = 0;
  u64 seed = 0;
  u64 number = 0;           ///< counts launches from 1
  u64 overlaps_launch = 0;  ///< the number of the one that may still be running, under dependent launch
  gpu::EmulatorWatcher* watcher = nullptr;
};

class Cluster;

class Block {
 public:
  Block(Cluster& cluster, u32 rank);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  [[nodiscard]] Cluster& cluster() const { return cluster_; }
  [[nodiscard]] u32 rank() const { return rank_; }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] SharedMemory& shared() { return shared_; }
  [[nodiscard]] std::deque<Warp>& warps() { return warps_; }
  [[nodiscard]] bool exited() const { return running_warps_ == 0; }

  enum class Reduction : u8 { none, all, any, count };
  /// At a named barrier, for `threads` or, with 0, the whole block. `warp.at_barrier` is cleared when all have come.
  void arrive(Warp& warp, u32 barrier, u32 threads, Reduction reduction, Mask votes);
  void retire(Warp& warp);
  /// Lets the waiting warps look again.
  void wake();

  std::vector<Warp*> sleepers;
  u32 spare_registers = 0;  ///< a thread, summed over warps
  bool follows_earlier_kernels = false;
  bool admits_next_kernel = false;

 private:
  struct NamedBarrier {
    u32 threads = 0;
    u32 arrivals = 0;
    u32 arrived = 0;  // a bit for each warp
    u32 waiting = 0;
    u32 voters = 0;
    u32 votes = 0;
    Reduction reduction = Reduction::none;
    Clock clock{};
  };

  void open_if_complete(NamedBarrier& barrier);
  void fill_presets(Warp& warp) const;
  [[nodiscard]] u32 special_register(const std::string& name, u32 thread) const;

  Cluster& cluster_;
  u32 rank_;
  Dim3 in_cluster_;
  Dim3 index_{};
  SharedMemory shared_;
  std::deque<Warp> warps_;
  u32 running_warps_ = 0;
  Clock exits_;  // A warp that has exited counts as arrived at the whole block's barriers.
  std::array<NamedBarrier, 16> barriers_{};
};

class Cluster {
 public:
  Cluster(Grid& grid, u64 number);

  [[nodiscard]] Grid& grid() const { return grid_; }
  [[nodiscard]] u64 number() const { return number_; }
  [[nodiscard]] const Dim3& index() const { return index_; }
  [[nodiscard]] std::list<Block>& blocks() { return blocks_; }
  /// The block of this rank, which must be running.
  [[nodiscard]] Block& peer(u32 rank) const;
  [[nodiscard]] bool exited() const;

  /// Ends the phase of the cluster's barrier if every running warp has arrived.
  void update_barrier();

  u32 barrier_phases = 0;
  u32 proxy_epoch = 1;
  Races races;
  Races::Phases barrier_clocks;

 private:
  Grid& grid_;
  u64 number_;
  Dim3 index_;
  std::list<Block> blocks_;
  std::vector<Block*> by_rank_;
};

class Grid {
 public:
  explicit Grid(const Launch& launch) : launch_(launch), random_(launch.seed) {}

  /// Throws a Fault that names the place.
  void run();

  [[nodiscard]] const Launch& launch() const { return launch_; }
  [[nodiscard]] u64 clock() { return clock_ += kCyclesPerReading; }

  /// Finishes a copy that signals an mbarrier, at some later time.
  void start(std::shared_ptr<Transfer> transfer, const Warp& issuer);
  /// Finishes a copy when the kernel ends, unless it is waited for.
  void finish_at_end(std::shared_ptr<Transfer> transfer) { last_transfers_.push_back(std::move(transfer)); }
  void make_ready(Warp& warp);
  /// Something happened that another thread could be waiting for.
  void note_progress() { last_progress_ = clock_, stalls_ = 0; }
  /// Whether every warp has long been waiting, so that what they wait for is worth telling.
  [[nodiscard]] bool is_deadlocked() const { return stalls_ >= kMostStalls; }
  void note_obstacle(const std::string& line);

  /// Checks the bounds of a global access.
  std::byte* global(const Warp& warp, u64 address, u64 bytes, bool writes) {
    const Allocation* const recent = recent_[writes ? 1 : 0];
    if (recent == nullptr || is_recent_unfinished_ || !recent->holds(address, bytes))
      admit(warp, address, bytes, writes);
    return std::bit_cast<std::byte*>(address);
  }
  /// That of the last such access.
  [[nodiscard]] const Allocation& last_allocation(bool writes) const { return *recent_[writes ? 1 : 0]; }

 private:
  static constexpr u64 kCyclesPerReading = 500;  // so that waiting by the clock is cheap
  static constexpr u32 kMostStalls = 200;

  struct Flight {
    std::shared_ptr<Transfer> transfer;
    u64 due;
    const Warp* issuer;
    u32 pc;
  };

  u64 random(u64 below);
  void admit(const Warp& warp, u64 address, u64 bytes, bool writes);
  void admit_clusters();
  void run_a_warp();
  void retire(Warp& warp);
  void land(std::size_t flight);
  void stall();
  void report_progress();
  [[noreturn]] void report_standstill(const char* headline);

  Launch launch_;
  u64 random_;
  std::list<Cluster> clusters_;
  u64 next_cluster_ = 0;
  std::array<std::vector<Warp*>, 2> ready_;  // the eager, and those that run only when no other can
  std::vector<Flight> flights_;
  std::vector<std::shared_ptr<Transfer>> last_transfers_;
  std::array<const Allocation*, 2> recent_{};
  bool is_recent_unfinished_ = false;  // so only parts of it may be read
  std::vector<std::string> obstacles_;
  static inline u64 clock_ = 0;  ///< It runs on from one launch to the next, as the card's timer does.
  u64 next_due_ = 0;
  u64 next_report_ = 0;
  u64 last_progress_ = clock_;
  u32 stalls_ = 0;
};

}  // namespace ridgeline::emulator
