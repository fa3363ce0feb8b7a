// The ops `mla_decode_values` and `mla_sparse_values`: a layer's absorbed attention, with its output taken to v's
// space. The kernel just before them must write none of the page table, the lengths and `q_starts`.
#include <fmt/format.h>

#include "ops/layers/head_product.hpp"
#include "ops/mla/cache_operand.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/sparse.hpp"

namespace ridgeline::ops::layers {
namespace {

using kernels::MergedValues, runtime::Access, runtime::kOptional;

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

/// A block's columns in `project_values`: few tokens need many blocks, and many tokens should be read few times.
constexpr std::array kColumns{16, 64};

/// The kernel after attention. With `turns` it takes the merge's place, and with `columns` it follows the merge.
struct ValuesKernel {
  int turns = 0;
  int columns = 0;

  auto operator<=>(const ValuesKernel&) const = default;  // NOLINT(modernize-use-nullptr): it has no pointer

  [[nodiscard]] compile::Variant variant() const {
    if (turns > 0) return {"layers/merge_values.cuh", fmt::format("ridgeline::layers::merge_values<{}>", turns)};
    return {"layers/head_product.cuh", fmt::format("ridgeline::layers::project_values<{}>", columns)};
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
    v.scalar("v_width", c.v_width);
    v.scalar("softmax_scale", c.attention.softmax_scale);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    Kind::check(c.attention, c.tokens, refuse);
    Attention::check(Placed(c), refuse);
    refuse.unless_at_least("v_width", c.v_width, kColumns.back());
    refuse.unless_multiple("v_width", c.v_width, kColumns.back());
    c.up.check(c.attention.heads, c.v_width, refuse);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    Attention::check_tensors(Placed(c), refuse);
  }

  static bool is_empty(const Call& c) { return c.tokens == 0; }

  static ValuesKernel class_of(const Call& c) {
    const Placed attention(c);
    // Attention is one launch at these sizes.
    constexpr std::int32_t kMostRequestsOrHeads = 1024;
    if (c.tokens <= MergedValues::kMaxTokens && c.v_width <= MergedValues::kMaxWidth &&
        !Attention::is_empty(attention) &&
        std::max({attention.batch, attention.q_len, attention.heads}) <= kMostRequestsOrHeads)
      return {.turns = sm90::ceil_div(c.v_width, MergedValues::kTurnColumns)};
    return {.columns = kColumns.at(c.tokens > 2 * kernels::HeadProduct::kTileTokens ? 1 : 0)};
  }

  static std::vector<compile::Variant> shipped() {
    return {ValuesKernel{.turns = 1}.variant(), ValuesKernel{.turns = 2}.variant(),
            ValuesKernel{.columns = kColumns[0]}.variant(), ValuesKernel{.columns = kColumns[1]}.variant()};
  }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& card) {
    const ValuesKernel kernel = class_of(c);
    return {{}, {{kernel.variant(), kernel.turns > 0 ? merge_shape(c) : shape_for(c, product_of(c, card))}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& allocate, Stream stream) {
    Placed attention(c);
    const mla::OwnMerge merge = [&](const mla::device::Params& params) {
      gpu::launch(kernel, merge_shape(c), stream, params,
                  MergedValues{up_of(c), c.latent, c.out, attention.request_tokens,
                               sm90::Divisor::of(c.v_width / MergedValues::kSlices)});
    };
    const bool merges = class_of(c).turns > 0;
    attention.chain = {.constant_batch = true, .merge = merges ? &merge : nullptr};
    if (!Attention::is_empty(attention))
      Attention::launch(attention, runtime::Runtime<Attention>::ready_for(attention), allocate, stream);
    if (merges) return;
    const kernels::HeadProduct product = product_of(c, gpu::current_device().card);
    gpu::launch(kernel, shape_for(c, product), stream, product);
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
    return tiled({up_of(c), c.latent, c.out, c.tokens, c.attention.heads}, c.v_width, class_of(c).columns,
                 card.sm_count);
  }

  static gpu::LaunchShape shape_for(const Call& c, const kernels::HeadProduct& product) {
    return {.grid = {static_cast<std::uint32_t>(product.blocks())},
            .block = {sm90::kGroupThreads},
            .shared_bytes =
                static_cast<std::size_t>(kernels::HeadProduct::shared_bytes(class_of(c).columns, kernels::kLatent)),
            .dependent_launch = true};
  }

  static gpu::LaunchShape merge_shape(const Call& c) {
    return {.grid = {MergedValues::kSlices, static_cast<std::uint32_t>(c.attention.heads),
                     static_cast<std::uint32_t>(c.tokens)},
            .block = {MergedValues::kThreads},
            .cluster = {MergedValues::kSlices},
            .dependent_launch = true};
  }
};

const runtime::Runtime<AttendOp<Dense>> kDecodeValues;
const runtime::Runtime<AttendOp<Sparse>> kSparseValues;

}  // namespace
}  // namespace ridgeline::ops::layers
