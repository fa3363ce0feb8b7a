// The constants of attention's cost model. benchmarks/cost_models.py scores and refits them on
// benchmarks/timings/mla.csv.
#pragma once

namespace ridgeline::ops::mla {

/// Nanoseconds are a block's for one token of 576 values, at the clocks that the power limit allows.
struct Costs {
  double narrow_ns = 14.1;          ///< beside the tensor cores' time
  double wide_ns = 27.5;            ///< with the tensor cores' time
  double wide_team_ns = 29;         ///< the same in a team, whose blocks each ask for all of a dense cache's tokens
  double wide_cluster_ns = 26.5;    ///< the same with multicast
  double staged_ns = 14;            ///< to convert a token that passes through a staging buffer
  double fp8_ns = 13.1;             ///< for a token that stays in e4m3
  double fp8_per_row_ns = 0.287;    ///< what each row adds to that
  double scaling = 0.282;           ///< the share that both grow by with V3.2's scales
  double fixed_us = 4;              ///< start-up, the last tile, the partial results and the merge
  double fixed_cluster_us = 1.4;    ///< what multicast adds to that
  double fixed_per_row_us = 0.14;   ///< for each row of a block
  double fixed_per_block_us = 0.5;  ///< for each block of a team
  double l2_over_dram = 1.7;        ///< the ratio of their rates
  double rereading = 0.2;  ///< the share of a further pass that is not hidden, as DRAM's power comes out of the SMs'
  double overlap = 7;      ///< see `overlapped` in ops/cost_model.hpp
};

}  // namespace ridgeline::ops::mla
