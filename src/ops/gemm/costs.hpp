// The constants of GEMM's cost model. benchmarks/cost_models.py fits them to benchmarks/timings/gemm.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// Times are in microseconds. Those of the main loop are for one block of K, so a row here is 128 bytes of A or B.
struct Costs {
  double start = 2.82;
  double stage_start = 0.0749;  ///< with one m64 tile; further tiles fill that gap
  double load_latency = 1.09;
  double tensor_per_token = 0.00114;  ///< of one m64 tile
  double throttling = 0.343;          ///< the share that it grows by when all SMs are busy
  double second_m64_tile = 0.0942;    ///< the share that it grows by with two m64 tiles per consumer warpgroup
  double widening = 0.0547;           ///< of a 4-bit m64 tile
  double lone_widening = 0.0643;      ///< the same when no other tile fills its gaps
  double widening_per_token = 0.000662;
  double row_from_l2 = 0.00137;  ///< when all SMs are busy
  double straddling = 1.62;      ///< in rows, for one that lies in two lines of L2
  double shared_token = 1.15;    ///< in rows, beside one m64 tile: many neighbours then read the same tokens
  double large_cluster = 0.109;  ///< the share that a stage grows by in clusters of more than two
  double tile_end = 0.0988;
  double per_output = 4.27e-05;
  double per_bit_output = 0.000171;
  double split_end = 1.19;
  double per_split_output = 0.000219;
  double sm_overlap = 4.77;  ///< see `overlapped` in ops/cost_model.hpp
  double memory_overlap = 2.12;
};

}  // namespace ridgeline::ops::gemm
