// The op `mla_project_values`, which takes absorbed attention's output from the latent's space to v's.
#include <fmt/format.h>

#include "ops/layers/head_product.hpp"

namespace ridgeline::ops::layers {
namespace {

struct ProjectValuesOp : runtime::OneKernel<arch::Feature::wgmma> {
  struct Call {
    std::int32_t tokens = 0;
    std::int32_t heads = 0;
    std::int32_t v_width = 0;
    kernels::Heads latent{};
    UpOperand up;
    kernels::Heads out{};
  };
  static constexpr std::string_view kName = "mla_project_values";

  /// A block's columns: few tokens need many blocks, and many tokens should be read few times.
  static constexpr std::array kColumns{16, 64};

  static void operands(Call& c, runtime::Operands& v) {
    list_heads(v, "latent", runtime::Access::read, c.latent, c.tokens, c.heads, std::int64_t{kernels::kLatent});
    c.up.list(v, 0);
    list_heads(v, "out", runtime::Access::write, c.out, c.tokens, c.heads, c.v_width);
    v.scalar("v_width", c.v_width);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    refuse.unless_at_least("v_width", c.v_width, kColumns.back());
    refuse.unless_multiple("v_width", c.v_width, kColumns.back());
    c.up.check(c.heads, c.v_width, refuse);
  }

  static bool is_empty(const Call& c) { return c.tokens == 0 || c.heads == 0; }
  static int class_of(const Call& c) { return kColumns.at(c.tokens > 2 * kernels::HeadProduct::kTileTokens ? 1 : 0); }
  static std::vector<compile::Variant> shipped() { return {variant(kColumns[0]), variant(kColumns[1])}; }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& card) {
    return {{}, {{variant(class_of(c)), shape_for(c, product_of(c, card))}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    const kernels::HeadProduct product = product_of(c, gpu::current_device().card);
    gpu::launch(kernel, shape_for(c, product), stream, product);
  }

 private:
  static compile::Variant variant(int columns) {
    return {"layers/head_product.cuh", fmt::format("ridgeline::layers::project_values<{}>", columns)};
  }

  static kernels::HeadProduct product_of(const Call& c, const arch::Card& card) {
    const kernels::UpProjection up{c.up.weights, c.up.scales, c.up.rows / c.heads - c.v_width, c.v_width};
    return tiled({up, c.latent, c.out, c.tokens, c.heads}, c.v_width, class_of(c), card.sm_count);
  }

  static gpu::LaunchShape shape_for(const Call& c, const kernels::HeadProduct& product) {
    return {.grid = {static_cast<std::uint32_t>(product.blocks())},
            .block = {sm90::kGroupThreads},
            .shared_bytes = static_cast<std::size_t>(kernels::HeadProduct::shared_bytes(class_of(c), kernels::kLatent)),
            .dependent_launch = true};
  }
};

const runtime::Runtime<ProjectValuesOp> kProjectValues;

}  // namespace
}  // namespace ridgeline::ops::layers
