// The ops `mla_decode_values` and `mla_sparse_values`: a layer's absorbed attention, with its output taken to v's
// space. The kernel just before them must write none of the page table, the lengths and `q_starts`.
#include <fmt/format.h>

#include <bit>

#include "ops/gemm/rows.hpp"
#include "ops/layers/head_product.hpp"
#include "ops/mla/cache_operand.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/sparse.hpp"

namespace ridgeline::ops::layers {
namespace {

using kernels::MergedTokens, kernels::MergedValues, runtime::Access, runtime::kOptional;

constexpr mla::CacheValues kCachedValues{"q", DataType::bf16, kernels::kLatent + kernels::kRope};

struct Dense {
  using Op = mla::DecodeOp;
  static constexpr std::string_view kName = "mla_decode_values";

  static void list(Op::Call& c, runtime::Operands& v, std::int32_t& /*tokens*/) {
    const mla::CacheOperand cache(v, "cache", Access::read, c.cache, std::int64_t{1}, kCachedValues);
    v.in("block_table", c.table.data, DataType::int32, {{"batch", c.batch, &c.table.stride}, {"pages", c.table.width}});
    v.in("lengths", c.lengths, DataType::int32, {{"batch", c.batch}});
    v.in("q_starts", c.q_starts, DataType::int32, {{"batch + 1", std::int64_t{c.batch} + 1}}, kOptional);
    mla::list_scale(v, "cache_scale", c.cache.scale);
    v.scalar("max_q_len", c.max_q_len);
    cache.bind_layout(kCachedValues);
  }

  static void check(const Op::Call& c, std::int32_t tokens, const runtime::Refuser& refuse) {
    if (c.q_starts != nullptr && !c.max_q_len)
      refuse("q_starts needs max_q_len, a bound on the query tokens of one request.");
    if (c.q_starts == nullptr && tokens > 0 && (c.batch == 0 || tokens % c.batch != 0))
      refuse("{} requests cannot have equally many of {} tokens. Pass q_starts.", c.batch, tokens);
  }

  /// Returns the tokens from one request to the next, or 0 if `q_starts` places them.
  static std::int32_t place(Op::Call& c, std::int32_t tokens) {
    c.causal = true;
    c.q_tokens = tokens;
    c.q_len = c.q_starts != nullptr ? c.max_q_len.value_or(0) : tokens / std::max(c.batch, 1);
    return c.q_starts != nullptr ? 0 : c.q_len;
  }
};

struct Sparse {
  using Op = mla::SparseOp;
  static constexpr std::string_view kName = "mla_sparse_values";

  static void list(Op::Call& c, runtime::Operands& v, std::int32_t& tokens) {
    auto& [pool, indices, topk, lengths] = c.selection;
    const mla::CacheOperand cache(v, "cache", Access::read, pool, std::int64_t{1}, kCachedValues);
    v.in("indices", indices.data, DataType::int32, {{"tokens", tokens, &indices.token_stride}, {"topk", topk}});
    cache.bind_layout(kCachedValues);
  }

  static void check(const Op::Call& /*c*/, std::int32_t /*tokens*/, const runtime::Refuser& /*refuse*/) {}

  static std::int32_t place(Op::Call& c, std::int32_t tokens) {
    c.batch = 1;
    c.q_len = tokens;
    return 0;
  }
};

/// A block's columns in `project_values`.
constexpr int kColumns = 64;

/// The kernel after attention. With `turns` or `tokens` it takes the merge's place, and otherwise it follows the merge.
struct ValuesKernel {
  int turns = 0;   ///< of merge_values.cuh
  int tokens = 0;  ///< in a block of merge_tokens.cuh
  bool fp8 = false;

  auto operator<=>(const ValuesKernel&) const = default;  // NOLINT(modernize-use-nullptr): it has no pointer

