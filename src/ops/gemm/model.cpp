#include "ops/gemm/model.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "gemm/gemv.hpp"
#include "ops/gemm/estimate.hpp"
#include "ops/gemm/rows.hpp"
#include "ops/gemm/stationary.hpp"

namespace ridgeline::ops::gemm {
namespace {

using device::Weights;

constexpr Shape unswapped(int block_n, int block_m, int m64_tiles, int k_blocks, int multicast = 1) {
  return {block_n, block_m, m64_tiles, k_blocks, multicast, 1, false};
}

// Each of these has an SM to itself: where two fit, the blocks of a launch that
// overlaps the one before are spread unevenly.
constexpr std::array kPlainShapes{Shape{64, 32, 1, 2},
                                  Shape{64, 64, 1, 2},
                                  Shape{64, 128},
                                  Shape{128, 64},
                                  Shape{128, 128},
                                  Shape{128, 192},
                                  Shape{128, 256},
                                  Shape{128, 256, 1, 1, 2},
                                  Shape{256, 128, 2},
                                  Shape{256, 128, 2, 1, 2},
                                  Shape{192, 192},
                                  Shape{256, 192, 2},
                                  unswapped(32, 64, 1, 2),
                                  unswapped(48, 64, 1, 2),
                                  unswapped(80, 64, 1, 1),
                                  unswapped(96, 64, 1, 1),
                                  unswapped(112, 64, 1, 1),
                                  unswapped(144, 64, 1, 1),
                                  unswapped(160, 64, 1, 1),
                                  unswapped(48, 128, 1, 1),
                                  unswapped(80, 128, 1, 1),
                                  unswapped(96, 128, 1, 1),
                                  unswapped(128, 128, 1, 1),
                                  unswapped(160, 128, 1, 1),
                                  unswapped(192, 128, 1, 1),
                                  unswapped(224, 128, 1, 1),
                                  unswapped(256, 128, 1, 1),
                                  unswapped(128, 192, 1, 1),
                                  unswapped(160, 192, 1, 1),
                                  unswapped(192, 192, 1, 1),
                                  unswapped(160, 256, 2, 1, 2)};
constexpr std::array kInt4Shapes{
    Shape{64, 8, 1, 4},      Shape{64, 16, 1, 4},   Shape{128, 16, 1, 4}, Shape{128, 8, 1, 4},  Shape{192, 8, 1, 4},
    Shape{256, 8, 2, 4},     Shape{192, 16, 1, 4},  Shape{256, 16, 2, 2}, Shape{64, 32, 1, 2},  Shape{128, 32, 1, 2},
    Shape{256, 32, 2, 2},    Shape{64, 64, 1, 2},   Shape{128, 64, 1, 2}, Shape{256, 64, 1, 2}, Shape{128, 96, 1, 2},
    Shape{128, 112, 1, 2},   Shape{128, 128, 1, 2}, Shape{128, 160},      Shape{128, 192},      Shape{128, 224},
    Shape{128, 256, 1, 1, 2}};
constexpr std::size_t kShippedInt4Shapes = 11;  // those of up to 32 rows
constexpr std::array kBitShapes{Shape{256, 16}, Shape{128, 64}, Shape{128, 128}, Shape{128, 256, 1, 1, 2}};
constexpr std::array kFp8Shapes{Shape{64, 8, 1, 4},   Shape{128, 8, 1, 2},  Shape{64, 16, 1, 4},
                                Shape{128, 16, 1, 2}, Shape{64, 32, 1, 4},  Shape{128, 32, 1, 2},
                                Shape{64, 64, 1, 2},  Shape{128, 64, 1, 2}, Shape{128, 128, 1, 2}};
constexpr std::array kFp8ByFp8Shapes{
    Shape{64, 32, 1, 4},         Shape{64, 32, 1, 2},       Shape{128, 32, 1, 2},
    Shape{128, 64, 1, 2},        Shape{128, 128},           unswapped(32, 64, 1, 4),
    unswapped(64, 64, 1, 2),     unswapped(80, 64, 1, 2),   unswapped(128, 64, 1, 2),
    unswapped(64, 128, 1, 2),    unswapped(128, 128, 1, 1), unswapped(192, 128, 1, 1, 2),
    unswapped(256, 128, 2, 1, 2)};
constexpr std::array kFp32Shapes{Shape{64, 32, 1, 2}, Shape{64, 64, 1, 2}, Shape{128, 128}};

std::span<const Shape> default_shapes(const GemmClass& problem) {
  const Weights weights = problem.weights;
  if (problem.fp32_out) return kFp32Shapes;
  if (is_fp8(weights)) return weights == Weights::fp8 ? std::span<const Shape>(kFp8Shapes) : kFp8ByFp8Shapes;
  if (weights == Weights::plain) return kPlainShapes;
  return weights == Weights::int4 ? std::span<const Shape>(kInt4Shapes) : kBitShapes;
}

using Ranked = std::vector<std::pair<double, GemmTiling>>;

// The rows of B that each of the kernel's widths leaves unused. A multiple of 64 is left out, since so many features
// name a swapped tiling.
std::vector<int> spare_rows_of(const device::Tiling& kernel) {
  if (!kernel.varies_block_n()) return {0};
  std::vector<int> spare;
  for (int width = kernel.block_n; width > 0; width = kernel.narrower(width)) {
    if (width % device::kWgmmaM != 0) spare.push_back(kernel.block_n - width);
  }
  return spare;
}

// Adds the kernel with each of its widths and splits.
void rank(Ranked& ranked, const GemmClass& problem, const device::Tiling& kernel, const arch::Card& card) {
  if (problem.adds_residual && !kernel.swapped) return;
  const int most = std::clamp(problem.k_blocks / kernel.k_blocks, 1, kernel.can_split() ? device::kMaxSplit : 1);
  const std::vector<int> spares = spare_rows_of(kernel);
  for (int block_m = kernel.block_m; kernel.room_for(block_m) == kernel.block_m; block_m -= device::kBlockMStep) {
    for (int split = 1; split <= most; ++split) {
      for (const int spare_rows : spares) {
        const GemmTiling tiling{.kernel = kernel, .block_m = block_m, .split = split, .spare_rows = spare_rows};
        if (!tiling.refusal(problem)) ranked.emplace_back(estimate_us(problem, tiling, card), tiling);
      }
    }
  }
}

// The best `count`, best first.
void keep_best(Ranked& ranked, std::size_t count) {
  std::ranges::stable_sort(ranked, {}, &Ranked::value_type::first);
  ranked.resize(std::min(count, ranked.size()));
}

Ranked best_of(const GemmClass& problem, const device::Tiling& kernel, const arch::Card& card, std::size_t count) {
  Ranked ranked;
  rank(ranked, problem, kernel, card);
  keep_best(ranked, count);
  return ranked;
}

GemmTiling int4_gemv(const GemmClass& problem, int block_n, int warpgroups) {
  GemmTiling tiling{problem.kernel({block_n, problem.m, 1, warpgroups})};
  tiling.kernel.stages = 1;
  return tiling;
}

// With 16 rows, A's copies leave only small products to it, and one width serves those.
Ranked int4_gemvs(const GemmClass& problem, const arch::Card& card) {
  constexpr int kWidthForTwoN8Tiles = 32;
  constexpr double kMargin = 1.04;  // Their estimates scatter more than a ring's, so the best of them is too hopeful.
  Ranked ranked;
  for (int block_n = device::kWarpRows; block_n <= device::kMaxInt4GemvFeatures; block_n += device::kWarpRows) {
    if (problem.int4_gemv_rows == 0 || (problem.m > device::kAtomRows && block_n != kWidthForTwoN8Tiles)) continue;
    for (int warpgroups = 1; warpgroups <= 4; ++warpgroups) {
      const GemmTiling tiling = int4_gemv(problem, block_n, warpgroups);
      if (!tiling.refusal(problem)) ranked.emplace_back(kMargin * estimate_us(problem, tiling, card), tiling);
    }
  }
  return ranked;
}

std::vector<compile::Variant> int4_gemv_variants(GemmClass problem) {
  std::vector<compile::Variant> variants;
  for (problem.m = device::kAtomRows; problem.m <= device::kMaxInt4GemvRows; problem.m *= 2) {
    problem.int4_gemv_rows = problem.m;
    for (const auto& [time, tiling] : int4_gemvs(problem, arch::find_card("h100"))) {
      if (tiling.kernel.k_blocks == 1) variants.push_back(tiling.variant());
    }
  }
  return variants;
}

GemmTiling best_by_estimate(const GemmClass& problem, const arch::Card& card) {
  Ranked ranked = int4_gemvs(problem, card);
  for (const Shape& shape : default_shapes(problem)) rank(ranked, problem, problem.kernel(shape), card);
  keep_best(ranked, 1);
  return ranked.at(0).second;
}

/// With the most features first.
std::vector<GemmTiling> all_gemvs(const GemmClass& problem) {
  std::vector<GemmTiling> tilings;
  for (int block_n = device::kMaxGemvFeatures; block_n > 0 && problem.allows_gemv; block_n -= device::kArrivalRows) {
    GemmTiling tiling{problem.kernel({device::kWgmmaM, device::kAtomRows, 1, 2}), problem.m};
    tiling.kernel.block_n = block_n;
    tiling.kernel.block_m = problem.m;
    tiling.kernel.k_blocks = tiling.kernel.stages = 1;
    tiling.fuses_norm = problem.has_norm;
    if (!tiling.refusal(problem)) tilings.push_back(tiling);
  }
  return tilings;
}

std::int64_t weight_row_bytes(const GemmClass& problem) {
  return std::int64_t{problem.k_blocks} * device::kBlockK * weight_bits(problem.weights) / 8;
}

/// The ring's kernel is slower to start and to end, and quicker in between. It would need a pass for a norm.
std::optional<GemmTiling> default_gemv(const GemmClass& problem, const arch::Card& card) {
  constexpr std::int64_t kMostBytesOfAnSm = 200'000;
  constexpr std::int64_t kLongRowBytes = 4096;
  const std::int64_t row_bytes = weight_row_bytes(problem);
  const std::int64_t rows = std::int64_t{problem.n} * problem.products;
  if (rows * row_bytes > kMostBytesOfAnSm * card.sm_count * (problem.has_norm ? 2 : 1)) return std::nullopt;
  // Activations are worth sharing if that leaves each SM a few blocks of long rows, or many of short ones.
  const int features = rows >= std::int64_t{row_bytes >= kLongRowBytes ? 16 : 64} * card.sm_count ? 8 : 4;
  for (const GemmTiling& tiling : all_gemvs(problem)) {
    if (tiling.kernel.block_n <= features) return tiling;
  }
  return std::nullopt;
}

/// A tiling whose estimate is above this is not worth measuring.
double hopeless_us(const GemmClass& problem, const arch::Card& card) {
  constexpr double kHopeless = 1.5;
  return kHopeless * estimate_us(problem, best_by_estimate(problem, card), card);
}

std::vector<Shape> unswapped_shapes(Weights weights) {
  std::vector<Shape> shapes;
  if (weights != Weights::plain) {
    for (const int block_n : {32, 48, 64, 80, 96, 128, 160, 192, 256}) {
      for (const auto& [block_m, k_blocks, multicast] :
           {std::tuple{64, 4, 1}, {64, 2, 1}, {128, 2, 1}, {128, 1, 1}, {128, 1, 2}}) {
        shapes.push_back(unswapped(block_n, block_m, block_n > 192 ? 2 : 1, k_blocks, multicast));
      }
    }
    return shapes;
  }
  for (int block_n = device::kWarpRows; block_n <= 256; block_n += device::kWarpRows) {
    for (const auto& [block_m, k_blocks] : {std::pair{64, 2}, {64, 1}, {128, 1}, {192, 1}, {256, 1}}) {
      for (const int multicast : {1, 2})
        shapes.push_back(unswapped(block_n, block_m, block_m > 192 ? 2 : 1, k_blocks, multicast));
    }
  }
  return shapes;
}

std::vector<device::Tiling> all_kernels(const GemmClass& problem) {
  std::vector<device::Tiling> kernels;
  const auto add = [&](Shape shape) {
    const device::Tiling whole = problem.kernel(shape);
    if (whole.block_m != shape.block_m || (whole.varies_block_n() && whole.room_for_b(shape.block_n) != shape.block_n))
      return;
    kernels.push_back(whole);
    shape.blocks = 2;
    const device::Tiling half = problem.kernel(shape);
    if (half.blocks_per_sm() == 2 && half != whole) kernels.push_back(half);
  };
  for (const auto& [block_n, m64_tiles] : {std::pair{64, 1}, {128, 1}, {192, 1}, {256, 1}, {256, 2}}) {
    for (int block_m = device::kAtomRows; block_m <= 256 && block_m < problem.m + 64;
         block_m = block_m / 16 * 16 + 16) {
      for (const auto& [k_blocks, multicast] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}, {4, 1}}) {
        add({block_n, block_m, m64_tiles, k_blocks, multicast});
      }
    }
  }
  if (problem.can_unswap) std::ranges::for_each(unswapped_shapes(problem.weights), add);
  return kernels;
}

}  // namespace

