// The op `index_append`.
#include "ops/indexer/cache.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline {
namespace ops::indexer {
namespace {

struct IndexAppendOp : runtime::OneKernel<arch::Feature::fp8, arch::Feature::dependent_launch> {
  using Call = IndexAppend;
  static constexpr std::string_view kName = "index_append";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    list_cache(v, c.cache, runtime::Access::update);
    v.in("slots", c.slots, {c.slots_dtype, {int32, int64}}, {{"tokens", c.tokens}});
    v.in("keys", c.keys, {c.dtype, {bf16, fp16}},
         {{"tokens", c.tokens, &c.keys_stride}, {"width", std::int64_t{kernels::kKeyBytes}}}, runtime::kVectors);
    v.scalar("power_of_two_scales", c.power_of_two_scales);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) { check_cache(c.cache, refuse); }
  static void check_tensors(const Call& c, const runtime::Refuser& refuse) { check_alignment(c.cache, refuse); }
  static bool is_empty(const Call& c) { return c.tokens == 0 || c.cache.pages == 0; }

  static std::vector<compile::Variant> shipped() { return {{"indexer/append.cuh", "ridgeline::indexer::append"}}; }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {{shipped().front(), shape_for(c)}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    const kernels::AppendParams params{.keys = static_cast<const std::uint16_t*>(c.keys),
                                       .keys_stride = runtime::stride_bytes(c.keys_stride, c.tokens, 1),
                                       .tokens = c.tokens,
                                       .bf16 = c.dtype == DataType::bf16,
                                       .power_of_two_scales = c.power_of_two_scales,
                                       .slots = {c.slots, c.slots_dtype == DataType::int64},
                                       .cache = cache_of(c.cache)};
    gpu::launch(kernel, shape_for(c), stream, params);
  }

 private:
  static gpu::LaunchShape shape_for(const Call& c) {
    return {.grid = {static_cast<std::uint32_t>((c.tokens - 1) / (kernels::kQuantiseThreads / kernels::kRowLanes) + 1)},
            .block = {kernels::kQuantiseThreads},
            .dependent_launch = true};
  }
};

const runtime::Runtime<IndexAppendOp> kIndexAppend;

}  // namespace
}  // namespace ops::indexer

void index_append(const IndexAppend& call, Stream stream) {
  runtime::Runtime<ops::indexer::IndexAppendOp>::enqueue(call, {}, stream);
}

}  // namespace ridgeline
