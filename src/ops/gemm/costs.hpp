// The constants of GEMM's cost model. benchmarks/cost_models.py fits them to benchmarks/timings/gemm.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// Times are in microseconds. Those of the main loop are for one block of K, so a row here is 128 bytes of A or B.
struct Costs {
  double start = 2.77;
  double multicast_start = 0.378;  ///< what multicast adds to that
  double swapped_start = 0.117;    ///< the same for the longer code of a swapped 16-bit kernel
  double stage_start = 0.0169;     ///< with one m64 tile; further tiles fill that gap
  double load_latency = 0.96;
  double tensor_per_token = 0.00106;  ///< of one m64 tile
  double throttling = 0.117;          ///< the share that it grows by when all SMs are busy
  double second_m64_tile = 0.0691;    ///< the share that it grows by with two m64 tiles per consumer warpgroup
  double widening = 0.0536;           ///< of a 4-bit m64 tile
  double lone_widening = 0.0698;      ///< the same when no other tile fills its gaps
  double widening_per_token = 0.00061;
  double row_from_l2 = 0.000821;    ///< when all SMs are busy
  double row_into_sm = 0.000796;    ///< however few are
  double clustered_weights = 2.23;  ///< in rows, for one that several blocks read, if those are in clusters
  double row_power = 0.00011;       ///< what asking for it costs the tensor cores, which share the card's power
  double straddling = 2.46;         ///< in rows, for one that lies in two lines of L2
  double shared_token = 1.07;       ///< in rows, for one of A, which many neighbours read too
  double large_cluster = 0.0452;    ///< the share that a stage grows by in clusters of more than two
  double coupling = 0.0237;         ///< the same where multicast makes two blocks wait for each other
  double idle_sms = 0.21;  ///< the share of DRAM's rate that is lost, for the share of SMs that ask for nothing
  double tile_end = 0.498;
  double per_output = 9.62e-05;
  double unswapped_per_output = 7.82e-05;
  double held_end = 0.753;  ///< what is left of a tile's end if it holds results back
  double per_bit_output = 0.000144;
  double split_end = 1.61;
  double per_split_output = 0.000206;
  double sm_overlap = 12.8;  ///< see `overlapped` in ops/cost_model.hpp
  double memory_overlap = 3.78;

  // These are for int4_gemv.cuh, and for a warp's slice of K.
  double gemv_start = 2.54;
  double gemv_wave_per_warp = 0.0353;  ///< of a block, to start and to end a wave of them
  double gemv_wave_per_row = 0.0123;
  double slice_start = 0.0288;
  double slice_per_row = 0.00669;  ///< of B
  double slice_per_token = 0.00212;
  double lone_slice = 0.862;  ///< what a slice's time grows to when no other warp fills its gaps
  double slice_latency = 0.525;
  double slice_row_from_l2 = 0.00195;
  double gemv_overlap = 4.02;
};

}  // namespace ridgeline::ops::gemm