GemmTiling choose_tiling(const GemmClass& problem, const arch::Card& card) {
  const std::optional<GemmTiling> resident = stationary::default_tiling(problem, card);
  // Many short rows are many small blocks of gemv.cuh, whose burst of early loads holds up the kernel before.
  constexpr std::int64_t kLeastPacedBytes = 8 << 20;
  if (resident && resident->split == 2 && problem.constant_weights &&
      problem.n * weight_row_bytes(problem) >= kLeastPacedBytes)
    return *resident;
  if (const std::optional<GemmTiling> gemv = default_gemv(problem, card)) return *gemv;
  return resident ? *resident : best_by_estimate(problem, card);
}

std::vector<GemmTiling> default_contenders(const GemmClass& problem, const arch::Card& card) {
  constexpr std::size_t kTilingsOfADefault = 4;
  const double limit = hopeless_us(problem, card);
  std::vector<GemmTiling> tilings;
  for (const Shape& shape : default_shapes(problem)) {
    for (const auto& [time, tiling] : best_of(problem, problem.kernel(shape), card, kTilingsOfADefault)) {
      if (time <= limit) tilings.push_back(tiling);
    }
  }
  for (const auto& [time, tiling] : int4_gemvs(problem, card)) {
    if (time <= limit) tilings.push_back(tiling);
  }
  return tilings;
}

