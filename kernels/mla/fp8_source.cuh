// The source for tiles that stay in e4m3. Each token comes by one bulk copy, which disturbs the other warps less
// than cp.async does, and the loader writes zeros where there is none.
#pragma once

#include "mla/fp8_tile.cuh"
#include "mla/sparse_sources.cuh"

namespace ridgeline::mla {

template <Tiling T>
class Fp8Source {
 public:
  RIDGELINE_DEVICE Fp8Source(const ParamsOf<T>& params, TokenRange range) : tokens_(params, range) {}

  RIDGELINE_DEVICE void load(const ParamsOf<T>& params, const TensorMap&, Shared<T> shared, Cursor<T.stages> at) {
    const char* const address = tokens_.take(params).row;
    const Fp8Tile<T> tile{shared.stage(at).data};
    shared->ring.wait_free(at);
    const u32 gaps = Gaps::of_warp<T>(address);
    if constexpr (T.sparse) Gaps::post(shared, at, gaps);
    char* const to = tile.token(lane_row());
    if (gaps != 0) {
      if (address == nullptr) {
#pragma unroll 1
        for (int offset = lane_index() / kHalfWarp * kChunkBytes; offset < T.token_bytes(); offset += 2 * kChunkBytes)
          *reinterpret_cast<uint4*>(to + offset) = {};
      }
      fence_for_async_readers();
    }
    __syncwarp();
    shared->ring.full(at).arrive_expecting((kHalfWarp - __popc(gaps)) * T.token_bytes());
    if (lane_index() < kHalfWarp && address != nullptr)
      copy_bulk(to, address, T.token_bytes(), shared->ring.full(at), params.cache_policy);
    __syncwarp();
  }

 private:
  cute::conditional_t<T.sparse, Selection<T>, PageWalk<T>> tokens_;
};

}  // namespace ridgeline::mla
