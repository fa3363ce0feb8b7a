#include "ops/mla/decode_model.hpp"

#include <algorithm>

#include "ops/cost_model.hpp"

namespace ridgeline::ops::mla {
namespace {

// What a block needs for a token when arithmetic is the limit.
double compute_ns(const device::Tiling& kernel, int team, const arch::Card& card, const Costs& costs) {
  constexpr double kFittedWidth = 576;
  constexpr double kRowsPerNs = 3.5;  // from the datasheet's rate
  const double tensor_ns = kernel.rows / kRowsPerNs;
  const double widths = (kernel.latent + kernel.rope) / kFittedWidth;
  if (kernel.keeps_fp8()) {
    const double ns = costs.fp8_ns + costs.fp8_per_row_ns * kernel.rows * tensor_slowdown(card);
    return ns * (kernel.source == device::Source::v32 ? 1 + costs.scaling : 1) * widths;
  }
  const double wide_ns = kernel.cluster > 1           ? costs.wide_cluster_ns
                         : team > 1 && !kernel.sparse ? costs.wide_team_ns
                                                      : costs.wide_ns;
  const double ns = (kernel.wide() ? wide_ns : costs.narrow_ns + tensor_ns) + tensor_ns * (tensor_slowdown(card) - 1);
  return (ns + (kernel.staged() ? costs.staged_ns : 0)) * widths;
}

// If one tile on its way to every SM keeps DRAM busy, more only let some SMs fall behind. That holds on an H100, and
// not on an H200. Fixed parts may leave most SMs idle, and a team's blocks have no time to spare. Nor has a block whose
// tokens come from L2.
bool gains_by_pacing(const DecodeClass& problem, const device::Tiling& kernel, int team, const arch::Card& card) {
  constexpr double kLeastSecondsInFlight = 2.5e-6;
  const double in_flight = 1.0 * card.sm_count * kernel.tokens * kernel.token_bytes();
  return !kernel.wide() && !kernel.quantised() && team == 1 && !problem.batch_invariant() && !problem.rereads &&
         in_flight >= kLeastSecondsInFlight * card.attainable.memory_bytes;
}

// The host does not know the lengths, so a tiling is judged by the product of its times on short to long contexts.
// A sparse call's lists are usually full.
double score(const DecodeClass& problem, const arch::Card& card, const DecodeTiling& tiling) {
  if (problem.sparse()) return estimate_us(problem, tiling, card, problem.topk);
  double product = 1;
  for (const double context : {512, 2048, 8192, 32768}) product *= estimate_us(problem, tiling, card, context);
  return product;
}

}  // namespace

device::Tiling with_most_q_atoms(device::Tiling kernel) {
  kernel.q_atoms = kernel.atoms();
  while (kernel.q_atoms > 1 && kernel.loader_registers() < kernel.least_loader_registers()) --kernel.q_atoms;
  return kernel;
}

device::Tiling wide_kernel(device::Tiling kernel, int cluster) {
  if (kernel.keeps_fp8()) return transposed_kernel(kernel, device::kMmaRows);
  kernel.rows = device::kMmaRows;
  kernel.tokens = kernel.latent > 256 ? 48 : 64;
  kernel.cluster = cluster;
  return with_most_stages(with_most_q_atoms(kernel));
}

std::vector<device::Tiling> default_kernels(const DecodeClass& problem) {
  const device::Tiling base = kernel_for(problem, problem.fits_tma);
  std::vector kernels{transposed_kernel(base, 16), transposed_kernel(base, 32), wide_kernel(base, 1)};
  // From L2 or with few tiles, such a block is bound by its own pace, and half the rows take less of its time.
  const bool sets_pace = base.quantised() ? problem.sparse() && base.keeps_fp8() : problem.rereads;
  if (sets_pace && problem.rows() <= device::kAtomRows) kernels.push_back(transposed_kernel(base, device::kAtomRows));
  if (problem.fits_tma) kernels.push_back(wide_kernel(base, 2));
  return kernels;
}

int default_overhead(const device::Tiling& kernel) {
  return kernel.rows == device::kMmaRows ? 128 : 32 + 2 * kernel.rows;
}

std::vector<int> useful_teams(const DecodeClass& problem, const device::Tiling& kernel) {
  const int blocks = sm90::ceil_div(problem.rows(), kernel.rows);
  std::vector<int> teams;
  for (int team = kernel.cluster; team <= std::min(blocks, kMaxTeam); team += kernel.cluster) {
    const int smaller = team - kernel.cluster;
    if (smaller == 0 || sm90::ceil_div(blocks, team) < sm90::ceil_div(blocks, smaller)) teams.push_back(team);
  }
  return teams;
}

double estimate_us(const DecodeClass& problem, const DecodeTiling& tiling, const arch::Card& card, double context,
                   const Costs& costs) {
  constexpr double kMostTokens = 1 << 20;  // about what one layer's cache holds on a card
  constexpr int kTypicalBatch = 32;
  constexpr int kMostBlocksCharged = 8;
  const device::Tiling& kernel = tiling.kernel;
  const int batch = problem.batch_invariant() ? kTypicalBatch : problem.batch;
  const double tokens = std::min(context * batch * problem.kv_heads, kMostTokens);
  const int passes = sm90::ceil_div(problem.rows(), tiling.team * kernel.rows);
  const int team_count = card.sm_count / tiling.team;
  const double pass_us = 1e6 * tokens * kernel.token_bytes() / card.attainable.memory_bytes;
  // Without multicast, each block of a sparse team takes every token from L2.
  const double memory_us = passes * pass_us * (problem.sparse() ? std::max(1.0, tiling.team / costs.l2_over_dram) : 1);
  const double compute_us = 1e-3 * passes * tokens * compute_ns(kernel, tiling.team, card, costs) / team_count;
  return overlapped(costs.overlap, {memory_us, compute_us}) + costs.rereading * (passes - 1) * pass_us +
         costs.fixed_us + (kernel.cluster > 1 ? costs.fixed_cluster_us : 0) + costs.fixed_per_row_us * kernel.rows +
         costs.fixed_per_block_us * std::min(tiling.team, kMostBlocksCharged);
}

std::vector<DecodeTiling> default_contenders(const DecodeClass& problem, const arch::Card& card) {
  std::vector<DecodeTiling> tilings;
  for (const device::Tiling& kernel : default_kernels(problem)) {
    for (const int team : useful_teams(problem, kernel)) {
      if (team <= card.sm_count)
        tilings.push_back({kernel, team, default_overhead(kernel), gains_by_pacing(problem, kernel, team, card)});
    }
  }
  return tilings;
}

DecodeTiling choose_tiling(const DecodeClass& problem, const arch::Card& card) {
  std::vector<DecodeTiling> tilings = default_contenders(problem, card);
  const auto by_score = [&](const DecodeTiling& tiling) { return score(problem, card, tiling); };
  if (problem.sparse()) return std::ranges::min(tilings, {}, by_score);
  // A few microseconds gained on short contexts are not worth a large loss on a very long one.
  constexpr double kVeryLong = 131072;
  constexpr double kLargestLoss = 1.2;
  const auto very_long_us = [&](const DecodeTiling& tiling) { return estimate_us(problem, tiling, card, kVeryLong); };
  const double limit = kLargestLoss * very_long_us(std::ranges::min(tilings, {}, very_long_us));
  std::erase_if(tilings, [&](const DecodeTiling& tiling) { return very_long_us(tiling) > limit; });
  return std::ranges::min(tilings, {}, by_score);
}

}  // namespace ridgeline::ops::mla
