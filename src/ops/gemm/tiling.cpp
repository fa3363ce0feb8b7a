#include "ops/gemm/tiling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "gemm/gemv.hpp"
#include "gemm/int4.hpp"
#include "ops/gemm/placement.hpp"
#include "ops/gemm/stationary.hpp"
#include "runtime/ranges.hpp"

namespace ridgeline::ops::gemm {
namespace {

using Refusal = std::optional<std::string>;
using device::kBlockMStep;
using device::kMaxSharedBytes;
using runtime::Range;
using sm90::ceil_div;
using sm90::round_up;

constexpr int kKiB = 1024;
constexpr int kMaxBlockM = 256;
constexpr int kSpareRegisters = 32;

// In the order of their enumerations.
constexpr std::array kWeights{"plain", "int4", "bits", "fp8", "fp8_by_fp8", "int4_rows", "mxfp4"};
static_assert(static_cast<int>(Activation::swiglu) == static_cast<int>(device::Activation::swiglu));

device::Tiling bare_kernel(const GemmClass& problem) {
  return {.weights = problem.weights,
          .bf16 = problem.bf16,
          .activation = problem.activation,
          .group = problem.group,
          .fp32_out = problem.fp32_out};
}

Refusal tile_refusal(const device::Tiling& kernel, int block_m) {
  if (kernel.weights == device::Weights::bits && kernel.block_m != 16 && kernel.block_m != 64 &&
      kernel.block_m != 128 && kernel.block_m != kMaxBlockM) {
    return fmt::format("tokens={} has no 1-bit kernel. Use 16, 64, 128 or 256.", kernel.block_m);
  }
  if (block_m % kBlockMStep != 0 && (block_m != device::kAtomRows || kernel.multicast > 1)) {
    return fmt::format("tokens={} has no kernel. Use a multiple of 16, or 8 with multicast=1.", block_m);
  }
  if (kernel.m64_tiles > 1 && kernel.weights == device::Weights::bits) return "panels=2 has no 1-bit kernel. Use 1.";
  if (kernel.swapped && kernel.block_n % (kernel.m64_tiles * device::kWgmmaM) != 0) {
    return fmt::format("features={} is an odd number of panels. Use 128 or 256, or panels=1.", kernel.block_n);
  }
  if (!std::has_single_bit(static_cast<unsigned>(kernel.k_blocks))) return "slabs=3 has no kernel. Use 1, 2 or 4.";
  return std::nullopt;
}

Refusal fp8_refusal(const device::Tiling& kernel) {
  if (kernel.weights == device::Weights::fp8 &&
      (kernel.k_blocks == 1 || (kernel.m64_tiles > 1 && kernel.uses_wgmma()))) {
    return "fp8 weights are widened with slabs=2 or 4, and above 16 tokens with panels=1.";
  }
  return std::nullopt;
}

Refusal unswapped_refusal(const GemmTiling& tiling, const GemmClass& problem) {
  const device::Tiling& kernel = tiling.kernel;
  const bool is_plain = kernel.weights == device::Weights::plain;
  const std::string cause = is_plain ? fmt::format("features={}", tiling.block_n()) : "swap=0";
  const std::string_view way_out = is_plain ? "Use features in steps of 64." : "Use swap=1.";
  if (!problem.can_unswap) {
    return fmt::format("{} needs rows of the output that are whole 16-byte chunks, and {}. {}", cause,
                       is_plain ? "no SwiGLU" : "with SwiGLU a multiple of 128 columns", way_out);
  }
  if (const int step = kernel.tiles_along_m() * device::kWgmmaM; kernel.block_m % step != 0) {
    return fmt::format("{} needs a multiple of {} tokens. {}", cause, step, way_out);
  }
  if (const int step = is_plain ? device::kAtomRows : device::kWarpRows;
      (kernel.unswapped_columns() - tiling.spare_rows) % step != 0) {
    return fmt::format("{} needs a multiple of {} columns in each panel. {}", cause, step, way_out);
  }
  if (tiling.split > 1 && !is_plain) return fmt::format("{} cannot split K. Use split=1.", cause);
  if (tiling.split > 1 && kernel.m64_tiles > 1) return fmt::format("{} splits K only with panels=1.", cause);
  return std::nullopt;
}

Refusal gemv_refusal(const GemmTiling& tiling, const GemmClass& problem) {
  const device::Tiling& kernel = tiling.kernel;
  if (kernel.block_n > device::kMaxGemvFeatures || tiling.block_m != problem.m ||
      kernel.m64_tiles * kernel.k_blocks * kernel.multicast * tiling.split != 1) {
    return fmt::format("with stages=1, use up to 16 features, tokens={}, and 1 for panels, slabs, multicast and split.",
                       problem.m);
  }
  const std::int64_t k = std::int64_t{problem.k_blocks} * device::kBlockK;
  if (tiling.fuses_norm && k > std::int64_t{device::max_gemv_threads(kernel)} * chunk_values(kernel.weights)) {
    return "the norm's rows do not fit in a block's registers. Use more stages.";
  }
  if (gemv_shared_bytes(kernel, gemv_threads(kernel, k), k * weight_bits(kernel.weights) / 8) >
      kMaxSharedBytes - kKiB) {
    return "the weights' rows do not fit in shared memory. Use fewer features, or more stages.";
  }
  return std::nullopt;
}

Refusal int4_gemv_refusal(const GemmTiling& tiling, const GemmClass& problem) {
  const device::Tiling& kernel = tiling.kernel;
  if (kernel.block_n > device::kMaxInt4GemvFeatures || tiling.block_m != problem.m ||
      kernel.m64_tiles * kernel.multicast * tiling.split != 1) {
    return fmt::format("with stages=1, use up to {} features, tokens={}, and 1 for panels, multicast and split.",
                       device::kMaxInt4GemvFeatures, problem.m);
  }
  if (device::Int4Slice{kernel}.shared_bytes(problem.int4_gemv_rows) > kMaxSharedBytes ||
      kernel.int4_gemv_threads() > device::Int4Slice{kernel}.max_threads())
    return "the warps' rings and registers do not fit in an SM. Use fewer features or slabs.";
  return std::nullopt;
}

/// Calls whose m round up alike to this share a tuned tiling.
std::int32_t tuning_grain(std::int32_t m) {
  return std::max(static_cast<std::int32_t>(std::bit_floor(static_cast<std::uint32_t>(m)) / 8), device::kAtomRows);
}

/// A default has to count the waves of tiles, which an eighth more rows would change.
std::int32_t planning_grain(std::int32_t m) {
  constexpr std::int32_t kFinest = 32;
  return std::min(tuning_grain(m), std::max(tuning_grain(m) / kFinest, kFinest));
}

bool can_unswap(const Call& call) {
  if (!call.stores_by_tma()) return false;
  if (call.weights() == device::Weights::plain) return !call.gated() && !call.fp32_out && !call.batch_invariant;
  return call.weights() == device::Weights::fp8_by_fp8 && (!call.gated() || call.columns() % device::kScaleBlock == 0);
}

std::vector<Range> ranges_of(const GemmClass& problem) {
  const bool gemv = problem.allows_gemv;
  const bool in_warps = problem.allows_stationary || problem.int4_gemv_rows > 0;
  const int features = gemv                                                              ? device::kArrivalRows
                       : problem.can_unswap && problem.weights == device::Weights::plain ? device::kAtomRows
                       : problem.can_unswap || in_warps                                  ? device::kWarpRows
                                                                                         : device::kWgmmaM;
  const int tokens = gemv ? 1 : device::kAtomRows;
  std::vector<Range> ranges{{"features", features, 256, features},
                            {"tokens", tokens, kMaxBlockM, tokens},
                            {"panels", 1, 2, 1},
                            {"slabs", 1, 4, 1},
                            {"stages", gemv || in_warps ? 1 : 2, device::kMaxStages, 1},
                            {"multicast", 1, 2, 1},
                            {"split", 1, device::kMaxSplit, 1},
                            {"strip", 1, 64, 1}};
  if (problem.weights == device::Weights::fp8_by_fp8) ranges.push_back({"swap", 0, 1, 1});
  return ranges;
}

}  // namespace

std::int32_t k_blocks_of(const Call& call) {
  const device::Tiling kernel{.weights = call.weights()};
  return ceil_div(call.k, (call.bits ? 8 : 1) * kernel.k_block_elements());
}

std::int64_t gemv_shared_bytes(const device::Tiling& kernel, int threads, std::int64_t row_bytes) {
  return device::gemv_weights_offset(kernel, threads) + kernel.block_n * row_bytes;
}

int gemv_threads(const device::Tiling& kernel, std::int64_t k) {
  const std::int64_t warps =
      std::max<std::int64_t>(ceil_div<std::int64_t>(k, std::int64_t{device::kWarp} * chunk_values(kernel.weights)), 1);
  const std::int64_t turns = ceil_div<std::int64_t>(warps, device::max_gemv_threads(kernel) / device::kWarp);
  return static_cast<int>(ceil_div(warps, turns)) * device::kWarp;
}

std::string spelled_out(const device::Tiling& kernel) {
  std::string text = fmt::format("{0}::Tiling{{{0}::Weights::{1}, {2}, {0}::Activation::{3}, {4}", "ridgeline::matmul",
                                 kWeights.at(static_cast<std::size_t>(kernel.weights)), kernel.bf16,
                                 kActivationNames.at(static_cast<std::size_t>(kernel.activation)),
                                 fmt::join({kernel.group, kernel.block_n, kernel.block_m, kernel.m64_tiles,
                                            kernel.k_blocks, kernel.stages, kernel.multicast},
                                           ", "));
  if (!kernel.swapped || kernel.fp32_out || kernel.grouped) {
    text += fmt::format(", {}, {}, {}", kernel.swapped, kernel.fp32_out, kernel.grouped);
  }
  return text + "}";
}

// CuTe's other atoms take a second to read.
void enable_atoms(compile::Variant& variant, const device::Tiling& kernel) {
  const bool narrows = kernel.grouped ? kernel.block_m > 2 * kBlockMStep : kernel.narrower(kernel.wgmma_n()) > 0;
  if (narrows || !std::has_single_bit(static_cast<unsigned>(kernel.wgmma_n()))) {
    variant.defines.emplace_back("CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED");
  }
}

device::Tiling with_most_stages(device::Tiling kernel, int blocks) {
  kernel.stages = device::kMaxStages;
  while (kernel.stages > 2 && kernel.shared_bytes() > (kMaxSharedBytes + kKiB) / blocks - kKiB) --kernel.stages;
  return kernel;
}

Refusal resource_refusal(const device::Tiling& kernel, int block_n, int block_m) {
  if (kernel.needed_registers() > kernel.consumer_registers()) {
    return fmt::format("tokens={} needs {} registers a thread, and features={} leaves {}. Use fewer of either.",
                       block_m, kernel.needed_registers(), block_n, kernel.consumer_registers());
  }
  // Whatever the consumers are given later, ptxas wants a wgmma to fit in the registers of the launch.
  if (kernel.wgmma_n() / 2 + kSpareRegisters > kernel.launch_registers()) {
    return fmt::format("features={} makes too wide a wgmma for tokens={}. Use fewer of either.", block_n, block_m);
  }
  if (kernel.stages < kernel.consumers() && !kernel.grouped && kernel.swapped) {
    return fmt::format("stages={} cannot hold the residual of features={}. Use at least {}.", kernel.stages, block_n,
                       kernel.consumers());
  }
  if (kernel.shared_bytes() > kMaxSharedBytes) {
    const int most = kernel.stages - ceil_div(kernel.shared_bytes() - kMaxSharedBytes, kernel.stage_bytes());
    return fmt::format(
        "{} stages of {} features and {} tokens need {} KiB of shared memory; a block may have {} KiB. {}",
        kernel.stages, block_n, block_m, ceil_div(kernel.shared_bytes(), kKiB), kMaxSharedBytes / kKiB,
        most >= 2 ? fmt::format("Use {} stages.", most) : "Use a smaller tile.");
  }
  return std::nullopt;
}

GemmClass GemmClass::of(const Call& call) {
  // Without a ring, blocks would overwrite what the others read if the norm is in place.
  const bool needs_no_ring = call.is_extended() && !call.batch_invariant && !call.normalises_in_place() && call.k > 0 &&
                             (call.weights() == device::Weights::plain || call.weights() == device::Weights::fp8);
  const bool gemv =
      needs_no_ring && call.m <= device::kMaxGemvRows && call.k % device::kChunkBytes == 0 && call.beside == nullptr;
  const bool stationary = needs_no_ring && stationary::can_serve(call);
  const bool int4_gemv = call.b_int4 && !call.batch_invariant && call.m <= device::kMaxInt4GemvRows && call.k > 0 &&
                         call.k % device::kBlockValues == 0;
  const auto up_to_power = [](std::int32_t value) {
    return static_cast<std::int32_t>(std::bit_ceil(static_cast<std::uint32_t>(value)));
  };
  const auto straddles = [](const Rows& rows) {
    return rows.count > 1 && rows.stride_bytes() % device::kChunkBytes == 0 && straddles_lines(rows.stride_bytes());
  };
  return {
      .weights = call.weights(),
      .bf16 = call.dtype == DataType::bf16,
      .activation = static_cast<device::Activation>(call.activation),
      .group = call.b_int4 ? static_cast<int>(device::Int4Layout::of(0, 0, call.b_int4->group_size).group) : 0,
      .m = gemv ? std::max(call.m, 1) : round_up(std::max(call.m, 1), planning_grain(call.m)),
      .n = round_up(std::max(call.n, 1), device::kWgmmaM),
      .k_blocks = k_blocks_of(call),
      .straddles = call.weights() == device::Weights::plain && (straddles(call.a_rows()) || straddles(call.b_rows())),
      .fp32_out = call.fp32_out,
      .batch_invariant = call.batch_invariant,
      .products = up_to_power(call.products()),
      .allows_gemv = gemv,
      .allows_stationary = stationary,
      .int4_gemv_rows = int4_gemv ? up_to_power(call.m) : 0,
      .has_norm = (gemv || stationary) && call.has_norm(),
      .constant_weights = stationary && call.constant_weights,
      .side_n = call.beside != nullptr ? call.beside->n : 0,
      .can_unswap = gemm::can_unswap(call),
      .adds_residual = call.weights() == device::Weights::plain && call.residual.data != nullptr};
}

std::string GemmClass::to_string() const {
  std::string kind = weights == device::Weights::bits ? "1-bit" : bf16 ? "bf16" : "fp16";
  if (group != 0) kind += fmt::format(" by int4 in groups of {}", group);
  if (weights == device::Weights::fp8) kind += " by fp8";
  if (weights == device::Weights::fp8_by_fp8) kind += can_unswap ? " from fp8 by fp8" : " from fp8 by fp8, swapped";
  if (fp32_out) kind += " to fp32";
  if (batch_invariant) kind += ", batch-invariant";
  if (products > 1) kind += fmt::format(", up to {} products", products);
  if (has_norm) kind += ", norm";
  if (side_n > 0) kind += fmt::format(", {} more columns", side_n);
  return fmt::format("{}, m up to {}, n up to {}, {} slabs of k{}, activation {}", kind,
                     allows_gemv ? m : round_up(m, tuning_grain(m)), n, k_blocks,
                     straddles ? " that straddle lines" : "",
                     kActivationNames.at(static_cast<std::size_t>(activation)));
}

device::Tiling GemmClass::kernel(const Shape& shape) const {
  device::Tiling kernel = bare_kernel(*this);
  kernel.block_n = shape.block_n;
  kernel.swapped = shape.swapped;
  kernel.block_m = kernel.room_for(shape.block_m);
  kernel.m64_tiles = shape.m64_tiles;
  kernel.k_blocks = shape.k_blocks;
  kernel.multicast = shape.multicast;
  return with_most_stages(kernel, shape.blocks);
}

GemmTiling GemmTiling::of(const GemmClass& problem, const plan::Tiling& named) {
  const auto value = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  GemmTiling tiling{bare_kernel(problem), value("tokens"), value("split"), value("strip")};
  tiling.kernel.block_n = value("features");
  tiling.kernel.m64_tiles = value("panels");
  tiling.kernel.k_blocks = value("slabs");
  tiling.kernel.stages = value("stages");
  tiling.kernel.multicast = value("multicast");
  tiling.kernel.swapped = problem.weights == device::Weights::plain && tiling.kernel.has_ring()
                              ? tiling.kernel.block_n % device::kWgmmaM == 0
                              : named.find("swap") != 0;
  tiling.kernel.block_m = tiling.kernel.has_ring() ? tiling.kernel.room_for(tiling.block_m) : tiling.block_m;
  if (tiling.kernel.varies_block_n()) {
    tiling.kernel.block_n = tiling.kernel.room_for_b(tiling.kernel.block_n);
    tiling.spare_rows = tiling.kernel.block_n - value("features");
  }
  tiling.fuses_norm = !tiling.kernel.has_ring() && problem.has_norm;
  return tiling;
}

Refusal GemmTiling::refusal(const GemmClass& problem, const plan::Tiling& named,
                            const arch::Architecture& architecture) {
  using arch::Feature;
  if (Refusal why = arch::feature_refusal(
          architecture, {Feature::wgmma, Feature::tma, Feature::multicast, Feature::dependent_launch})) {
    return why;
  }
  if (Refusal why = runtime::range_refusal(ranges_of(problem), named)) return why;
  return of(problem, named).refusal(problem);
}

Refusal GemmTiling::refusal(const GemmClass& problem) const {
  constexpr std::int32_t kMaxSplitTiles = 1 << 16;
  if (kernel.is_gemv()) return gemv_refusal(*this, problem);
  if (kernel.is_int4_gemv()) return int4_gemv_refusal(*this, problem);
  if (kernel.is_stationary()) return stationary::refusal(*this, problem);
  if (Refusal why = tile_refusal(kernel, block_m)) return why;
  if (Refusal why = fp8_refusal(kernel)) return why;
  if (Refusal why = kernel.swapped ? std::nullopt : unswapped_refusal(*this, problem)) return why;
  if (Refusal why = resource_refusal(kernel, block_n(), block_m)) return why;
  if (split == 1) return std::nullopt;
  if (kernel.multicast > 1) return "a cluster either splits K or multicasts. Use split=1 or multicast=1.";
  if (problem.batch_invariant) return "a batch-invariant product cannot split K. Use split=1.";
  if (!kernel.has_inbox_for(split)) {
    return fmt::format("stages={} has no room for the partial sums of a split. Use more, or split=1.", kernel.stages);
  }
  if (schedule(problem.m, problem.n, problem.k_blocks, 1, 1).work_tiles > kMaxSplitTiles) {
    return fmt::format("a split takes at most {} tiles. Use split=1.", kMaxSplitTiles);
  }
  return std::nullopt;
}

plan::Tiling GemmTiling::named() const {
  plan::Tiling named{{"features", block_n()},    {"tokens", block_m},       {"panels", kernel.m64_tiles},
                     {"slabs", kernel.k_blocks}, {"stages", kernel.stages}, {"multicast", kernel.multicast},
                     {"split", split},           {"strip", raster_rows}};
  if (kernel.weights == device::Weights::fp8_by_fp8) named.set("swap", kernel.swapped ? 1 : 0);
  return named;
}

compile::Variant GemmTiling::variant(std::string_view last) const {
  device::Tiling compiled = kernel;
  if (kernel.is_int4_gemv()) compiled.k_blocks = 1;  // It takes its count of warps from the launch.
  compile::Variant variant{"gemm/gemm.cuh",
                           fmt::format("ridgeline::matmul::{}<{}{}{}{}>",
                                       kernel.is_gemv()        ? "gemv"
                                       : kernel.is_int4_gemv() ? "int4_gemv"
                                                               : "multiply",
                                       spelled_out(compiled), kernel.is_gemv() ? fmt::format(", {}", fuses_norm) : "",
                                       last.empty() ? "" : ", ", last)};
  enable_atoms(variant, kernel);
  return variant;
}

int GemmTiling::patch_rows() const {
  return gemm::patch_rows(cluster(), block_m * kernel.k_blocks * device::kBlockKBytes * kernel.b_multicast(),
                          block_n() * kernel.b_row_bytes() * kernel.a_multicast());
}

int GemmTiling::edge_rows(std::int32_t m) const {
  if (m % (block_m * kernel.b_multicast()) == 0) return 0;
  // A block that only helps its neighbour with the weights has no rows, but a box needs one.
  const int rows = std::max(m % block_m, 1);
  // Blocks that share A each load half, from the start of a swizzle atom.
  return kernel.a_multicast() > 1 ? round_up(rows, kernel.multicast * device::kAtomRows) : rows;
}

int GemmTiling::edge_columns(std::int32_t n) const {
  const int step = kernel.weights == device::Weights::int4 ? device::kAtomRows : 1;
  return kernel.trims_b() ? round_up(n % block_n(), step) : 0;
}

device::Schedule GemmTiling::schedule(std::int32_t m, std::int32_t n, std::int32_t k_blocks, std::int32_t products,
                                      int sm_count) const {
  if (kernel.is_gemv() || kernel.is_int4_gemv()) return {.clusters = ceil_div(n, kernel.block_n)};
  const int fit = sm_count * kernel.blocks_per_sm() / kernel.multicast / std::max(products, 1);
  const std::int32_t rows = ceil_div(m, block_m * kernel.b_multicast());
  const std::int32_t columns = ceil_div(n, block_n() * kernel.a_multicast());
  // Where a wave covers whole rows anyway, only the patches matter.
  const bool is_narrow = std::int64_t{std::min(rows, raster_rows)} * columns <= fit / split;
  return device::Schedule::of(rows, columns, ceil_div(k_blocks, kernel.k_blocks),
                              even_strip(rows, is_narrow ? patch_rows() : raster_rows), split, std::max(fit, 1));
}

gpu::LaunchShape GemmTiling::shape(const device::Schedule& schedule) const {
  const auto size = [](int value) { return static_cast<std::uint32_t>(value); };
  if (kernel.is_int4_gemv()) {
    return {.grid = {size(std::max(schedule.clusters, 1))},
            .block = {size(kernel.int4_gemv_threads())},
            .dependent_launch = true};
  }
  return {.grid = {size(std::max(schedule.clusters, 1) * cluster())},
          .block = {size(kernel.is_gemv() ? 0 : kernel.threads())},
          .cluster = {size(cluster())},
          .shared_bytes = kernel.is_gemv() ? 0 : size(kernel.shared_bytes()),
          .dependent_launch = true};
}

}  // namespace ridgeline::ops::gemm
