#include "ops/mla/decode_model.hpp"

#include <algorithm>
#include <cmath>

#include "ops/tensor_rate.hpp"

namespace ridgeline::ops::mla {
namespace {

device::Tiling with_most_stages(device::Tiling kernel) {
  kernel.stages = 4;
  const std::size_t limit = arch::find_architecture(90).shared_bytes_per_block;
  while (static_cast<std::size_t>(kernel.shared_bytes()) > limit) --kernel.stages;
  return kernel;
}

device::Tiling narrow_kernel(device::Tiling kernel, int rows) {
  kernel.rows = rows;
  kernel.tokens = device::kMmaRows;
  kernel.cluster = 1;
  return with_most_stages(kernel);
}

device::Tiling wide_kernel(device::Tiling kernel, int cluster) {
  kernel.rows = device::kMmaRows;
  kernel.tokens = kernel.latent > 256 ? 48 : 64;
  kernel.cluster = cluster;
  return with_most_stages(with_most_q_atoms(kernel));
}

// The figures below were fitted on an H100 SXM.

// What a block needs for a token when arithmetic is the limit, at the clocks that the power limit then allows.
double compute_ns(const device::Tiling& kernel, const arch::Card& card) {
  constexpr double kFittedWidth = 576;
  const double conversion_ns = kernel.staged() ? 14 : kernel.quantised() ? 9 : 0;
  const double tensor_ns = kernel.rows / 3.5;  // which is also what the datasheet's rate gives
  const double fitted_ns = kernel.wide() ? (kernel.cluster > 1 ? 26.5 : 27.5) : 14.1 + tensor_ns;
  const double ns = fitted_ns + tensor_ns * (tensor_slowdown(card) - 1);
  return (ns + conversion_ns) * (kernel.latent + kernel.rope) / kFittedWidth;
}

// Start-up, the last tile, the partial results and the merge.
double fixed_us(const device::Tiling& kernel, int team) { return 4.0 + 0.14 * kernel.rows + 0.5 * std::min(team, 8); }

double estimate_us(const DecodeClass& problem, const arch::Card& card, const DecodeTiling& tiling, double context) {
  constexpr double kMostTokens = 1 << 20;  // about what one layer's cache holds on a card
  constexpr int kTypicalBatch = 32;
  constexpr double kOverlap = 7;      // the power of the norm that stands for max(): overlap is never perfect
  constexpr double kRereading = 0.2;  // of its time, since DRAM's power comes out of the tensor cores'
  const int batch = problem.batch_invariant() ? kTypicalBatch : problem.batch;
  const double tokens = std::min(context * batch * problem.kv_heads, kMostTokens);
  const int passes = sm90::ceil_div(problem.rows(), tiling.team * tiling.kernel.rows);
  const int team_count = card.sm_count / tiling.team;
  const double pass_us = 1e6 * tokens * tiling.kernel.token_bytes() / card.attainable.memory_bytes;
  // Without multicast, each block of a sparse team takes every token from L2.
  constexpr double kL2OverDram = 1.7;
  const double memory_us = passes * pass_us * (problem.sparse() ? std::max(1.0, tiling.team / kL2OverDram) : 1);
  const double compute_us = 1e-3 * passes * tokens * compute_ns(tiling.kernel, card) / team_count;
  return std::pow(std::pow(memory_us, kOverlap) + std::pow(compute_us, kOverlap), 1 / kOverlap) +
         kRereading * (passes - 1) * pass_us + fixed_us(tiling.kernel, tiling.team);
}

// One large tile on its way to every SM keeps DRAM busy, and more only let some SMs fall behind. Fixed parts may leave
// most SMs idle, and a team's blocks have no time to spare. Nor has a block whose tokens come from L2.
bool gains_by_pacing(const DecodeClass& problem, const device::Tiling& kernel, int team) {
  constexpr int kLargeTileBytes = 64 * 1024;
  return !kernel.wide() && team == 1 && !problem.batch_invariant() && !problem.rereads &&
         kernel.tokens * kernel.token_bytes() >= kLargeTileBytes;
}

// The host does not know the lengths, so a tiling is judged by the product of its times on short to long contexts.
// A sparse call's lists are usually full.
double score(const DecodeClass& problem, const arch::Card& card, const DecodeTiling& tiling) {
  if (problem.sparse()) return estimate_us(problem, card, tiling, problem.topk);
  double product = 1;
  for (const double context : {512, 2048, 8192, 32768}) product *= estimate_us(problem, card, tiling, context);
  return product;
}

}  // namespace

device::Tiling with_most_q_atoms(device::Tiling kernel) {
  kernel.q_atoms = kernel.atoms();
  while (kernel.q_atoms > 1 && kernel.loader_registers() < kernel.least_loader_registers()) --kernel.q_atoms;
  return kernel;
}

std::vector<device::Tiling> default_kernels(const DecodeClass& problem) {
  const device::Tiling base = kernel_for(problem, problem.fits_tma);
  std::vector kernels{narrow_kernel(base, 16), narrow_kernel(base, 32), wide_kernel(base, 1)};
  if (problem.fits_tma) kernels.push_back(wide_kernel(base, 2));
  return kernels;
}

int default_overhead(const device::Tiling& kernel) { return kernel.wide() ? 192 : 32 + 2 * kernel.rows; }

std::vector<int> useful_teams(const DecodeClass& problem, const device::Tiling& kernel) {
  const int blocks = sm90::ceil_div(problem.rows(), kernel.rows);
  std::vector<int> teams;
  for (int team = kernel.cluster; team <= std::min(blocks, kMaxTeam); team += kernel.cluster) {
    const int smaller = team - kernel.cluster;
    if (smaller == 0 || sm90::ceil_div(blocks, team) < sm90::ceil_div(blocks, smaller)) teams.push_back(team);
  }
  return teams;
}

DecodeTiling choose_tiling(const DecodeClass& problem, const arch::Card& card) {
  std::vector<DecodeTiling> tilings;
  for (const device::Tiling& kernel : default_kernels(problem)) {
    for (const int team : useful_teams(problem, kernel)) {
      if (team <= card.sm_count)
        tilings.push_back({kernel, team, default_overhead(kernel), gains_by_pacing(problem, kernel, team)});
    }
  }
  const auto by_score = [&](const DecodeTiling& tiling) { return score(problem, card, tiling); };
  if (problem.sparse()) return std::ranges::min(tilings, {}, by_score);
  // A few microseconds gained on short contexts are not worth a large loss on a very long one.
  constexpr double kVeryLong = 131072;
  constexpr double kLargestLoss = 1.2;
  const auto very_long_us = [&](const DecodeTiling& tiling) { return estimate_us(problem, card, tiling, kVeryLong); };
  const double limit = kLargestLoss * very_long_us(std::ranges::min(tilings, {}, very_long_us));
  std::erase_if(tilings, [&](const DecodeTiling& tiling) { return very_long_us(tiling) > limit; });
  return std::ranges::min(tilings, {}, by_score);
}

}  // namespace ridgeline::ops::mla
