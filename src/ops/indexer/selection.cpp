#include "ops/indexer/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace ridgeline::ops::indexer {
namespace {

constexpr std::array kThreadCounts{512, 1024};
/// What leaves room for two blocks on an SM, and for one.
constexpr std::array kKeptKb{76, 190};

}  // namespace

SelectClass SelectClass::of(std::int32_t rows, std::int32_t width) {
  constexpr std::int32_t kManyRows = 512;
  return {std::bit_ceil(static_cast<std::uint32_t>(std::min(rows, kManyRows))),
          std::bit_ceil(static_cast<std::uint32_t>(width))};
}

std::string SelectClass::to_string() const { return fmt::format("rows~{} width<={}", rows, width); }

SelectTiling SelectTiling::of(const plan::Tiling& named) {
  const auto at = [&](std::size_t index) { return static_cast<int>(named.at(kRanges.at(index).name)); };
  return {at(0), at(1), at(2)};
}

plan::Tiling SelectTiling::added_to(plan::Tiling named) const {
  named.set(kRanges[0].name, threads);
  named.set(kRanges[1].name, blocks);
  named.set(kRanges[2].name, kept_kb);
  return named;
}

SelectTiling SelectTiling::choose(SelectClass kind, const arch::Card& card) {
  const auto at_most = [](std::uint32_t blocks, std::uint32_t most) {
    return static_cast<int>(std::bit_floor(std::clamp(blocks, 1U, most)));
  };
  constexpr std::uint32_t kLongSlice = 32768;
  constexpr std::uint32_t kShortSlice = 8192;
  const auto sms = static_cast<std::uint32_t>(card.sm_count);
  if (kind.rows > sms) return {kThreadCounts[0], at_most(kind.width / kLongSlice, 4), kKeptKb[0]};
  // Clusters of more than two blocks do not fit on all of a card's SMs.
  const std::uint32_t room = std::max(3 * sms / 4 / kind.rows, std::min(sms / kind.rows, 2U));
  const int blocks = at_most(std::min(room, kind.width / kernels::kSoloScores), kernels::kMaxSelectBlocks);
  return {kThreadCounts[kind.width > kShortSlice * blocks ? 1 : 0], blocks, kKeptKb[1]};
}

std::vector<SelectTiling> SelectTiling::all() {
  std::vector<SelectTiling> all;
  for (const int threads : kThreadCounts) {
    for (int blocks = 1; blocks <= kernels::kMaxSelectBlocks; blocks *= 2) {
      for (const int kept_kb : kKeptKb) all.push_back({threads, blocks, kept_kb});
    }
  }
  return all;
}

std::vector<compile::Variant> SelectTiling::shipped() {
  return {SelectTiling{kThreadCounts[0]}.variant(), SelectTiling{kThreadCounts[1]}.variant()};
}

runtime::Refusal SelectTiling::refusal(const arch::Architecture& architecture) const {
  if (auto why = arch::feature_refusal(architecture, {arch::Feature::clusters, arch::Feature::dependent_launch}))
    return why;
  if (const std::size_t bytes = shape(1, kMaxWidth).shared_bytes; bytes > architecture.shared_bytes_per_block) {
    return fmt::format("selection needs {} bytes of shared memory, and a block has {}. Lower kept_kb.", bytes,
                       architecture.shared_bytes_per_block);
  }
  return std::nullopt;
}

compile::Variant SelectTiling::variant() const {
  return {"indexer/select.cuh", fmt::format("ridgeline::indexer::select<{}>", threads)};
}

gpu::LaunchShape SelectTiling::shape(std::int32_t rows, std::int32_t width) const {
  const std::int32_t slice = std::max(sm90::ceil_div(width, blocks), std::min(width, kernels::kSoloScores));
  const std::int32_t kept_bytes = std::min(sm90::round_up(4 * slice, sm90::kChunkBytes), kept_kb * 1024);
  return {.grid = {static_cast<std::uint32_t>(blocks), static_cast<std::uint32_t>(std::max(rows, 1))},
          .block = {static_cast<std::uint32_t>(threads)},
          .cluster = {static_cast<std::uint32_t>(blocks)},
          .shared_bytes = static_cast<std::size_t>(kernels::kSelectBytes + kept_bytes),
          .dependent_launch = true};
}

void Selection::launch(kernels::SelectParams params, Stream stream) const {
  const gpu::LaunchShape shape = tiling.shape(params.rows.count, params.rows.width);
  params.blocks = tiling.blocks;
  params.kept_vectors = static_cast<std::int32_t>(shape.shared_bytes - kernels::kSelectBytes) / sm90::kChunkBytes;
  gpu::launch(kernel, shape, stream, params);
}

void check_topk(std::int32_t topk, const runtime::Refuser& refuse) {
  if (topk < 1 || topk > kernels::kMaxTopK) refuse("topk is {}; it must be from 1 to 4,096.", topk);
}

}  // namespace ridgeline::ops::indexer
