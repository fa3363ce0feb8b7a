// What fp8 weights add to GEMM's cost model. benchmarks/cost_models.py fits these to benchmarks/timings/fp8.csv.
#pragma once

namespace ridgeline::ops::gemm {

/// In the units of costs.hpp.
struct Fp8Costs {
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
  double unswapped_per_output = 3.36e-05;
  double multicast = 0.498;  ///< what a row costs that a neighbour asked for, in rows
  double loads = 1.22;       ///< multiplies the time of all loads from L2
  double split = 0.906;      ///< multiplies the time that a split adds to a tile
};

}  // namespace ridgeline::ops::gemm
