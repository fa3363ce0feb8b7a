// The op `index_topk`: for each chunk of query tokens, one launch scores and one selects.
#include <algorithm>

#include "gpu/tensor_map.hpp"
#include "ops/indexer/cache.hpp"
#include "ops/indexer/tiling.hpp"

namespace ridgeline {
namespace ops::indexer {
namespace {

using runtime::Refuser, runtime::stride_bytes;

/// Equal chunks of the query tokens, whose scores take turns in the workspace.
struct Chunks {
  std::int64_t stride;
  std::int32_t rows;

  Chunks(const IndexTopK& c, const IndexTiling& tiling)
      : stride(sm90::round_up<std::int64_t>(std::max<std::int64_t>(width_of(c), 1), kernels::kStageKeys)) {
    const std::int64_t fit = (std::int64_t{tiling.scores_mb} << 20) / (stride * std::int64_t{sizeof(float)});
    const std::int64_t group = std::clamp<std::int64_t>(fit, 1, tiling.score.block_queries());
    const std::int64_t most = std::clamp<std::int64_t>(fit, 1, kernels::kMaxRows) / group * group;
    const std::int64_t tokens = std::max(c.tokens, 1);
    rows = static_cast<std::int32_t>(
        std::min(sm90::round_up(sm90::ceil_div(tokens, sm90::ceil_div(tokens, most)), group), tokens));
  }

  [[nodiscard]] std::size_t bytes() const { return sizeof(float) * rows * stride; }
};

gpu::LaunchShape score_shape(const kernels::ScoreTiling& tiling, int sm_count) {
  return {.grid = {static_cast<std::uint32_t>(sm_count)},
          .block = {static_cast<std::uint32_t>(tiling.threads())},
          .shared_bytes = static_cast<std::size_t>(tiling.shared_bytes()),
          .dependent_launch = true};
}

/// A box is as large a power of two as divides a page and a stage. Its scales must fill whole chunks.
int box_shift(const IndexCache& cache) {
  const int shift = std::countr_zero(static_cast<unsigned>(cache.page_size | kernels::kStageKeys));
  return (sizeof(float) << shift) >= sm90::kChunkBytes && alignment_of(cache) >= sm90::kChunkBytes ? shift : -1;
}

kernels::ScoreMaps<gpu::TensorMap> maps_of(const IndexTopK& c, const kernels::ScoreTiling& tiling) {
  using Axis = std::array<std::int64_t, 3>;  // extent, stride, box
  const auto map = [](const void* base, Axis inner, Axis outer) {
    const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
    return gpu::encode_tensor_map(
        {.base = base,
         .element = DataType::uint8,
         .rank = 3,
         .extents = {kernels::kKeyBytes, wide(inner[0]), wide(outer[0])},
         .stride_bytes = {0, wide(inner[1]), wide(stride_bytes(outer[1], outer[0], 1))},
         .box = {kernels::kKeyBytes, static_cast<std::uint32_t>(inner[2]), static_cast<std::uint32_t>(outer[2])},
         .swizzle = gpu::Swizzle::bytes_128});
  };
  const gpu::TensorMap q =
      map(c.q, {c.heads, c.q_head_stride, c.heads}, {c.tokens, c.q_token_stride, tiling.block_queries()});
  const int shift = box_shift(c.cache);
  if (shift < 0) return {q, q};
  return {q, map(c.cache.data, {c.cache.page_size, kernels::kKeyBytes, 1 << shift},
                 {c.cache.pages, c.cache.page_stride, 1})};
}

struct IndexTopKOp {
  using Call = IndexTopK;
  static constexpr std::string_view kName = "index_topk";
  static constexpr std::string_view kStoredAs = "index-topk";

  struct Ready {
    IndexTiling tiling;
    gpu::Kernel score;
    Selection selection;
    int sm_count = 0;
  };

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis, runtime::kVectors;
    const auto tokens = [&](std::int64_t* stride) {
      return Axis{"tokens", c.tokens, stride, runtime::Form::flattened};
    };
    DataType type = e4m3;
    v.in("q", c.q, {type, {e4m3, uint8}},
         {tokens(&c.q_token_stride), {"heads", c.heads, &c.q_head_stride}, {"width", std::int64_t{kernels::kKeyBytes}}},
         kVectors | runtime::kForward);
    v.in("weights", c.weights, fp32, {tokens(&c.weights_stride), {"heads", c.heads}}, kVectors);
    list_cache(v, c.cache, runtime::Access::read);
    v.in("block_table", c.block_table, int32, {{"batch", c.batch, &c.table_stride}, {"table_pages", c.table_pages}});
    v.in("lengths", c.lengths, int32, {tokens(nullptr)});
    v.in("cu_seqlens_q", c.cu_seqlens_q, int32, {{"batch + 1", {c.batch, 1}}}, runtime::kOptional);
    v.out("out", c.out, int32, {tokens(&c.out_stride), {"topk", c.topk}});
    v.scalar("topk", c.topk);
    v.scalar("positions", c.positions);
  }

