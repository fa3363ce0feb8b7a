#include "ops/indexer/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace ridgeline::ops::indexer {
namespace {

constexpr std::array kThreadCounts{256, 512, 1024};

/// An SM's registers hold 1,024 of these threads, and its shared memory is divided among their blocks.
int most_kept_kb(int threads) {
  constexpr int kSharedKb = 228;
  return kSharedKb * threads / kernels::kMaxSelectThreads - 2 - kernels::select_bytes(threads) / 1024;
}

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
  const auto sms = static_cast<std::uint32_t>(card.sm_count);
  const auto with = [](int threads, int blocks) { return SelectTiling{threads, blocks, most_kept_kb(threads)}; };
  if (kind.rows > sms) return with(kind.width < kLongSlice ? 256 : 512, at_most(kind.width / kLongSlice, 4));
  // Clusters of more than two blocks do not fit on all of a card's SMs.
  const std::uint32_t room = std::max(3 * sms / 4 / kind.rows, std::min(sms / kind.rows, 2U));
  const int blocks = at_most(std::min(room, kind.width / kernels::kSoloScores), kernels::kMaxSelectBlocks);
  // Smaller blocks fit beside those that score, and so start early.
  return with(kind.width / blocks >= kLongSlice && blocks <= 2 ? 1024 : 512, blocks);
}

std::vector<SelectTiling> SelectTiling::all() {
  std::vector<SelectTiling> all;
  for (const int threads : kThreadCounts) {
    for (int blocks = 1; blocks <= kernels::kMaxSelectBlocks; blocks *= 2)
      all.push_back({threads, blocks, most_kept_kb(threads)});
  }
  return all;
}

std::vector<compile::Variant> SelectTiling::shipped() {
  std::vector<compile::Variant> variants;
  variants.reserve(kThreadCounts.size());
  for (const int threads : kThreadCounts) variants.push_back(SelectTiling{threads}.variant());
  return variants;
}

runtime::Refusal SelectTiling::refusal(const arch::Architecture& architecture) const {
  if (auto why = arch::feature_refusal(architecture, {arch::Feature::clusters, arch::Feature::dependent_launch}))
    return why;
  if (!std::has_single_bit(static_cast<unsigned>(threads)))
    return fmt::format("select_threads={} is not a power of two.", threads);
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
          .shared_bytes = static_cast<std::size_t>(kernels::select_bytes(threads) + kept_bytes),
          .dependent_launch = true};
}

void Selection::launch(kernels::SelectParams params, Stream stream) const {
  const gpu::LaunchShape shape = tiling.shape(params.rows.count, params.rows.width);
  params.blocks = sm90::Divisor::of(tiling.blocks);
  params.kept_vectors =
      static_cast<std::int32_t>(shape.shared_bytes - kernels::select_bytes(tiling.threads)) / sm90::kChunkBytes;
  gpu::launch(kernel, shape, stream, params);
}

void check_topk(std::int32_t topk, const runtime::Refuser& refuse) {
  if (topk < 1 || topk > kernels::kMaxTopK) refuse("topk is {}; it must be from 1 to 4,096.", topk);
}

}  // namespace ridgeline::ops::indexer
