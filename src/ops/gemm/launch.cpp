// What a tiling turns into, and binding a call's pointers to that.
#include <bit>
#include <cstdint>
#include <vector>

#include "gemm/int4.hpp"
#include "gemm/params.hpp"
#include "gpu/l2.hpp"
#include "gpu/tensor_map.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/gemm/rows.hpp"

namespace ridgeline::ops::gemm {
namespace {

using Maps = device::Maps<gpu::TensorMap>;

// L2 cache hints of TMA.
constexpr std::uint64_t kEvictNormal = 0x1000000000000000;
constexpr std::uint64_t kEvictFirst = 0x12F0000000000000;
constexpr std::uint64_t kEvictLast = 0x14F0000000000000;

std::uint64_t wide(std::int64_t value) { return static_cast<std::uint64_t>(value); }
std::uint32_t narrow(int value) { return static_cast<std::uint32_t>(value); }

const void* offset_by(const void* data, std::int64_t bytes) {
  return std::bit_cast<const void*>(std::bit_cast<std::int64_t>(data) + bytes);
}

device::Int4Layout int4_layout(const Call& call) {
  return device::Int4Layout::of(call.n, call.k, call.b_int4->group_size);
}

const void* int4_words(const Call& call, std::int64_t start) {
  return offset_by(call.b_int4->data, start * std::int64_t{sizeof(std::uint32_t)});
}

/// The operands as the product reads them, and the passes that put those in the workspace that TMA cannot address.
class Staging {
 public:
  Staging(const Call& call, void* workspace) : workspace_(workspace) {
    const bool stray_bits = call.bits && call.k % 8 != 0;
    const bool permuted = call.b_int4 && call.b_int4->permuted;
    const void* const order = permuted ? int4_words(call, int4_layout(call).order_start()) : nullptr;
    a = staged(call.a_rows(), call.k, stray_bits || permuted, static_cast<const std::int32_t*>(order));
    b = staged(call.b_rows(), call.k, stray_bits);
    residual = staged(call.residual_rows(), call.columns());
    if (call.bits && call.bits != BitProduct::ones && !a.empty()) {
      a_counts = take(a.count * std::int64_t{sizeof(std::uint32_t)});
      passes.push_back(count_pass(a, call.k, a_counts));
    }
  }

  Rows a;
  Rows b;
  Rows residual;
  void* a_counts = nullptr;
  std::vector<Pass> passes;
  std::int64_t bytes = 0;

 private:
  void* take(std::int64_t size) {
    constexpr std::int64_t kAlignment = 256;
    void* const start = std::bit_cast<void*>(offset_by(workspace_, bytes));
    bytes += sm90::round_up(size, kAlignment);
    return start;
  }

  Rows staged(Rows rows, std::int32_t width, bool always = false, const std::int32_t* order = nullptr) {
    if (rows.empty() || (rows.fits_tma() && !always)) return rows;
    void* const to = take(rows.count * rows.staged_bytes());
    passes.push_back(restage_pass(rows, width, order, to));
    rows.data = to;
    rows.stride = rows.staged_bytes() / rows.element_bytes;
    return rows;
  }

