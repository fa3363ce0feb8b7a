// out = epilogue(a . b^T) for 16-bit, 4-bit and 1-bit weights: one persistent kernel. tiling.hpp has the vocabulary.
//
//   role    warps           waits for     signals
//   worker  4 each          slot_full[s]  slot_free[s], in both blocks with multicast
//   loader  1, the last     slot_free[s]  slot_full[s]
//
// A cluster either shares an operand by multicast, or splits K (split.cuh), or is one block.
#pragma once

#include "gemm/epilogue.cuh"
#include "gemm/loader.cuh"
#include "gemm/operands.cuh"
#include "gemm/split.cuh"
#include "gemm/writer.cuh"

namespace ridgeline::matmul {

template <Tiling T, class Last>
class Worker {
 public:
  RIDGELINE_DEVICE Worker(const Params& params, const TensorMaps& maps, Shared<T> shared, int index)
      : params_(params), shared_(shared), share_(params), writer_(params, maps.out, shared, index), index_(index) {}

  RIDGELINE_DEVICE void run() {
    share_.for_each_tile([&](Tile tile) { run(tile, cute::make_int_sequence<T.panels>{}); });
    if constexpr (T.weights != Weights::bits) writer_.drain();
    __syncwarp();
  }

 private:
  using At = typename Shared<T>::At;

  template <int... Panel>
  RIDGELINE_DEVICE void run(Tile tile, cute::int_sequence<Panel...>) {
    const Epilogue<T, Last> epilogues[] = {{params_, panels_of<T>(tile, Panel)}...};
    Sums<T> sums = {};
    multiply_narrowest(sums, epilogues[0], tile.rows);
    if constexpr (T.can_split()) {
      if (share_.is_split()) return Split<T>(params_, shared_, share_.rank(), tile).finish(sums, epilogues);
    }
    (finish(sums[Panel], epilogues[Panel], panels_of<T>(tile, Panel)), ...);
  }

  RIDGELINE_DEVICE static void pin(Sums<T>& sums) {
#pragma unroll
    for (int index = 0; index < T.panels * T.tokens / 2; ++index) {
      cute::warpgroup_fence_operand(sums[index / (T.tokens / 2)][index % (T.tokens / 2)]);
    }
  }

  /// Takes the narrowest of the kernel's widths that has `rows`.
  template <int Width = T.tokens>
  RIDGELINE_DEVICE void multiply_narrowest(Sums<T>& sums, const Epilogue<T, Last>& epilogue, int rows) {
    if constexpr (T.room_for(Width - kTokenStep) == T.tokens) {
      if (rows <= Width - kTokenStep) return multiply_narrowest<Width - kTokenStep>(sums, epilogue, rows);
    }
    Operands<T, Width> operands(index_);
    multiply(sums, operands);
    if constexpr (T.weights == Weights::bits) {
      epilogue.apply_formula(sums[0], operands.counts(), !share_.is_split() || share_.rank() == 0);
    }
  }

  template <class Kind>
  RIDGELINE_DEVICE void multiply(Sums<T>& sums, Kind& operands) {
    const Steps steps = share_.steps();
    At earlier = at_;
    pin(sums);
#pragma unroll 1
    for (i32 step = steps.begin; step < steps.end; ++step) {
      shared_.ring().wait_full(at_);
      operands.multiply(sums, shared_, at_, [&] {
        if (step > steps.begin) shared_.ring().release(earlier);
      });
      if constexpr (!T.uses_wgmma()) shared_.ring().release(at_);
      earlier = at_;
      ++at_;
    }
    if constexpr (T.uses_wgmma()) {
      cute::warpgroup_wait<0>();
      pin(sums);
      if (steps.end > steps.begin) shared_.ring().release(earlier);
    }
  }

  RIDGELINE_DEVICE void finish(const Sum<T> (&sums)[T.tokens / 2], const Epilogue<T, Last>& epilogue, Tile tile) {
    if constexpr (T.weights == Weights::bits) {
#pragma unroll
      for (int quad = 0; quad < T.tokens / kBandRows; ++quad) epilogue.store(&sums[4 * quad], quad);
    } else if (params_.residual == nullptr) {
      writer_.template write<false>(sums, epilogue, tile, nullptr);
    } else {
      const At own = wait_for_residual();
      writer_.template write<true>(sums, epilogue, tile, shared_.tokens(own));
      shared_.ring().release(own);
    }
  }

  /// Lets the other workers' stages pass.
  RIDGELINE_DEVICE At wait_for_residual() {
    At own = at_;
#pragma unroll
    for (int worker = 0; worker < T.workers(); ++worker, ++at_) {
      shared_.ring().wait_full(at_);
      if (worker == index_) {
        own = at_;
      } else {
        shared_.ring().release(at_);
      }
    }
    return own;
  }

  const Params& params_;
  Shared<T> shared_;
  Share<T> share_;
  Writer<T> writer_;
  int index_;
  At at_;
};

RIDGELINE_DEVICE void prefetch_map(const sm90::TensorMap& map) {
  cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&map));
}

template <Tiling T, class Last = AddResidual>
__global__ void __launch_bounds__(T.threads(), T.blocks_per_sm())
    multiply(const __grid_constant__ Params params, const __grid_constant__ TensorMaps maps) {
  extern __shared__ __align__(kAtomBytes) char memory[];
  // Left to itself, the assembler works the address out again at every stage, from a slow special register.
  const int address = sm90::uniform(static_cast<int>(cute::cast_smem_ptr_to_uint(memory)));
  const Shared<T> shared{static_cast<char*>(__cvta_shared_to_generic(address))};
  const Share<T> share(params);

  if (threadIdx.x == 0) {
    shared.ring().init(1, T.workers() * kGroupWarps);
    shared.inbox_full().init(1);
  }
  if (threadIdx.x == kWarp && params.schedule.steps > 0) {
    prefetch_map(maps.weights);
    prefetch_map(maps.tokens);
    if constexpr (T.weights == Weights::int4) prefetch_map(maps.scales);
    if (params.out_by_tma) prefetch_map(maps.out);
  }
  sm90::warm_constants(params);
  sm90::publish_barriers<T.multicast>();
  if (share.is_split()) Split<T>::announce();

  const int warp = sm90::uniform(static_cast<int>(threadIdx.x / kWarp));
  if (warp >= T.workers() * kGroupWarps) {
    if constexpr (T.trades_registers()) sm90::set_registers<T.launch_registers(), T.loader_registers()>();
    if (warp == T.workers() * kGroupWarps) Loader<T>(params, maps, shared).run();
    if (share.is_split()) Split<T>(params, shared, share.rank(), share.first_tile()).wait_for_inboxes();
  } else {
    if constexpr (T.trades_registers()) sm90::set_registers<T.launch_registers(), T.worker_registers()>();
    Worker<T, Last>(params, maps, shared, warp / kGroupWarps).run();
  }
  // A block's shared memory must outlast the others' use of it.
  if constexpr (T.multicast > 1) meet_cluster();
}

}  // namespace ridgeline::matmul