std::vector<GemmTiling> candidate_tilings(const GemmClass& problem) {
  constexpr std::size_t kTilingsOfAnother = 2;
  constexpr std::size_t kOthers = 48;
  constexpr std::size_t kStationary = 16;
  constexpr std::size_t kWithOtherRasters = 4;
  const arch::Card& card = arch::find_card("h100");

  std::vector<GemmTiling> tilings;
  const auto add = [&](const GemmTiling& tiling) {
    if (std::ranges::find(tilings, tiling) == tilings.end()) tilings.push_back(tiling);
  };
  std::ranges::for_each(default_contenders(problem, card), add);
  std::ranges::for_each(all_gemvs(problem), add);
  const std::vector<GemmTiling> resident = stationary::tilings(problem, card);
  std::ranges::for_each(std::span(resident).first(std::min(resident.size(), kStationary)), add);
  for (const arch::Card& each : arch::cards()) {
    if (each.architecture->has(arch::Feature::wgmma)) add(choose_tiling(problem, each));
  }
  Ranked others;
  for (const device::Tiling& kernel : all_kernels(problem)) {
    for (const auto& entry : best_of(problem, kernel, card, kTilingsOfAnother)) others.push_back(entry);
  }
  keep_best(others, kOthers);
  const double limit = hopeless_us(problem, card);
  for (std::size_t place = 0; place < others.size(); ++place) {
    auto [time, tiling] = others[place];
    if (time > limit) break;
    add(tiling);
    if (place >= kWithOtherRasters || problem.m <= tiling.block_m * GemmTiling::kDefaultRasterRows / 2) continue;
    for (const int raster_rows : {GemmTiling::kDefaultRasterRows / 2, GemmTiling::kDefaultRasterRows * 2}) {
      tiling.raster_rows = raster_rows;
      add(tiling);
    }
  }
  return tilings;
}

