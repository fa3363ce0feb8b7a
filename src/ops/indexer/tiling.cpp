#include "ops/indexer/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace ridgeline::ops::indexer {
namespace {

using kernels::ScoreTiling;

/// The largest N of a wgmma.
constexpr int kMaxColumns = 256;
constexpr int kMaxScoresMb = 240;

constexpr auto kRanges = std::to_array<runtime::Range>({{"queries", 1, 8, 1},
                                                        {"shares_keys", 0, 1, 1},
                                                        {"stages", 2, 12, 1},
                                                        {"scores_mb", 1, kMaxScoresMb, 1},
                                                        SelectTiling::kRanges[0],
                                                        SelectTiling::kRanges[1],
                                                        SelectTiling::kRanges[2]});

ScoreTiling choose_score(int heads, int q_len) {
  const int queries = std::min(q_len, kMaxColumns / heads);
  const bool shares_keys = q_len > queries;
  return {heads, queries, shares_keys, shares_keys ? 4 : 5};
}

}  // namespace

IndexClass IndexClass::of(const IndexTopK& call) {
  const std::int32_t mean = call.tokens > 0 ? (call.tokens - 1) / std::max(call.batch, 1) + 1 : 1;
  return {call.heads,
          std::bit_ceil(static_cast<std::uint32_t>(std::min(mean, kernels::kConsumers * kMaxColumns / call.heads))),
          SelectClass::of(call.tokens, static_cast<std::int32_t>(width_of(call)))};
}

std::string IndexClass::to_string() const { return fmt::format("heads={} q~{} {}", heads, q_len, select.to_string()); }

IndexTiling IndexTiling::of(const IndexClass& kind, const plan::Tiling& named) {
  const auto at = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  return {{kind.heads, at("queries"), at("shares_keys") != 0, at("stages")}, SelectTiling::of(named), at("scores_mb")};
}

plan::Tiling IndexTiling::named() const {
  return select.added_to({{"queries", score.queries},
                          {"shares_keys", score.shares_keys ? 1 : 0},
                          {"stages", score.stages},
                          {"scores_mb", scores_mb}});
}

IndexTiling IndexTiling::choose(const IndexClass& kind, const arch::Card& card) {
  return {choose_score(kind.heads, static_cast<int>(kind.q_len)), SelectTiling::choose(kind.select, card),
          kMaxScoresMb};
}

std::vector<plan::Tiling> IndexTiling::all(const IndexClass& kind) {
  std::vector<plan::Tiling> all;
  for (int queries = 1; queries <= std::min<int>(static_cast<int>(kind.q_len), kMaxColumns / kind.heads);
       queries *= 2) {
    for (const bool shares_keys : {false, true}) {
      if (shares_keys && std::cmp_equal(queries, kind.q_len)) continue;
      for (int stages = 3; stages <= 8; ++stages) {
        for (const SelectTiling& select : SelectTiling::all())
          all.push_back(IndexTiling{{kind.heads, queries, shares_keys, stages}, select, kMaxScoresMb}.named());
      }
    }
  }
  return all;
}

runtime::Refusal IndexTiling::refusal(const IndexClass& kind, const plan::Tiling& named,
                                      const arch::Architecture& architecture) {
  if (auto why = arch::feature_refusal(architecture, {arch::Feature::wgmma, arch::Feature::tma})) return why;
  if (auto why = runtime::range_refusal(kRanges, named)) return why;
  const auto [score, select, scores_mb] = of(kind, named);
  if (!std::has_single_bit(static_cast<unsigned>(score.queries)) || score.queries * score.heads > kMaxColumns) {
    return fmt::format("queries={} is not a power of two up to {}.", score.queries, kMaxColumns / score.heads);
  }
  if (std::cmp_greater(score.shared_bytes(), architecture.shared_bytes_per_block)) {
    return fmt::format("scoring needs {} bytes of shared memory, and a block has {}. Lower stages or queries.",
                       score.shared_bytes(), architecture.shared_bytes_per_block);
  }
  return select.refusal(architecture);
}

std::vector<compile::Variant> IndexTiling::shipped() {
  std::vector<compile::Variant> variants;
  for (const int heads : {32, 64}) {
    for (int q_len = 1; q_len * heads <= kernels::kConsumers * kMaxColumns; q_len *= 2)
      variants.push_back(score_variant(choose_score(heads, q_len)));
  }
  return variants;
}

compile::Variant score_variant(const ScoreTiling& t) {
  return {"indexer/score.cuh",
          fmt::format("ridgeline::indexer::score<ridgeline::indexer::ScoreTiling{{{}, {}, {}, {}}}>", t.heads,
                      t.queries, t.shares_keys, t.stages)};
}

}  // namespace ridgeline::ops::indexer
