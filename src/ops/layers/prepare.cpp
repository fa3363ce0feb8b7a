// The op `mla_prepare`. In place, it rotates the rope parts of q and kv and normalises the latent. It writes kv to the
// cache and, given the up-projection, absorbs q. It also does the like for an indexer.
#include <fmt/format.h>

#include "ops/layers/head_product.hpp"
#include "ops/layers/index_operands.hpp"
#include "ops/mla/append.hpp"
#include "ops/mla/cache_operand.hpp"

namespace ridgeline::ops::layers {
namespace {

struct PrepareOp : runtime::OneKernel<arch::Feature::wgmma> {
  struct Call {
    MlaAppend append;
    std::int32_t heads = 0;
    std::int32_t nope = 0;
    kernels::Heads q{};
    const void* kv_norm = nullptr;
    float epsilon = 0;
    RopeOperand rope;
    IntegersOperand slots;
    UpOperand up;
    kernels::Heads absorbed{};
    IndexOperands index;
  };
  static constexpr std::string_view kName = "mla_prepare";
  static constexpr int kColumns = 64;

  static void operands(Call& c, runtime::Operands& v) {
    using enum runtime::Access;
    MlaAppend& append = c.append;
    const mla::CacheValues values{"kv", DataType::bf16, append.width};
    const mla::CacheOperand cache(v, "cache", update, append.cache, std::int64_t{1}, values);
    list_heads(v, "q", update, c.q, append.tokens, c.heads, {c.nope, kernels::kRope});
    const auto axes = std::to_array<runtime::Axis>(
        {{"tokens", append.tokens, &append.kv.token_stride}, {"width", std::int64_t{append.width}}});
    v.tensor({"kv", update, append.kv.data, DataType::bf16, axes, runtime::kVectors | runtime::kForward});
    v.in("kv_norm", c.kv_norm, DataType::bf16, {{"latent", std::int64_t{kernels::kLatent}}}, runtime::kVectors);
    c.rope.list(v, append.tokens);
    c.slots.list(v, "slots", append.tokens);
    mla::list_scale(v, mla::kCacheScale, append.cache.scale);
    c.up.list(v, runtime::kOptional);
    list_heads(v, "absorbed", write, c.absorbed, append.tokens, c.heads, std::int64_t{kernels::kLatent},
               runtime::kOptional);
    v.scalar("epsilon", c.epsilon);
    c.index.list(v, append.tokens);
    cache.bind_layout(values);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    c.rope.check(c.append.tokens, refuse);
    refuse.unless_at_least("cache.page_size", c.append.cache.page_size, 1);
    if (c.nope < kColumns || c.nope > 4 * kColumns || c.nope % kColumns != 0)
      refuse("q is {} wide; without its rope part that must be 64, 128, 192 or 256.", c.nope + kernels::kRope);
    if ((c.up.weights != nullptr) != (c.absorbed.data != nullptr))
      refuse("kv_b and absorbed go together; give both or neither.");
    if (c.up.weights != nullptr) c.up.check(c.heads, c.nope, refuse);
    if (!is_empty(c)) c.index.check(refuse);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    mla::check_cache_scale(c.append.cache, mla::kCacheScale, /*is_required=*/true, refuse);
    if (c.index.exist()) indexer::check_alignment(c.index.cache, refuse);
  }

  static bool is_empty(const Call& c) { return c.append.tokens == 0; }
  static int class_of(const Call& c) { return c.up.weights != nullptr && c.heads > 0 ? c.nope : 0; }
  static std::vector<compile::Variant> shipped() { return {variant(0), variant(128), variant(192)}; }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& card) {
    return {{}, {{variant(class_of(c)), shape_for(c, product_of(c, card))}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    MlaAppend append = c.append;
    append.slots = c.slots.data;
    append.wide_slots = c.slots.params().is_wide;
    const kernels::PrepareParams params{.absorb = product_of(c, gpu::current_device().card),
                                        .rope = c.rope.params(),
                                        .kv = reinterpret_cast<std::uint16_t*>(runtime::writable_bytes(append.kv.data)),
                                        .kv_stride = append.kv.token_stride,
                                        .kv_norm = static_cast<const std::uint16_t*>(c.kv_norm),
                                        .epsilon = c.epsilon,
                                        .append = mla::append_params(append),
                                        .index = c.index.params()};
    gpu::launch(kernel, shape_for(c, params.absorb), stream, params);
  }

 private:
  static compile::Variant variant(int nope) {
    return {"layers/prepare.cuh", fmt::format("ridgeline::layers::prepare<{}>", nope)};
  }

  static kernels::HeadProduct product_of(const Call& c, const arch::Card& card) {
    const kernels::UpProjection up{c.up.weights, c.up.scales, c.nope, c.up.rows / std::max(c.heads, 1) - c.nope};
    const kernels::HeadProduct product{up, c.q, c.absorbed, c.append.tokens, c.heads};
    return class_of(c) > 0 ? tiled(product, kernels::kLatent, kColumns, card.sm_count) : product;
  }

  static gpu::LaunchShape shape_for(const Call& c, const kernels::HeadProduct& product) {
    // Blocks that start early all go to the few SMs that the earlier kernel leaves idle, unless they take more room.
    // That would hold up an indexer's many blocks.
    constexpr int kFifthOfAnSm = 44 * 1024;
    const bool is_crowded = product.token_step > 1 && !c.index.exist();
    const int needed = kernels::HeadProduct::shared_bytes(kColumns, class_of(c));
    return {.grid = {static_cast<std::uint32_t>(product.blocks() + sm90::ceil_div(product.tokens, sm90::kGroupWarps) +
                                                c.index.blocks(product.tokens))},
            .block = {sm90::kGroupThreads},
            .shared_bytes = static_cast<std::size_t>(is_crowded ? std::max(needed, kFifthOfAnSm) : needed),
            .dependent_launch = true,
            .leaves_room = true};
  }
};

const runtime::Runtime<PrepareOp> kPrepare;

}  // namespace
}  // namespace ridgeline::ops::layers
