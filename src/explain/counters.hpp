// What a diagnosis knows of one launch, and the profiler's metrics that it comes from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace ridgeline::explain {

/// Shares lie in [0, 1], and are of the whole launch unless a comment says otherwise.
enum class Counter : std::uint8_t {
  duration_us,
  cycles,
  active_cycles,  ///< cycles in which the average SM holds a warp
  instructions,   ///< warp instructions
  active_lanes,   ///< per instruction, on average

  sm_version,  ///< 90 for sm_90
  sm_count,
  blocks,
  block_threads,
  waves,
  registers,
  shared_bytes,  ///< per block, without what the driver reserves
  blocks_by_registers,
  blocks_by_shared,
  blocks_by_slots,
  blocks_by_warps,
  possible_occupancy,
  achieved_occupancy,  ///< in the active cycles
  warps,

  dram_busy,
  l2_busy,
  l2_slice_busy,  ///< the busiest slice
  l1_busy,
  l1_busy_while_active,
  l1_data_busy,
  shared_busy,  ///< the part of `l1_data_busy` that serves shared memory
  memory_pipes_busy,
  atomics_busy,  ///< in the busiest slice of L2
  sm_busy,       ///< the busiest of an SM's pipes
  tensor_busy,
  fp64_busy,
  issue_busy_while_active,

  warp_cycles,  ///< from one instruction of a warp to its next; the waits are parts of it
  memory_wait,
  queue_wait,       ///< for the queue that global and shared accesses both use
  short_wait,       ///< for shared memory or a special function
  barrier_wait,     ///< for the other warps of the block
  arithmetic_wait,  ///< for a pipe, a result or a turn to issue

  dram_bytes_per_us,
  dram_read_bytes,
  l2_sectors,  ///< sectors that the SMs requested from L2
  l2_atomic_sectors,
  l1_hit_rate,
  global_sectors,
  ideal_global_sectors,  ///< if every access were coalesced
  load_sectors,          ///< includes the sectors of cp.async
  load_requests,
  load_bytes_per_sector,  ///< a byte that several lanes share counts once
  store_sectors,
  store_requests,
  store_bytes_per_sector,
  copy_sectors,  ///< sectors that cp.async read
  copy_requests,
  copy_bytes_per_sector,
  atomic_sectors,
  local_sectors,
  local_bytes_per_sector,
  spill_requests,
  bulk_bytes,  ///< bytes that TMA moved
  bulk_copies,
  shared_wavefronts,
  ideal_shared_wavefronts,
  shared_replays,  ///< stands in for the ideal; it counts other kinds of contention too
  shared_atomic_wavefronts,

  fp32_fmas_per_cycle,
  half_fmas_per_cycle,  ///< HFMA2 instructions, which the compiler also uses to set registers
  other_flops_per_cycle,
  tensor_flops,  ///< tensor-core FLOPs in the types that wgmma has
  tensor_fp64_flops,
  wgmma_share,  ///< wgmma's rate as a fraction of its peak

  // Only an op knows these.
  call_us,            ///< all its launches, timed without a profiler
  needed_bytes,       ///< bytes that the algorithm needs
  resident_bytes,     ///< bytes of inputs that L2 could keep, were it not for larger buffers
  has_loaders,        ///< 1 if the warps are known to be specialised already
  has_narrow_inputs,  ///< 1 if the large inputs have at most 16 bits
};

/// Any of them may be missing.
class Counters {
 public:
  [[nodiscard]] std::optional<double> find(Counter counter) const;
  [[nodiscard]] bool has(Counter counter) const { return find(counter).has_value(); }
  /// 0 if it is missing.
  [[nodiscard]] double operator[](Counter counter) const { return find(counter).value_or(0); }
  void set(Counter counter, double value);

 private:
  std::vector<std::pair<Counter, double>> values_;
};

struct Metric {
  std::string_view name;   ///< as Nsight Compute's raw page and CUPTI have it
  std::string_view label;  ///< on the details page, if it is there
  Counter counter;
  double weight = 0;  ///< if set, the counter is the weighted sum of its metrics; else the first that is present
};

std::span<const Metric> metrics();

/// By name or label, today's or an older one, in any case. Null if the diagnosis has no use for it.
const Metric* find_metric(std::string_view name);

struct Sample {
  const Metric* metric = nullptr;  ///< one of `metrics()`
  double value = 0;                ///< in microseconds, bytes, shares of 1 or plain counts
};

/// From a value in CUPTI's units: nanoseconds, bytes a second and percent.
Sample sample_of(const Metric& metric, double value);

/// The last sample of a metric counts. The ideal sectors are estimated if they are missing.
Counters to_counters(std::vector<Sample> samples);

}  // namespace ridgeline::explain