  void* workspace_;
};

DataType element_of(const Rows& rows) { return rows.element_bytes == 1 ? DataType::uint8 : DataType::uint16; }

// Boxes of `box_rows` rows of `row_bytes`, swizzled across that width.
gpu::TensorMapSpec box_spec(const Rows& rows, int row_bytes, int box_rows) {
  return {
      .base = rows.data,
      .element = element_of(rows),
      .rank = 2,
      .extents = {wide(rows.width), wide(rows.count)},
      .stride_bytes = {0, wide(rows.stride_bytes())},
      .box = {narrow(row_bytes / rows.element_bytes), narrow(box_rows)},
      .swizzle = row_bytes == device::kBlockKBytes ? gpu::Swizzle::bytes_128 : gpu::Swizzle::bytes_64,
      .l2_promotion = straddles_lines(rows.stride_bytes()) ? gpu::L2Promotion::bytes_128 : gpu::L2Promotion::bytes_256};
}

gpu::TensorMap weights_map(const Rows& rows, const device::Tiling& kernel) {
  const int halves = kernel.gated() ? 2 : 1;
  gpu::TensorMapSpec spec =
      box_spec(rows, device::kBlockKBytes, kernel.gated() ? device::kAtomRows : kernel.block_n / kernel.b_multicast());
  spec.rank = 3;
  spec.extents[1] /= halves;
  spec.extents[2] = spec.box[2] = halves;
  spec.stride_bytes[2] = spec.stride_bytes[1] * (kernel.gated() ? spec.extents[1] : 1);
  return gpu::encode_tensor_map(spec);
}

gpu::TensorMap row_blocks_map(const void* base, std::int64_t row_blocks, std::int64_t row_block_words, int box_words,
                              const device::Tiling& kernel) {
  const int halves = kernel.gated() ? 2 : 1;
  const std::uint64_t box_bytes = row_block_words * sizeof(std::uint32_t);
  return gpu::encode_tensor_map(
      {.base = base,
       .element = DataType::uint32,
       .rank = 3,
       .extents = {wide(row_block_words), wide(halves), wide(row_blocks / halves)},
       .stride_bytes = {0, box_bytes * (kernel.gated() ? row_blocks / halves : 1), box_bytes},
       .box = {narrow(box_words), narrow(halves), narrow(kernel.columns() / device::kAtomRows)},
       .l2_promotion = gpu::L2Promotion::bytes_256});
}

// A row that ends within a 16-byte chunk is left to the threads, which are sure to write nothing beyond it.
bool stores_by_tma(const Call& call) {
  const Rows out = call.out_rows();
  return !call.bits && out.fits_tma() && out.width_bytes() == out.padded_bytes();
}

Maps maps_of(const Call& call, const Staging& staging, const GemmTiling& tiling) {
  const device::Tiling& kernel = tiling.kernel;
  Maps maps{};
  const auto encode = [](const Rows& rows, int row_bytes, int box_rows) {
    return gpu::encode_tensor_map(box_spec(rows, row_bytes, box_rows));
  };
  if (stores_by_tma(call))
    maps.out = encode(call.out_rows(), kernel.out_row_bytes(), kernel.store_rows(tiling.block_m));
  if (!staging.residual.empty()) maps.residual = encode(staging.residual, kernel.out_row_bytes(), tiling.block_m);
  if (call.k == 0) return maps;
  maps.a = encode(staging.a, device::kBlockKBytes, tiling.block_m / kernel.a_multicast());
  if (call.b_int4) {
    const device::Int4Layout layout = int4_layout(call);
    maps.b = row_blocks_map(call.b_int4->data, layout.row_blocks(), layout.row_block_codes(),
                            kernel.k_blocks * device::kBlockK, kernel);
    maps.scales = row_blocks_map(int4_words(call, layout.scales_start()), layout.row_blocks(),
                                 layout.row_block_scales(), kernel.stage_groups() * device::kAtomRows, kernel);
  } else {
    maps.b = weights_map(staging.b, kernel);
  }
  return maps;
}

// With d the Hamming distance, d = popc(a) + popc(b) - 2 popc(a & b), and the product of signs is k - 2d.
device::BitFormula formula_of(const Call& call) {
  if (call.bits == BitProduct::hamming) return {narrow(-2), 1, 0};
  if (call.bits == BitProduct::signs) return {4, narrow(-2), narrow(call.k)};
  return {};
}

device::Schedule schedule_of(const Call& call, const GemmTiling& tiling, int sm_count) {
  return tiling.schedule(call.m, call.n, GemmClass::of(call).k_blocks, sm_count);
}

}  // namespace

std::size_t workspace_bytes(const Call& call) { return call.empty() ? 0 : Staging(call, nullptr).bytes; }

plan::Plan GemmOp::plan(const Call& call, const plan::Tiling& named, const arch::Card& card) {
  const GemmTiling tiling = GemmTiling::of(GemmClass::of(call), named);
  plan::Plan plan{
      named,
      {{.variant = call.has_user_epilogue() ? compile_epilogue(call.epilogue, tiling, *card.architecture).variant
                                            : tiling.variant(),
        .shape = tiling.shape(schedule_of(call, tiling, card.sm_count)),
        .has_loaders = true}},
      workspace_bytes(call)};
  if (call.empty()) return plan;
  for (const Pass& pass : Staging(call, nullptr).passes) plan.launches.push_back(pass.launch());
  return plan;
}

Ready GemmOp::ready(const Call& call, const plan::Prepared& prepared) {
  const arch::Card& card = gpu::current_device().card;
  const GemmTiling tiling = GemmTiling::of(GemmClass::of(call), prepared.plan.tiling);
  if (!call.has_user_epilogue()) return {tiling, prepared.kernels.front(), card.sm_count};
  // An include may have been edited since the plan, so the kernel and the watch on its sources are taken together.
  const CompiledEpilogue compiled = compile_epilogue(call.epilogue, tiling, *card.architecture);
  return {tiling, plan::load(compiled.variant), card.sm_count, compiled.includes};
}

void GemmOp::launch(const Call& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
  const GemmTiling& tiling = ready.tiling;
  Staging staging(call, nullptr);
  if (staging.bytes > 0) staging = Staging(call, allocate(staging.bytes).data);

  // Every TMA load carries a hint, which must not contradict the stream's L2 window.
  const auto policy = [&](const void* data, std::uint64_t otherwise) {
    const float share = gpu::persisting_share(data, stream);
    return share == 0 ? otherwise : share < 1 ? kEvictNormal : kEvictLast;
  };
  const bool weights_read_once = call.m <= tiling.block_m;
  const device::Params params{.schedule = schedule_of(call, tiling, ready.sm_count),
                              .m = call.m,
                              .n = call.columns(),
                              .block_m = tiling.block_m,
                              .b_policy = policy(call.b_int4 ? call.b_int4->data : staging.b.data,
                                                 weights_read_once ? kEvictFirst : kEvictNormal),
                              .a_policy = policy(staging.a.data, kEvictNormal),
                              .out = call.out.data,
                              .out_stride = call.m > 1 ? call.out.stride : 0,
                              .out_by_tma = stores_by_tma(call),
                              .scale = call.scale,
                              .bias = static_cast<const device::u16*>(call.bias),
                              .residual = static_cast<const device::u16*>(staging.residual.data),
                              .residual_stride = call.m > 1 ? staging.residual.stride : 0,
                              .user_data = call.epilogue.data,
                              .formula = formula_of(call),
                              .a_counts = static_cast<const std::uint32_t*>(staging.a_counts)};
  const Maps maps = maps_of(call, staging, tiling);

  for (const Pass& pass : staging.passes) pass.enqueue(stream);
  gpu::launch(ready.kernel, tiling.shape(params.schedule), stream, params, maps);
}

}  // namespace ridgeline::ops::gemm
