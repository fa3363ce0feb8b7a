// The tilings of `index_topk`, and the classes of calls that share one.
#pragma once

#include "ops/indexer/selection.hpp"
#include "ridgeline/indexer.hpp"

namespace ridgeline::ops::indexer {

/// The most keys that a token can see.
inline std::int64_t width_of(const IndexTopK& call) {
  return call.cache.pages > 0 ? std::int64_t{call.table_pages} * call.cache.page_size : 0;
}

struct IndexClass {
  std::int32_t heads = 0;
  std::uint32_t q_len = 0;  ///< A request's mean, rounded up to a power of two, and at most a block's queries.
  SelectClass select;

  static IndexClass of(const IndexTopK& call);
  [[nodiscard]] std::string to_string() const;
  auto operator<=>(const IndexClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

struct IndexTiling {
  kernels::ScoreTiling score{};
  SelectTiling select;
  int scores_mb = 0;  ///< Rows are scored and selected in chunks, whose scores take up to so many MiB.

  static IndexTiling of(const IndexClass& kind, const plan::Tiling& named);
  static IndexTiling choose(const IndexClass& kind, const arch::Card& card);
  static std::vector<plan::Tiling> all(const IndexClass& kind);
  static runtime::Refusal refusal(const IndexClass& kind, const plan::Tiling& named,
                                  const arch::Architecture& architecture);
  static std::vector<compile::Variant> shipped();

  [[nodiscard]] plan::Tiling named() const;
};

compile::Variant score_variant(const kernels::ScoreTiling& tiling);

}  // namespace ridgeline::ops::indexer
