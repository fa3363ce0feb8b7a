#include "explain/counters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <unordered_map>

#include "base/text.hpp"

namespace ridgeline::explain {
namespace {

using enum Counter;

constexpr auto kMetrics = std::to_array<Metric>({
    {"gpu__time_duration.sum", "Duration", duration_us},
    {"gpu__time_duration.avg", "", duration_us},
    {"gpc__cycles_elapsed.max", "Elapsed Cycles", cycles},
    {"sm__cycles_elapsed.avg", "", cycles},
    {"sm__cycles_active.avg", "SM Active Cycles", active_cycles},
    {"smsp__inst_executed.sum", "Executed Instructions", instructions},
    {"smsp__thread_inst_executed_pred_on_per_inst_executed.ratio", "Avg. Not Predicated Off Threads Per Warp",
     active_lanes},
    {"smsp__thread_inst_executed_per_inst_executed.ratio", "Avg. Active Threads Per Warp", active_lanes},

    {"launch__sm_count", "# SMs", sm_count},
    {"device__attribute_multiprocessor_count", "", sm_count},
    {"launch__grid_size", "Grid Size", blocks},
    {"sm__ctas_launched.sum", "", blocks},
    {"sm__warps_launched.sum", "", warps},
    {"launch__block_size", "Block Size", block_threads},
    {"launch__waves_per_multiprocessor", "Waves Per SM", waves},
    {"launch__registers_per_thread", "Registers Per Thread", registers},
    {"launch__shared_mem_per_block_static", "Static Shared Memory Per Block", shared_bytes, 1},
    {"launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block", shared_bytes, 1},
    {"launch__occupancy_limit_registers", "Block Limit Registers", blocks_by_registers},
    {"launch__occupancy_limit_shared_mem", "Block Limit Shared Mem", blocks_by_shared},
    {"launch__occupancy_limit_blocks", "Block Limit SM", blocks_by_slots},
    {"launch__occupancy_limit_warps", "Block Limit Warps", blocks_by_warps},
    {"sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy", possible_occupancy},
    {"sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy", achieved_occupancy},

    {"gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "DRAM Throughput", dram_busy},
    {"dram__throughput.avg.pct_of_peak_sustained_elapsed", "", dram_busy},
    {"lts__throughput.avg.pct_of_peak_sustained_elapsed", "L2 Cache Throughput", l2_busy},
    {"lts__throughput.max.pct_of_peak_sustained_elapsed", "", l2_slice_busy},
    {"l1tex__throughput.avg.pct_of_peak_sustained_elapsed", "", l1_busy},
    {"l1tex__throughput.avg.pct_of_peak_sustained_active", "L1/TEX Cache Throughput", l1_busy_while_active},
    {"l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed", "", l1_data_busy},
    {"l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed", "", shared_busy},
    {"sm__memory_throughput.avg.pct_of_peak_sustained_elapsed", "Mem Pipes Busy", memory_pipes_busy},
    {"lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed", "", atomics_busy},
    {"lts__d_atomic_input_cycles_active.avg.pct_of_peak_sustained_elapsed", "", atomics_busy},
    {"sm__throughput.avg.pct_of_peak_sustained_elapsed", "Compute (SM) Throughput", sm_busy},
    {"sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", "", tensor_busy},
    {"sm__pipe_tensor_op_hmma_cycles_active.avg.pct_of_peak_sustained_elapsed", "", tensor_busy},
    {"sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed", "", fp64_busy},
    {"smsp__issue_active.avg.pct_of_peak_sustained_active", "One or More Eligible", issue_busy_while_active},

    {"smsp__average_warp_latency_per_inst_issued.ratio", "Warp Cycles Per Issued Instruction", warp_cycles},
    {"smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio", "", memory_wait, 1},
    {"smsp__average_warps_issue_stalled_lg_throttle_per_issue_active.ratio", "", memory_wait, 1},
    {"smsp__average_warps_issue_stalled_drain_per_issue_active.ratio", "", memory_wait, 1},
    {"smsp__average_warps_issue_stalled_mio_throttle_per_issue_active.ratio", "", queue_wait},
    {"smsp__average_warps_issue_stalled_short_scoreboard_per_issue_active.ratio", "", short_wait},
    {"smsp__average_warps_issue_stalled_barrier_per_issue_active.ratio", "", barrier_wait},
    {"smsp__average_warps_issue_stalled_selected_per_issue_active.ratio", "", arithmetic_wait, 1},
    {"smsp__average_warps_issue_stalled_not_selected_per_issue_active.ratio", "", arithmetic_wait, 1},
    {"smsp__average_warps_issue_stalled_wait_per_issue_active.ratio", "", arithmetic_wait, 1},
    {"smsp__average_warps_issue_stalled_math_pipe_throttle_per_issue_active.ratio", "", arithmetic_wait, 1},
    {"smsp__average_warps_issue_stalled_dispatch_stall_per_issue_active.ratio", "", arithmetic_wait, 1},
    {"smsp__average_warps_issue_stalled_branch_resolving_per_issue_active.ratio", "", arithmetic_wait, 1},

    {"dram__bytes.sum.per_second", "Memory Throughput", dram_bytes_per_us},
    {"dram__bytes_read.sum", "", dram_read_bytes},
    {"dram__bytes_op_read.sum", "", dram_read_bytes},
    {"lts__t_sectors_srcunit_tex.sum", "", l2_sectors},
    {"lts__t_sectors_srcunit_tex_op_atom.sum", "", l2_atomic_sectors, 1},
    {"lts__t_sectors_srcunit_tex_op_red.sum", "", l2_atomic_sectors, 1},
    {"l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate", l1_hit_rate},
    {"memory_l2_theoretical_sectors_global", "", global_sectors},
    {"memory_l2_theoretical_sectors_global_ideal", "", ideal_global_sectors},
    {"l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", "", load_sectors},
    {"l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", "", load_requests},
    {"smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio", "", load_bytes_per_sector},
    {"l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", "", store_sectors},
    {"l1tex__t_requests_pipe_lsu_mem_global_op_st.sum", "", store_requests},
    {"smsp__sass_average_data_bytes_per_sector_mem_global_op_st.ratio", "", store_bytes_per_sector},
    {"sm__sass_l1tex_t_sectors_pipe_lsu_mem_global_op_ldgsts.sum", "", copy_sectors},
    {"smsp__inst_executed_op_ldgsts.sum", "", copy_requests},
    {"smsp__sass_average_data_bytes_per_sector_mem_global_op_ldgsts.ratio", "", copy_bytes_per_sector},
    {"l1tex__t_sectors_pipe_lsu_mem_global_op_atom.sum", "", atomic_sectors, 1},
    {"l1tex__t_sectors_pipe_lsu_mem_global_op_red.sum", "", atomic_sectors, 1},
    {"l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum", "", local_sectors, 1},
    {"l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum", "", local_sectors, 1},
    {"smsp__sass_average_data_bytes_per_sector_mem_local_op_ld.ratio", "", local_bytes_per_sector},
    {"derived__local_spilling_requests", "Local Memory Spilling Requests", spill_requests},
    {"l1tex__m_xbar2l1tex_read_bytes_mem_global_op_tma_ld.sum", "", bulk_bytes, 1},
    {"l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_st.sum", "", bulk_bytes, 1},
    {"smsp__inst_executed_op_tma_ld.sum", "", bulk_copies},
    {"memory_l1_wavefronts_shared", "", shared_wavefronts},
    {"l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", "", shared_wavefronts},
    {"memory_l1_wavefronts_shared_ideal", "", ideal_shared_wavefronts},
    {"l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", "", shared_replays},
    {"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom.sum", "", shared_atomic_wavefronts},

    {"smsp__sass_thread_inst_executed_op_ffma_pred_on.sum.per_cycle_elapsed", "", fp32_fmas_per_cycle},
    {"smsp__sass_thread_inst_executed_op_fadd_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 1},
    {"smsp__sass_thread_inst_executed_op_fmul_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 1},
    {"smsp__sass_thread_inst_executed_op_dadd_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 1},
    {"smsp__sass_thread_inst_executed_op_dmul_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 1},
    {"smsp__sass_thread_inst_executed_op_dfma_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 2},
    {"smsp__sass_thread_inst_executed_op_hadd_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 2},
    {"smsp__sass_thread_inst_executed_op_hmul_pred_on.sum.per_cycle_elapsed", "", other_flops_per_cycle, 2},
    {"smsp__sass_thread_inst_executed_op_hfma_pred_on.sum.per_cycle_elapsed", "", half_fmas_per_cycle},
    // Each chip has some of these, and none has two that count the same work.
    {"sm__ops_path_tensor_src_bf16_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp16.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp16_dst_fp16.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp16_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_tf32_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp64.sum", "", tensor_fp64_flops},
    {"sm__ops_path_tensor_src_fp8_sparsity_off.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp8_sparsity_on.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp8_dst_fp16.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp8_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp4_fp6_fp8_dst_fp16.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp4_fp6_fp8_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp4_fp6_dst_fp16.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp4_fp6_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_fp4_dst_fp32.sum", "", tensor_flops, 1},
    {"sm__ops_path_tensor_src_int8.sum", "", tensor_flops, 1},
    {"sm__inst_executed_pipe_tensor_op_gmma.avg.pct_of_peak_sustained_elapsed", "", wgmma_share},

    {"ridgeline__call_us", "", call_us},
    {"ridgeline__needed_bytes", "", needed_bytes},
    {"ridgeline__resident_bytes", "", resident_bytes},
    {"ridgeline__has_loaders", "", has_loaders},
    {"ridgeline__has_narrow_inputs", "", has_narrow_inputs},
});

/// What Nsight Compute of 2019 to 2022 printed, and the name or label of today.
constexpr auto kOlderNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"SOL FB", "DRAM Throughput"},
    {"SOL DRAM", "DRAM Throughput"},
    {"SOL L2", "L2 Cache Throughput"},
    {"SOL L2 Cache", "L2 Cache Throughput"},
    {"SOL TEX", "L1/TEX Cache Throughput"},
    {"SOL L1/TEX Cache", "L1/TEX Cache Throughput"},
    {"SM [%]", "Compute (SM) Throughput"},
    {"Compute (SM) [%]", "Compute (SM) Throughput"},
    {"L1 Hit Rate", "L1/TEX Hit Rate"},
    {"memory_l2_sectors_global", "memory_l2_theoretical_sectors_global"},
    {"memory_l2_sectors_global_ideal", "memory_l2_theoretical_sectors_global_ideal"},
    {"memory_l1_sectors_shared", "memory_l1_wavefronts_shared"},
    {"memory_l1_sectors_shared_ideal", "memory_l1_wavefronts_shared_ideal"},
});

/// What accesses of one kind would touch if they were coalesced. Part of a sector may go unused in each request even
/// then, as when all lanes read one value, so the bytes give only a lower and an upper bound. The further the sectors
/// are above the upper one, the fewer requests can be of that sort.
double ideal_sectors(double sectors, double requests, double bytes_per_sector) {
  constexpr double kSector = 32;
  constexpr double kUnusedPart = 1 - sizeof(float) / kSector;
  if (sectors <= 0 || bytes_per_sector == 0) return std::max(sectors, 0.0);
  const double least = sectors * bytes_per_sector / kSector;
  const double most = std::min(sectors, least + requests * kUnusedPart);
  return std::lerp(std::min(std::max(least, requests), most), most, most / sectors);
}

/// The exact figures come from Nsight Compute's own instrumentation, which CUPTI lacks.
void estimate_ideal_sectors(Counters& counters) {
  const bool has_ratio = counters[load_bytes_per_sector] + counters[store_bytes_per_sector] > 0;
  if (counters.has(global_sectors) || !has_ratio || !counters.has(load_requests) || !counters.has(store_requests))
    return;
  const double copies = counters.find(copy_sectors).value_or(counters[copy_requests] > 0 ? counters[load_sectors] : 0);
  const double plain_requests = std::max(counters[load_requests] - counters[copy_requests], 0.0);
  counters.set(global_sectors, counters[load_sectors] + counters[store_sectors] + counters[atomic_sectors]);
  counters.set(ideal_global_sectors,
               ideal_sectors(counters[load_sectors] - copies, plain_requests, counters[load_bytes_per_sector]) +
                   ideal_sectors(copies, counters[copy_requests], counters[copy_bytes_per_sector]) +
                   ideal_sectors(counters[store_sectors], counters[store_requests], counters[store_bytes_per_sector]));
}

}  // namespace

std::optional<double> Counters::find(Counter counter) const {
  const auto found = std::ranges::find(values_, counter, &std::pair<Counter, double>::first);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

void Counters::set(Counter counter, double value) {
  std::erase_if(values_, [counter](const auto& entry) { return entry.first == counter; });
  values_.emplace_back(counter, value);
}

std::span<const Metric> metrics() { return kMetrics; }

const Metric* find_metric(std::string_view name) {
  static const auto index = [] {
    std::unordered_map<std::string, const Metric*> by_name;
    for (const Metric& metric : kMetrics) {
      by_name.emplace(metric.name, &metric);
      if (!metric.label.empty()) by_name.emplace(base::lowercase(metric.label), &metric);
    }
    for (const auto& [older, today] : kOlderNames)
      by_name.emplace(base::lowercase(older), by_name.at(base::lowercase(today)));
    return by_name;
  }();
  const auto found = index.find(base::lowercase(name));
  return found == index.end() ? nullptr : found->second;
}

Sample sample_of(const Metric& metric, double value) {
  constexpr double kPercent = 1e-2;
  constexpr double kMicrosecondsPerNanosecond = 1e-3;
  constexpr double kSecondsPerMicrosecond = 1e-6;
  if (base::contains(metric.name, "pct")) return {&metric, value * kPercent};
  if (metric.counter == duration_us) return {&metric, value * kMicrosecondsPerNanosecond};
  return {&metric, metric.counter == dram_bytes_per_us ? value * kSecondsPerMicrosecond : value};
}

Counters to_counters(std::vector<Sample> samples) {
  std::ranges::reverse(samples);
  std::ranges::stable_sort(samples, {}, &Sample::metric);
  Counters counters;
  const Metric* previous = nullptr;
  for (const auto& [metric, value] : samples) {
    if (std::exchange(previous, metric) == metric) continue;
    if (metric->weight != 0) {
      counters.set(metric->counter, counters[metric->counter] + metric->weight * value);
    } else if (!counters.has(metric->counter)) {
      counters.set(metric->counter, value);
    }
  }
  estimate_ideal_sectors(counters);
  return counters;
}

}  // namespace ridgeline::explain
