// All that lies between a layer's projections and its attention. The first blocks absorb q. In the next a warp takes
// a token: it rotates the rope parts of q and kv, normalises the latent, and writes kv to the cache. Any others
// are the indexer's.
#pragma once

#include "gemm/norm.cuh"
#include "layers/head_product.cuh"
#include "layers/index_prepare.cuh"
#include "mla/append.cuh"

namespace ridgeline::layers {

inline constexpr int kRopeChunks = kRope / 8;

RIDGELINE_DEVICE void rotate_queries(const HeadProduct& q, i32 token, const Angles& angles) {
  constexpr int kHeadsAtOnce = kWarp / kRopeChunks;
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (i32 first = lane_index() / kRopeChunks; first < q.heads; first += kInFlight * kHeadsAtOnce) {
    const auto place = [&](int turn) {
      const i32 head = min(first + turn * kHeadsAtOnce, q.heads - 1);
      return reinterpret_cast<uint4*>(q.in.at(token, head) + q.up.nope) + lane_index() % kRopeChunks;
    };
    uint4 chunks[kInFlight];
#pragma unroll
    for (int turn = 0; turn < kInFlight; ++turn) chunks[turn] = *place(turn);
#pragma unroll
    for (int turn = 0; turn < kInFlight; ++turn) {
      Chunk chunk = widen(chunks[turn]);
      angles.rotate_pairs(chunk);
      if (first + turn * kHeadsAtOnce < q.heads) *place(turn) = narrow(chunk);
    }
  }
}

RIDGELINE_DEVICE void prepare_token(const PrepareParams& params, i32 token) {
  constexpr int kLatentChunks = kLatent / 8;
  __shared__ uint4 rows[kGroupWarps][kLatentChunks + kRopeChunks];
  uint4* const row = rows[threadIdx.x / kWarp];
  auto* const kv = reinterpret_cast<uint4*>(params.kv + token * params.kv_stride);
  const auto* const weights = reinterpret_cast<const uint4*>(params.kv_norm);
  const int lane = lane_index();
  const uint4 own_weights[] = {weights[lane], weights[kWarp + lane]};
  wait_for_earlier_kernels();

  const i64 position = params.rope.positions[token];
  const i64 slot = params.slots()[token];
  const uint4 latent[] = {kv[lane], kv[kWarp + lane]};
  Chunk rope = widen(kv[kLatentChunks + lane % kRopeChunks]);
  const Angles angles(params.rope, position, lane % kRopeChunks * 4);
  rotate_queries(params.absorb, token, angles);

  const float squares =
      matmul::add_over_lanes(matmul::sum_of_squares<true>(latent[0]) + matmul::sum_of_squares<true>(latent[1]));
  const float factor = rsqrtf(squares / kLatent + params.epsilon);
#pragma unroll
  for (int half = 0; half < 2; ++half)
    kv[half * kWarp + lane] = row[half * kWarp + lane] =
        matmul::normalised<true>(latent[half], own_weights[half], factor);
  angles.rotate_pairs(rope);
  if (lane < kRopeChunks) kv[kLatentChunks + lane] = row[kLatentChunks + lane] = narrow(rope);
  __syncwarp();

  const mla::state::AppendParams& append = params.append;
  if (slot < 0 || slot >= append.pages * append.page_size) return;
  const i64 page = slot / append.page_size;
  mla::state::store_row(append, {row, nullptr, append.chunks}, append.cache + page * append.page_stride,
                        slot - page * append.page_size);
}

/// With a `Nope` of 0, it absorbs nothing.
template <int Nope>
__global__ void __launch_bounds__(kGroupThreads) prepare(const __grid_constant__ PrepareParams params) {
  RIDGELINE_MARK_KERNEL();
  warm_constants(params);
  const i32 block = static_cast<i32>(blockIdx.x) - params.absorb.blocks();
  if constexpr (Nope > 0) {
    if (block < 0) return multiply_head<kSwizzleBytes / 2, Nope, true>(params.absorb);
  }
  if (const i32 index = block - ceil_div(params.absorb.tokens, kGroupWarps); index >= 0)
    return prepare_index(params, index);
  const i32 token = block * kGroupWarps + static_cast<i32>(threadIdx.x / kWarp);
  if (token < params.absorb.tokens) prepare_token(params, token);
}

}  // namespace ridgeline::layers