std::vector<compile::Variant> shipped_variants() {
  std::vector<compile::Variant> variants{restage_variant(2)};
  const auto add = [&](const GemmClass& problem, std::span<const Shape> shapes) {
    for (const Shape& shape : shapes) {
      const GemmTiling tiling{problem.kernel(shape)};
      if (!tiling.refusal(problem)) variants.push_back(tiling.variant());
    }
  };
  const auto add_gemvs = [&](GemmClass problem) {
    problem.allows_gemv = true;
    for (problem.m = 1; problem.m <= device::kMaxGemvRows; ++problem.m) {
      for (const GemmTiling& tiling : all_gemvs(problem)) {
        if (tiling.kernel.block_n <= 8) variants.push_back(tiling.variant());
      }
    }
  };
  std::ranges::copy(prologue_variants(), std::back_inserter(variants));
  std::ranges::copy(stationary::shipped(), std::back_inserter(variants));
  for (const device::Activation activation : {device::Activation::none, device::Activation::swiglu}) {
    add({.weights = Weights::fp8, .activation = activation}, kFp8Shapes);
    add({.weights = Weights::fp8_by_fp8, .activation = activation, .can_unswap = true}, kFp8ByFp8Shapes);
    add({.activation = activation, .can_unswap = activation == device::Activation::none}, kPlainShapes);
    for (const Weights weights : {Weights::fp8, Weights::plain}) {
      for (const bool has_norm : {false, true})
        add_gemvs({.weights = weights, .activation = activation, .has_norm = has_norm});
    }
  }
  add({.fp32_out = true}, kFp32Shapes);
  add_gemvs({.fp32_out = true});
  add_gemvs({.fp32_out = true, .has_norm = true});
  add({.bf16 = false, .can_unswap = true}, kPlainShapes);
  for (const bool bf16 : {true, false}) {
    const GemmClass int4{.weights = Weights::int4, .bf16 = bf16, .group = 128};
    add(int4, std::span(kInt4Shapes).first(kShippedInt4Shapes));
    std::ranges::copy(int4_gemv_variants(int4), std::back_inserter(variants));
  }
  return variants;
}

}  // namespace ridgeline::ops::gemm