  static void check(const Call& c, const Refuser& refuse) {
    check_heads(c.heads, refuse);
    check_topk(c.topk, refuse);
    check_cache(c.cache, refuse);
    if (width_of(c) > kMaxWidth)
      refuse("block_table has room for {} tokens per request; that must be at most 2^24.", width_of(c));
    if (c.cu_seqlens_q == nullptr && c.tokens > 0 && (c.batch < 1 || c.tokens % c.batch != 0)) {
      refuse("block_table has {} rows, which does not divide the {} query tokens. Pass cu_seqlens_q.", c.batch,
             c.tokens);
    }
  }

  static void check_tensors(const Call& c, const Refuser& refuse) { check_alignment(c.cache, refuse); }
  static bool is_empty(const Call& c) { return c.tokens == 0; }

  static IndexClass class_of(const Call& c) { return IndexClass::of(c); }
  static std::string class_name(const Call& c) { return class_of(c).to_string(); }
  static std::vector<plan::Tiling> tilings(const Call& c) { return IndexTiling::all(class_of(c)); }
  static plan::Tiling default_tiling(const Call& c, const arch::Card& card) {
    return IndexTiling::choose(class_of(c), card).named();
  }
  static runtime::Refusal refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture) {
    return IndexTiling::refusal(class_of(c), tiling, architecture);
  }
  static std::vector<compile::Variant> shipped() { return IndexTiling::shipped(); }

  static plan::Plan plan(const Call& c, const plan::Tiling& named, const arch::Card& card) {
    const IndexTiling tiling = IndexTiling::of(class_of(c), named);
    const Chunks chunks(c, tiling);
    return {named,
            {{score_variant(tiling.score), score_shape(tiling.score, card.sm_count), true},
             {tiling.select.variant(), tiling.select.shape(chunks.rows, static_cast<std::int32_t>(width_of(c)))}},
            chunks.bytes()};
  }

  static Ready ready(const Call& c, const plan::Prepared& prepared) {
    const IndexTiling tiling = IndexTiling::of(class_of(c), prepared.plan.tiling);
    return {tiling,
            prepared.kernels[0],
            {tiling.select, prepared.kernels[1]},
            static_cast<int>(prepared.plan.launches[0].shape.grid.x)};
  }

  static void launch(const Call& c, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
    const Chunks chunks(c, ready.tiling);
    kernels::Rows rows{.queries = attention::Ragged::of(c.cu_seqlens_q, c.batch, c.tokens),
                       .lengths = c.lengths,
                       .width = static_cast<std::int32_t>(width_of(c)),
                       .topk = c.topk,
                       .scores = static_cast<float*>(allocate(chunks.bytes()).data),
                       .scores_stride = chunks.stride,
                       .table = c.block_table,
                       .table_stride = stride_bytes(c.table_stride, c.batch, 1)};
    const bool scores = rows.width > c.topk;
    const auto maps = scores ? maps_of(c, ready.tiling.score) : kernels::ScoreMaps<gpu::TensorMap>{};
    for (; rows.first_token < c.tokens; rows.first_token += rows.count) {
      rows.count = std::min(chunks.rows, c.tokens - rows.first_token);
      if (scores) {
        const kernels::ScoreParams params{rows,
                                          cache_of(c.cache),
                                          box_shift(c.cache),
                                          c.weights,
                                          stride_bytes(c.weights_stride, c.tokens, 1),
                                          sm90::Divisor::of(ready.sm_count)};
        gpu::launch(ready.score, score_shape(ready.tiling.score, ready.sm_count), stream, params, maps);
      }
      kernels::SelectParams params{.rows = rows,
                                   .follows_score = scores,
                                   .page_size = sm90::Divisor::of(c.cache.page_size),
                                   .out = c.out,
                                   .out_stride = stride_bytes(c.out_stride, c.tokens, 1)};
      if (c.positions) params.rows.table = nullptr;
      ready.selection.launch(params, stream);
    }
  }
};

using IndexRuntime = runtime::Runtime<IndexTopKOp>;
const IndexRuntime kIndexTopK;

}  // namespace
}  // namespace ops::indexer

std::size_t index_topk_workspace_bytes(const IndexTopK& call) {
  using ops::indexer::Chunks, ops::indexer::IndexRuntime, ops::indexer::IndexTopKOp;
  IndexTopK checked = call;
  IndexRuntime::check(checked, runtime::Scope::shapes);
  return IndexTopKOp::is_empty(call) ? 0 : Chunks(call, IndexRuntime::ready_for(call).tiling).bytes();
}

void index_topk(const IndexTopK& call, Workspace workspace, Stream stream) {
  ops::indexer::IndexRuntime::enqueue(call, workspace, stream);
}

}  // namespace ridgeline
