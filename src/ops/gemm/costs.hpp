// The constants of GEMM's cost model. benchmarks/cost_models.py fits them to benchmarks/timings/gemm.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// Times are in microseconds. Those of the main loop are for one block of K, so a row here is 128 bytes of A or B.
struct Costs {
  double start = 2.44;
  double multicast_start = 0.332;  ///< what multicast adds to that
  double swapped_start = 0.0962;   ///< the same for the longer code of a swapped 16-bit kernel
  double stage_start = 0.0102;     ///< with one m64 tile; further tiles fill that gap
  double load_latency = 0.992;
  double tensor_per_token = 0.00111;  ///< of one m64 tile
  double throttling = 0.0818;         ///< the share that it grows by when all SMs are busy
  double second_m64_tile = 0.0497;    ///< the share that it grows by with two m64 tiles per consumer warpgroup
  double third_consumer = 0.0387;     ///< the same with three consumers
  double odd_width = 0.0197;          ///< the same with an odd number of n8 tiles
  double widening = 0.0556;           ///< of a 4-bit m64 tile
  double lone_widening = 0.0752;      ///< the same when no other tile fills its gaps
  double widening_per_token = 0.000689;
  double counting = 0.101;        ///< of the set bits in a 1-bit m64 tile
  double row_from_l2 = 0.000858;  ///< when all SMs are busy
  double row_into_sm = 0.00082;   ///< however few are
  double distinct_row = 2.36;     ///< in rows, for one that no other SM of the GPC reads
  double row_power = 7.71e-05;    ///< what asking for it costs the tensor cores, which share the card's power
  double straddling = 2.39;       ///< in rows, for one that lies in two lines of L2
  double shared_row = 0.601;      ///< in rows, for one that other SMs of the GPC read too
  double large_cluster = 0.0327;  ///< the share that a stage grows by in clusters of more than two
  double coupling = 0.0164;       ///< the same where multicast makes two blocks wait for each other
  double idle_sms = 0.21;         ///< the share of DRAM's rate that is lost, for the share of SMs that ask for nothing
  double memory_latency = 0.596;
  double queue_overlap = 2.73;  ///< of that with the time at DRAM's rate, since queues grow as it is neared
  double tile_end = 0.464;
  double per_output = 0.000115;
  double unswapped_per_output = 7.11e-05;
  double per_column = 0.00614;  ///< that a warp of an unswapped tile writes
  double held_end = 0.994;      ///< what is left of a tile's end if it holds results back
  double per_bit_output = 0.000117;
  double split_end = 1.47;
  double per_split_output = 0.00024;
  double unswapped_split_end = 0.77;  ///< on top of `tile_end`
  double per_sent_output = 0.000169;
  double in_half_sectors = 2.35e-05;  ///< what an output adds if the tile's rows start in the middle of 32 bytes
  double half_sector_end = 0.119;     ///< what the tile then adds besides
  double sm_overlap = 20.1;           ///< see `overlapped` in ops/cost_model.hpp
  double memory_overlap = 4.41;

  // These are for int4_gemv.cuh, and for a warp's slice of K.
  double gemv_start = 2.43;
  double gemv_wave_per_warp = 0.0387;  ///< of a block, to start and to end a wave of them
  double gemv_wave_per_row = 0.0129;
  double slice_start = 0.0309;
  double slice_per_row = 0.00669;  ///< of B
  double slice_per_token = 0.0031;
  double lone_slice = 0.695;  ///< what a slice's time grows to when no other warp fills its gaps
  double slice_latency = 0.618;
  double slice_row_from_l2 = 0.00158;
  double gemv_overlap = 3.77;
};

}  // namespace ridgeline::ops::gemm
