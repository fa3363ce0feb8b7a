// The op `index_prepare`, which caches the indexer's new keys, and makes the other inputs of `index_topk`.
#include <cmath>

#include "ops/indexer/cache.hpp"
#include "ops/layers/operands.hpp"

namespace ridgeline::ops::layers {
namespace {

using ridgeline::indexer::kKeyBytes, ridgeline::indexer::kQuantiseThreads, ridgeline::indexer::kRowLanes;

struct IndexPrepareOp : runtime::OneKernel<arch::Feature::fp8, arch::Feature::dependent_launch> {
  struct Call {
    kernels::IndexParams params{};
    IndexCache cache;
    std::int32_t heads = 0;
    RopeOperand rope;
    IntegersOperand slots;
  };
  static constexpr std::string_view kName = "index_prepare";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis;
    kernels::IndexParams& p = c.params;
    const Axis width{"width", std::int64_t{kKeyBytes}};
    indexer::list_cache(v, c.cache, runtime::Access::update);
    list_heads(v, "q", runtime::Access::read, p.q, p.tokens, c.heads, width.extent);
    v.in("key_and_weights", p.key_and_weights, bf16,
         {{"tokens", p.tokens, &p.key_stride}, {"128 + heads", {c.heads, kKeyBytes}}}, runtime::kVectors);
    v.in("norm_weight", p.norm_weight, fp32, {width});
    v.in("norm_bias", p.norm_bias, fp32, {width});
    c.rope.list(v, p.tokens);
    c.slots.list(v, "slots", p.tokens);
    v.out("q_out", p.q_out, uint8, {{"tokens", p.tokens}, {"heads", c.heads}, width}, runtime::kVectors);
    v.out("weights", p.weights_out, fp32, {{"tokens", p.tokens}, {"heads", c.heads}});
    v.out("lengths", p.lengths, int32, {{"tokens", p.tokens}});
    v.scalar("epsilon", p.epsilon);
    v.scalar("interleaved", p.interleaved);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    indexer::check_heads(c.heads, refuse);
    indexer::check_cache(c.cache, refuse);
    c.rope.check(c.params.tokens, refuse);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    indexer::check_alignment(c.cache, refuse);
  }
  static bool is_empty(const Call& c) { return c.params.tokens == 0; }
  static std::vector<compile::Variant> shipped() {
    return {{"layers/index_prepare.cuh", "ridgeline::layers::index_prepare"}};
  }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {{shipped().front(), shape_for(c)}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    kernels::IndexParams params = c.params;
    params.weight_factor = static_cast<float>(1 / std::sqrt(kKeyBytes * c.heads));
    params.rope = c.rope.params();
    params.rows = sm90::Divisor::of(c.heads + 1);
    params.slots = c.slots.params();
    params.cache = indexer::cache_of(c.cache);
    gpu::launch(kernel, shape_for(c), stream, params);
  }

 private:
  static gpu::LaunchShape shape_for(const Call& c) {
    return {.grid = {static_cast<std::uint32_t>(
                sm90::ceil_div(c.params.tokens * (c.heads + 1), kQuantiseThreads / kRowLanes))},
            .block = {kQuantiseThreads},
            .dependent_launch = true};
  }
};

const runtime::Runtime<IndexPrepareOp> kIndexPrepare;

}  // namespace
}  // namespace ridgeline::ops::layers
