// The constants of GEMM's cost model. benchmarks/cost_models.py fits them to benchmarks/timings/gemm.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// Times are in microseconds. Those of the main loop are for one block of K, so a row here is 128 bytes of A or B.
struct Costs {
  double start = 3.16;
  double multicast_start = 0.399;  ///< what multicast adds to that
  double swapped_start = 0.164;    ///< the same for the longer code of a swapped 16-bit kernel
  double stage_start = 0.0213;     ///< with one m64 tile; further tiles fill that gap
  double load_latency = 0.97;
  double tensor_per_token = 0.00105;  ///< of one m64 tile
  double throttling = 0.162;          ///< the share that it grows by when all SMs are busy
  double second_m64_tile = 0.0601;    ///< the share that it grows by with two m64 tiles per consumer warpgroup
  double widening = 0.0543;           ///< of a 4-bit m64 tile
  double lone_widening = 0.0759;      ///< the same when no other tile fills its gaps
  double widening_per_token = 0.000591;
  double row_from_l2 = 0.000813;    ///< when all SMs are busy
  double row_into_sm = 0.000766;    ///< however few are
  double clustered_weights = 2.11;  ///< in rows, for one that several blocks read, if those are in clusters
  double row_power = 0.000106;      ///< what asking for it costs the tensor cores, which share the card's power
  double straddling = 2.15;         ///< in rows, for one that lies in two lines of L2
  double shared_token = 0.882;      ///< in rows, for one of A, which many neighbours read too
  double large_cluster = 0.0582;    ///< the share that a stage grows by in clusters of more than two
  double tile_end = 0.309;
  double per_output = 8.56e-05;
  double unswapped_per_output = 6.98e-05;
  double per_bit_output = 0.00015;
  double split_end = 1.43;
  double per_split_output = 0.000196;
  double sm_overlap = 8.04;  ///< see `overlapped` in ops/cost_model.hpp
  double memory_overlap = 3.86;
};

}  // namespace ridgeline::ops::gemm