  [[nodiscard]] bool merges() const { return turns > 0 || tokens > 0; }
  [[nodiscard]] compile::Variant variant() const {
    if (turns > 0) return {"layers/merge_values.cuh", fmt::format("ridgeline::layers::merge_values<{}>", turns)};
    if (tokens == 0) return {"layers/head_product.cuh", fmt::format("ridgeline::layers::project_values<{}>", kColumns)};
    return {"layers/merge_tokens.cuh",
            fmt::format("ridgeline::layers::merge_tokens<ridgeline::matmul::Weights::{}, {}>", fp8 ? "fp8" : "plain",
                        tokens)};
  }
};

/// The plan has only the last kernel. The attention's op chooses, ships and loads the others.
template <class Kind>
struct AttendOp : runtime::OneKernel<arch::Feature::wgmma> {
  using Attention = typename Kind::Op;
  struct Call {
    typename Attention::Call attention;
    std::int32_t tokens = 0;
    std::int32_t v_width = 0;
    kernels::Heads q{};
    kernels::Heads q_rope{};
    UpOperand up;
    kernels::Heads latent{};  ///< Scratch for attention's output. A token of no request keeps what it holds.
    kernels::Heads out{};
    char* quantised = nullptr;  ///< optional: `out` as `gemm` would quantise it, packed
    float* scales = nullptr;    ///< [blocks, tokens]
  };
  static constexpr std::string_view kName = Kind::kName;

  static void operands(Call& c, runtime::Operands& v) {
    std::int32_t& heads = c.attention.heads;
    list_heads(v, "q", Access::read, c.q, c.tokens, heads, std::int64_t{kernels::kLatent});
    list_heads(v, "q_rope", Access::read, c.q_rope, c.tokens, heads, std::int64_t{kernels::kRope});
    Kind::list(c.attention, v, c.tokens);
    c.up.list(v, 0);
    list_heads(v, "latent", Access::write, c.latent, c.tokens, heads, std::int64_t{kernels::kLatent});
    list_heads(v, "out", Access::write, c.out, c.tokens, heads, c.v_width);
    const std::int64_t width = std::int64_t{heads} * c.v_width;
    v.out("quantised", c.quantised, DataType::uint8, {{"tokens", c.tokens}, {"heads * v_width", width}},
          kOptional | runtime::kVectors);
    v.out("scales", c.scales, DataType::fp32,
          {{"heads * v_width / 128", width / kernels::kScaleBlock}, {"tokens", c.tokens}}, kOptional);
    v.scalar("v_width", c.v_width);
    v.scalar("softmax_scale", c.attention.softmax_scale);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    Kind::check(c.attention, c.tokens, refuse);
    Attention::check(Placed(c), refuse);
    refuse.unless_at_least("v_width", c.v_width, kColumns);
    refuse.unless_multiple("v_width", c.v_width, kColumns);
    c.up.check(c.attention.heads, c.v_width, refuse);
    if ((c.quantised != nullptr) != (c.scales != nullptr))
      refuse("quantised and scales go together; give both or neither.");
    if (c.quantised != nullptr) refuse.unless_multiple("v_width", c.v_width, kernels::kScaleBlock);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    Attention::check_tensors(Placed(c), refuse);
    if (c.quantised != nullptr && c.attention.heads > 1 && c.out.head_stride != c.v_width)
      refuse("to be quantised, the heads of out must lie side by side.");
  }

  static bool is_empty(const Call& c) { return c.tokens == 0; }

  static ValuesKernel class_of(const Call& c) {
    const Placed attention(c);
    // Attention is one launch at these sizes.
    constexpr std::int32_t kMostRequestsOrHeads = 1024;
    // With more, the blocks of merge_tokens.cuh take several waves, each of which loads the weights again.
    constexpr std::int64_t kMostMergedValues = 1 << 19;
    if (Attention::is_empty(attention) ||
        std::max({attention.batch, attention.q_len, attention.heads}) > kMostRequestsOrHeads ||
        std::int64_t{c.tokens} * attention.heads * c.v_width > kMostMergedValues)
      return {};
    if (c.tokens <= MergedValues::kMaxTokens && c.v_width <= MergedValues::kMaxWidth)
      return {.turns = sm90::ceil_div(c.v_width, MergedValues::kTurnColumns)};
    // A block has the fewest tokens with which each gets an SM.
    constexpr std::int32_t kMostBlocks = 128;
    const std::int32_t tiles = attention.heads * sm90::ceil_div(c.v_width, MergedTokens::kColumns);
    const auto wanted = static_cast<unsigned>(sm90::ceil_div(c.tokens, std::max(kMostBlocks / tiles, 1)));
    return {.tokens = std::min(static_cast<int>(std::bit_ceil(wanted)), MergedTokens::kMaxTokens),
            .fp8 = c.up.scales != nullptr};
  }

