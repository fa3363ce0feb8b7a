// Which tiles the SMs of one GPC work on together.
//
// L2 answers the SMs of a GPC with one read if they ask for the same line at about the same time. So a GPC's tiles
// should cover a near square, or patch. That takes less time and power than a row of them. The order in which the card
// starts blocks decides only the speed: any order computes each tile once.
#pragma once

#include <cstdint>
#include <optional>

#include "gemm/schedule.hpp"

namespace ridgeline::ops::gemm {

inline constexpr int kUsualGpcSms = 16;

/// The SMs that clusters of `cluster` blocks can fill, since a cluster lies within one GPC.
int sms_in_clusters(int sm_count, int cluster);

/// The rows of a GPC's patch, if each cluster of `cluster` blocks reads `a_bytes` and `b_bytes` for a step.
int patch_rows(int cluster, int a_bytes, int b_bytes);

/// The rows of the equal strips, each of about `wanted`, that cover `rows`.
std::int32_t even_strip(std::int32_t rows, std::int32_t wanted);

/// Gives each GPC a patch of every wave of `schedule`. It is empty if the blocks' own order does that, or if the
/// card's order is unknown.
std::optional<device::Placement> place_clusters(const device::Schedule& schedule, int cluster, int patch_rows,
                                                int sm_count);

}  // namespace ridgeline::ops::gemm
