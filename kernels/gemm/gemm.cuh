// out = epilogue(A . B^T) for 16-bit, fp8, 4-bit and 1-bit weights: the parts that each tiling gives to kernel.cuh.
#pragma once

#include "gemm/epilogue.cuh"
#include "gemm/epilogue_unswapped.cuh"
#include "gemm/gemv.cuh"
#include "gemm/int4_gemv.cuh"
#include "gemm/kernel.cuh"
#include "gemm/mainloop_16bit.cuh"
#include "gemm/mainloop_1bit.cuh"
#include "gemm/mainloop_fp8.cuh"
#include "gemm/mainloop_fp8_by_fp8.cuh"
#include "gemm/mainloop_int4.cuh"
#include "gemm/scheduler.cuh"

namespace ridgeline::matmul {

/// Stored tilings name their kernel by this function and its arguments. `Last` is the epilogue's last step.
template <Tiling T, class Last = AddResidual>
__global__ void __launch_bounds__(T.threads(), T.blocks_per_sm())
    multiply(const __grid_constant__ Params params, const __grid_constant__ TensorMaps maps,
             const __grid_constant__ Placement placement) {
  RIDGELINE_MARK_KERNEL();
  using Epilogue = cute::conditional_t<T.swapped, FloatEpilogue<T, Last>, UnswappedEpilogue<T, Last>>;
  if constexpr (T.fp32_out) {
    kernel<Mainloop16Bit<T>, TileScheduler<T>, WordEpilogue<T, float>>(params, maps, placement);
  } else if constexpr (T.weights == Weights::plain) {
    kernel<Mainloop16Bit<T>, TileScheduler<T>, Epilogue>(params, maps, placement);
  } else if constexpr (T.weights == Weights::int4) {
    kernel<MainloopInt4<T>, TileScheduler<T>, Epilogue>(params, maps, placement);
  } else if constexpr (T.weights == Weights::fp8) {
    kernel<MainloopFp8<T>, TileScheduler<T>, Epilogue>(params, maps, placement);
  } else if constexpr (T.weights == Weights::fp8_by_fp8) {
    kernel<MainloopFp8ByFp8<T>, TileScheduler<T>, Epilogue>(params, maps, placement);
  } else {
    kernel<Mainloop1Bit<T>, TileScheduler<T>, WordEpilogue<T, u32>>(params, maps, placement);
  }
}

}  // namespace ridgeline::matmul
