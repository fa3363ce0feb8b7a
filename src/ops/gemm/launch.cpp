// What a tiling turns into, and binding a call's pointers to that.
#include <cstdint>
#include <optional>
#include <vector>

#include "gemm/gemv.hpp"
#include "gpu/l2.hpp"
#include "gpu/tensor_map.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/gemm/placement.hpp"
#include "ops/gemm/staging.hpp"
#include "ops/gemm/stationary.hpp"

namespace ridgeline::ops::gemm {
namespace {

using Maps = device::Maps<gpu::TensorMap>;

std::uint64_t wide(std::int64_t value) { return static_cast<std::uint64_t>(value); }
std::uint32_t narrow(int value) { return static_cast<std::uint32_t>(value); }

DataType element_of(const Rows& rows) { return rows.element_bytes == 1 ? DataType::uint8 : DataType::uint16; }

// Boxes of `box_rows` rows of `row_bytes`, swizzled across that width.
gpu::TensorMapSpec box_spec(const Rows& rows, int row_bytes, int box_rows) {
  return {.base = rows.data,
          .element = element_of(rows),
          .rank = 2,
          .extents = {wide(rows.width), wide(rows.count)},
          .stride_bytes = {0, wide(rows.stride_bytes())},
          .box = {narrow(row_bytes / rows.element_bytes), narrow(box_rows)},
          .swizzle = row_bytes == device::kBlockKBytes       ? gpu::Swizzle::bytes_128
                     : row_bytes == device::kBlockKBytes / 2 ? gpu::Swizzle::bytes_64
                                                             : gpu::Swizzle::bytes_32};
}

/// Adds the dimension of a batch whose products' matrices lie `stride` elements apart.
gpu::TensorMapSpec in_batch(gpu::TensorMapSpec spec, const Rows& rows, std::int32_t products, std::int64_t stride) {
  spec.rank = 3;
  spec.extents[2] = products;
  spec.box[2] = 1;
  spec.stride_bytes[2] = products > 1 ? wide(stride * rows.element_bytes) : spec.stride_bytes[1];
  return spec;
}

gpu::TensorMap weights_map(const Rows& rows, const device::Tiling& kernel, int columns, const Batch& batch) {
  gpu::TensorMapSpec spec =
      box_spec(rows, device::kBlockKBytes, kernel.gated() ? device::kAtomRows : columns / kernel.b_multicast());
  spec = in_batch(spec, rows, batch.count, batch.b_stride);
  if (kernel.gated()) {
    spec.extents[1] /= 2;
    spec.extents[2] = spec.box[2] = 2;
    spec.stride_bytes[2] *= spec.extents[1];
  }
  return gpu::encode_tensor_map(spec);
}

gpu::TensorMap row_blocks_map(const void* base, std::int64_t row_blocks, std::int64_t row_block_words, int box_words,
                              const device::Tiling& kernel, int columns) {
  const int halves = kernel.gated() ? 2 : 1;
  const std::uint64_t box_bytes = row_block_words * sizeof(std::uint32_t);
  return gpu::encode_tensor_map({.base = base,
                                 .element = DataType::uint32,
                                 .rank = 3,
                                 .extents = {wide(row_block_words), wide(halves), wide(row_blocks / halves)},
                                 .stride_bytes = {0, box_bytes * (kernel.gated() ? row_blocks / halves : 1), box_bytes},
                                 .box = {narrow(box_words), narrow(halves), narrow(columns / device::kAtomRows)}});
}

Maps maps_of(const Call& call, const Staging& staging, const GemmTiling& tiling) {
  const device::Tiling& kernel = tiling.kernel;
  Maps maps{};
  const Batch batch = call.batch.value_or(Batch{});
  const auto encode = [&](const Rows& rows, std::int64_t batch_stride, int row_bytes, int box_rows) {
    return gpu::encode_tensor_map(in_batch(box_spec(rows, row_bytes, box_rows), rows, batch.count, batch_stride));
  };
  if (call.stores_by_tma()) {
    maps.out = encode(call.out_rows(), batch.out_stride, kernel.out_row_bytes(), kernel.store_rows(tiling.block_m));
  }
  if (const int rest = (kernel.unswapped_columns() - tiling.spare_rows) % device::kStoreColumns;
      !kernel.swapped && rest != 0) {
    gpu::TensorMapSpec spec = box_spec(call.out_rows(), 2 * rest, kernel.store_rows(tiling.block_m));
    spec.swizzle = gpu::Swizzle::none;
    maps.rest_out = gpu::encode_tensor_map(in_batch(spec, call.out_rows(), batch.count, batch.out_stride));
  }
  if (!staging.residual.empty() && kernel.swapped) {
    maps.residual = gpu::encode_tensor_map(box_spec(staging.residual, kernel.out_row_bytes(), tiling.block_m));
  }
  if (call.k == 0) return maps;
  const auto a_map = [&](int rows) {
    return encode(staging.a, batch.a_stride, device::kBlockKBytes, rows / kernel.a_multicast());
  };
  if (call.m >= tiling.block_m) maps.a = a_map(tiling.block_m);
  if (const int rows = tiling.edge_rows(call.m); rows > 0) maps.edge_a = a_map(rows);
  const auto b_map = [&](int columns) {
    if (!call.b_int4) return weights_map(staging.b, kernel, columns, batch);
    const device::Int4Layout layout = int4_layout(call);
    return row_blocks_map(call.b_int4->data, layout.row_blocks(), layout.row_block_codes(),
                          kernel.k_blocks * device::kBlockK, kernel, columns);
  };
  maps.b = b_map(kernel.columns() - tiling.spare_rows);
  if (const int columns = tiling.edge_columns(call.n); columns > 0) maps.edge_b = b_map(columns);
  if (call.b_int4) {
    const device::Int4Layout layout = int4_layout(call);
    maps.scales =
        row_blocks_map(int4_words(call, layout.scales_start()), layout.row_blocks(), layout.row_block_scales(),
                       kernel.stage_groups() * device::kAtomRows, kernel, kernel.columns());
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
  return tiling.schedule(call.m, call.n, k_blocks_of(call), call.products(), sm_count);
}

std::optional<device::Placement> placement_of(const Call& call, const GemmTiling& tiling,
                                              const device::Schedule& schedule, int sm_count) {
  if (!tiling.kernel.has_ring() || call.products() > 1 || call.m <= tiling.block_m) return std::nullopt;
  return place_clusters(schedule, tiling.cluster(), tiling.patch_rows(), sm_count);
}

gpu::LaunchShape shape_of(const Call& call, const GemmTiling& tiling, const device::Schedule& schedule) {
  gpu::LaunchShape shape = tiling.shape(schedule);
  shape.grid.y = narrow(std::max(call.products(), 1));
  if (tiling.kernel.is_int4_gemv()) shape.shared_bytes = device::Int4Slice{tiling.kernel}.shared_bytes(call.m);
  if (!tiling.kernel.is_gemv()) return shape;
  const int threads = gemv_threads(tiling.kernel, call.k);
  shape.block = {narrow(threads)};
  shape.shared_bytes = gemv_shared_bytes(tiling.kernel, threads, call.b_rows().width_bytes());
  return shape;
}

plan::Launch product_launch(const Call& call, const GemmTiling& tiling, const arch::Card& card) {
  if (tiling.kernel.is_stationary()) return {stationary::variant(tiling, call.k), stationary::shape(call, tiling)};
  return {.variant = call.has_user_epilogue() ? compile_epilogue(call.epilogue, tiling, *card.architecture).variant
                                              : tiling.variant(),
          .shape = shape_of(call, tiling, schedule_of(call, tiling, card.sm_count)),
          .has_loaders = tiling.kernel.has_ring()};
}

device::GemvOperands gemv_operands(const Call& call, const Staging& staging, const GemmTiling& tiling) {
  const Batch batch = call.products() > 1 ? *call.batch : Batch{};
  return {.a = static_cast<const char*>(staging.a.data),
          .a_stride = staging.a.stride_bytes(),
          .a_batch_stride = batch.a_stride * staging.a.element_bytes,
          .b = static_cast<const char*>(staging.b.data),
          .b_stride = staging.b.stride_bytes(),
          .b_batch_stride = batch.b_stride * staging.b.element_bytes,
          .chunks = call.k / chunk_values(tiling.kernel.weights),
          .norm = tiling.fuses_norm ? norm_of(call) : device::Norm{}};
}

device::Int4Operands int4_operands(const Call& call, const Staging& staging) {
  const device::Int4Layout layout = int4_layout(call);
  return {.a = static_cast<const char*>(staging.a.data),
          .a_stride = staging.a.stride_bytes(),
          .codes = static_cast<const std::uint32_t*>(call.b_int4->data),
          .scales = static_cast<const std::uint32_t*>(int4_words(call, layout.scales_start())),
          .runs = narrow(call.k / device::kBlockValues),
          .groups = static_cast<std::uint32_t>(layout.groups())};
}

std::int32_t early_stages(const Call& call, const Staging& staging, const device::Tiling& kernel) {
  // A copy that a pass makes is not constant.
  if (!call.constant_weights || call.b_int4 || staging.b.data != call.b.data) return 0;
  // The activations queue behind the weights. So unless those have come by then, a ring only starts later.
  constexpr std::int64_t kMostEarlyBytes = 4 << 20;
  const bool is_small = staging.b.count * staging.b.width_bytes() <= kMostEarlyBytes / call.products();
  return kernel.is_gemv() || is_small ? kernel.stages : 0;
}

device::BlockScales block_scales(const Scales& scales) {
  return {scales.data, scales.batch_stride, scales.row_stride, scales.k_stride};
}

}  // namespace

std::size_t workspace_bytes(const Call& call) { return call.empty() ? 0 : Staging(call, false, nullptr).bytes; }

plan::Plan GemmOp::plan(const Call& call, const plan::Tiling& named, const arch::Card& card) {
  const GemmTiling tiling = GemmTiling::of(GemmClass::of(call), named);
  plan::Plan plan{named, {product_launch(call, tiling, card)}, workspace_bytes(call)};
  if (call.empty()) return plan;
  for (const Pass& pass : Staging(call, tiling.fuses_norm, nullptr).passes) plan.launches.push_back(pass.launch());
  return plan;
}

Ready GemmOp::ready(const Call& call, const plan::Prepared& prepared) {
  const arch::Card& card = gpu::current_device().card;
  const GemmTiling tiling = GemmTiling::of(GemmClass::of(call), prepared.plan.tiling);
  if (!call.has_user_epilogue()) return {tiling, prepared.kernels.front(), card.sm_count, {prepared, 1}};
  // An include may have been edited since the plan, so the kernel and the watch on its sources are taken together.
  const CompiledEpilogue compiled = compile_epilogue(call.epilogue, tiling, *card.architecture);
  return {tiling, plan::load(compiled.variant), card.sm_count, {prepared, 1}, compiled.includes};
}

void GemmOp::launch(const Call& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
  const GemmTiling& tiling = ready.tiling;
  Staging staging(call, tiling.fuses_norm, nullptr);
  if (staging.bytes > 0) staging = Staging(call, tiling.fuses_norm, allocate(staging.bytes).data);

  // Every TMA load carries a hint, which must not contradict the stream's L2 window.
  const auto policy = [&](const void* data, std::uint64_t otherwise) {
    const float share = gpu::persisting_share(data, stream);
    return share == 0 ? otherwise : share < 1 ? sm90::kEvictNormal : sm90::kEvictLast;
  };
  const bool weights_read_once = call.m <= tiling.block_m;
  const std::uint64_t b_policy = policy(call.b_int4 ? call.b_int4->data : staging.b.data,
                                        weights_read_once ? sm90::kEvictFirst : sm90::kEvictNormal);
  const auto enqueue_passes = [&] {
    for (std::size_t index = 0; index < staging.passes.size(); ++index)
      ready.passes.enqueue(index, staging.passes[index], stream);
  };
  if (tiling.kernel.is_stationary()) {
    enqueue_passes();
    return stationary::launch(call, staging, tiling, ready.kernel, b_policy, stream);
  }
  device::Schedule schedule = schedule_of(call, tiling, ready.sm_count);
  const std::optional<device::Placement> placement = placement_of(call, tiling, schedule, ready.sm_count);
  schedule.is_placed = placement.has_value();
  const device::Params params{.schedule = schedule,
                              .m = call.m,
                              .n = call.columns(),
                              .block_m = tiling.block_m,
                              .block_n = tiling.block_n(),
                              .edge_rows = tiling.edge_rows(call.m),
                              .edge_columns = tiling.edge_columns(call.n),
                              .early_stages = early_stages(call, staging, tiling.kernel),
                              .b_policy = b_policy,
                              .a_policy = policy(staging.a.data, sm90::kEvictNormal),
                              .out = call.out.data,
                              .out_stride = call.m > 1 ? call.out.stride : 0,
                              .out_by_tma = call.stores_by_tma(),
                              .scale = call.scale,
                              .bias = static_cast<const device::u16*>(call.bias),
                              .residual = static_cast<const device::u16*>(staging.residual.data),
                              .residual_stride = call.m > 1 ? staging.residual.stride : 0,
                              .user_data = call.epilogue.data,
                              .formula = formula_of(call),
                              .a_counts = static_cast<const std::uint32_t*>(staging.a_counts),
                              .out_batch_stride = call.products() > 1 ? call.batch->out_stride : 0,
                              .scale_blocks = sm90::ceil_div(call.k, device::kScaleBlock),
                              .a_scales = block_scales(staging.a_scales),
                              .b_scales = block_scales(call.b_scales)};
  const auto enqueue = [&](const auto&... operands) {
    enqueue_passes();
    gpu::launch(ready.kernel, shape_of(call, tiling, params.schedule), stream, params, operands...);
  };
  if (tiling.kernel.is_gemv()) {
    enqueue(gemv_operands(call, staging, tiling));
  } else if (tiling.kernel.is_int4_gemv()) {
    enqueue(int4_operands(call, staging));
  } else {
    enqueue(maps_of(call, staging, tiling), placement.value_or(device::Placement{}));
  }
}

}  // namespace ridgeline::ops::gemm