  static std::vector<compile::Variant> shipped() {
    std::vector variants{ValuesKernel{}.variant(), ValuesKernel{.turns = 1}.variant(),
                         ValuesKernel{.turns = 2}.variant()};
    for (int tokens = 1; tokens <= MergedTokens::kMaxTokens; tokens *= 2) {
      for (const bool fp8 : {true, false}) variants.push_back(ValuesKernel{.tokens = tokens, .fp8 = fp8}.variant());
    }
    return variants;
  }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& card) {
    return {{}, {{class_of(c).variant(), shape_for(c, class_of(c), card)}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& allocate, Stream stream) {
    const arch::Card& card = gpu::current_device().card;
    const ValuesKernel kind = class_of(c);
    const gpu::LaunchShape shape = shape_for(c, kind, card);
    Placed attention(c);
    const mla::OwnMerge merge = [&](const mla::device::Params& params) {
      const MergedValues values{up_of(c), c.latent, c.out, attention.request_tokens,
                                sm90::Divisor::of(c.v_width / MergedValues::kSlices)};
      if (kind.turns > 0) return gpu::launch(kernel, shape, stream, params, values);
      const bool discards =
          shape.grid.x == 1 && std::bit_cast<std::uintptr_t>(params.partials) % sm90::kSwizzleBytes == 0;
      gpu::launch(kernel, shape, stream, params, MergedTokens{values, c.tokens, discards, quantising(c)});
    };
    attention.chain = {.constant_batch = true, .merge = kind.merges() ? &merge : nullptr};
    if (!Attention::is_empty(attention))
      Attention::launch(attention, runtime::Runtime<Attention>::ready_for(attention), allocate, stream);
    if (!kind.merges()) gpu::launch(kernel, shape, stream, product_of(c, card));
    if (c.quantised != nullptr && kind.tokens == 0) gemm::prologue_pass(quantising(c), DataType::bf16).enqueue(stream);
  }

 private:
  /// The attention's own call.
  struct Placed : Attention::Call {
    std::int32_t request_tokens;

    explicit Placed(const Call& c) : Attention::Call(c.attention), request_tokens(Kind::place(*this, c.tokens)) {
      const auto set = [&](auto& rows, const kernels::Heads& heads) {
        rows = {heads.data, heads.token_stride * request_tokens, heads.token_stride, heads.head_stride};
      };
      set(this->q, c.q);
      set(this->q_rope, c.q_rope);
      set(this->out, c.latent);
    }
  };

  static kernels::UpProjection up_of(const Call& c) {
    return {c.up.weights, c.up.scales, c.up.rows / c.attention.heads - c.v_width, c.v_width};
  }

  static kernels::HeadProduct product_of(const Call& c, const arch::Card& card) {
    return tiled({up_of(c), c.latent, c.out, c.tokens, c.attention.heads}, c.v_width, kColumns, card.sm_count);
  }

  static matmul::Prologue quantising(const Call& c) {
    const std::int64_t width = std::int64_t{c.attention.heads} * c.v_width;
    matmul::Prologue pass = gemm::prologue_from({c.out.data, c.tokens, width, c.out.token_stride, 2});
    pass.to = c.quantised;
    pass.to_stride = width;
    pass.scales = c.scales;
    pass.scales_row_stride = 1;
    pass.scales_k_stride = c.tokens;
    return pass;
  }

  static gpu::LaunchShape shape_for(const Call& c, ValuesKernel kernel, const arch::Card& card) {
    const auto size = [](std::int32_t value) { return static_cast<std::uint32_t>(value); };
    if (!kernel.merges()) {
      return {.grid = {size(product_of(c, card).blocks())},
              .block = {sm90::kGroupThreads},
              .shared_bytes = size(kernels::HeadProduct::shared_bytes(kColumns, kernels::kLatent)),
              .dependent_launch = true};
    }
    if (kernel.turns > 0) {
      return {.grid = {MergedValues::kSlices, size(c.attention.heads), size(c.tokens)},
              .block = {MergedValues::kThreads},
              .cluster = {MergedValues::kSlices},
              .dependent_launch = true};
    }
    return {.grid = {size(sm90::ceil_div(c.v_width, MergedTokens::kColumns)), size(c.attention.heads),
                     size(sm90::ceil_div(c.tokens, kernel.tokens))},
            .block = {size(MergedTokens::rows(kernel.tokens) * sm90::kWarp)},
            .shared_bytes = size(MergedTokens::shared_bytes(kernel.tokens, kernel.fp8 ? 1 : 2)),
            .dependent_launch = true,
            .leaves_room = true};
  }
};

const runtime::Runtime<AttendOp<Dense>> kDecodeValues;
const runtime::Runtime<AttendOp<Sparse>> kSparseValues;

}  // namespace
}  // namespace ridgeline::ops::layers
