// GEMM's cost model for fp8 weights. benchmarks/cost_models.py fits its constants to benchmarks/timings/fp8.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// Units, and names that have no comment, are as in costs.hpp.
struct Fp8Costs {
  double start = 2.82;
  double load_latency = 1.09;
  double tensor_per_token = 0.00114;
  double widening = 0.0691;          ///< of an m64 tile
  double lone_widening = 0.116;      ///< the same when no other tile fills its gaps
  double widening_by_warp = 0.0618;  ///< These two are the same with mma.sync.
  double lone_widening_by_warp = 0.0759;
  double widening_per_token = 0.00109;
  double swapped_per_token = 0.00232;   ///< the product of an m64 tile with quantised activations
  double unswapped_per_row = 0.0016;    ///< the same for each row of the weights
  double promotion = 0.0826;            ///< what a consumer alone adds to that, waiting for its sums
  double overlapped_promotion = 0.102;  ///< the least that a block takes with two sets of sums
  double promotion_per_token = 0.000954;
  double row_from_l2 = 0.00167;
  double multicast = 0.498;  ///< what a row costs that a neighbour asked for, in rows
  double large_cluster = 0.109;
  double tile_end = 0.0988;
  double per_output = 4.27e-05;
  double unswapped_per_output = 3.36e-05;
  double split_end = 1.08;
  double per_split_output = 0.000198;
  double sm_overlap = 4.77;
  double memory_overlap = 2.12;
};

}  // namespace ridgeline::ops::gemm
