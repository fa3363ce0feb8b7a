// The host function behind a spec's `reference.cublas`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#if !defined(RIDGELINE_EMULATED)
#include <cublas_v2.h>
#endif

namespace ridgeline::spec {

/// cuBLAS's own terms: all matrices are column-major, and c is m x n.
template <class In, class Out, class Sum = std::conditional_t<std::is_same_v<In, double>, double, float>>
struct Gemm {
  bool transposes_a, transposes_b;
  int m, n, k;
  Sum alpha;
  const In* a;
  int lda;
  const In* b;
  int ldb;
  Sum beta;
  Out* c;
};

#if defined(RIDGELINE_EMULATED)

// cuBLAS does not run on the emulator, where a device address is the host's.
template <class In, class Out, class Sum>
int run(const Gemm<In, Out, Sum>& g, cudaStream_t) {
  for (long column = 0; column < g.n; ++column) {
    for (long row = 0; row < g.m; ++row) {
      Sum sum = 0;
      for (long step = 0; step < g.k; ++step) {
        sum += static_cast<Sum>(g.a[g.transposes_a ? step + row * g.lda : row + step * g.lda]) *
               static_cast<Sum>(g.b[g.transposes_b ? column + step * g.ldb : step + column * g.ldb]);
      }
      Out& out = g.c[row + column * g.m];
      out = g.alpha * sum + (g.beta == 0 ? 0 : g.beta * static_cast<Sum>(out));
    }
  }
  return 0;
}

#else

template <class T>
constexpr cudaDataType kDataType = std::is_same_v<T, double>   ? CUDA_R_64F
                                   : std::is_same_v<T, float>  ? CUDA_R_32F
                                   : std::is_same_v<T, __half> ? CUDA_R_16F
                                                               : CUDA_R_16BF;

/// Sums, and sums of a split K, keep 32 bits or more.
template <class In, class Out, class Sum>
int run(const Gemm<In, Out, Sum>& g, cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  if (const int status = cublasCreate(&handle)) return status;
  cublasSetStream(handle, stream);
  cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  const auto operation = [](bool transposes) { return transposes ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const int status =
      cublasGemmEx(handle, operation(g.transposes_a), operation(g.transposes_b), g.m, g.n, g.k, &g.alpha, g.a,
                   kDataType<In>, g.lda, g.b, kDataType<In>, g.ldb, &g.beta, g.c, kDataType<Out>, g.m,
                   std::is_same_v<Sum, double> ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cudaStreamSynchronize(stream);
  cublasDestroy(handle);
  return status;
}

#endif

/// For row-major matrices, which are their own transposes to cuBLAS: it gets c' = b' a'.
template <class In, class Out, bool TransposesA, bool TransposesB>
int product(const In* a, const In* b, Out* c, int m, int n, int k, double alpha, double beta, cudaStream_t stream) {
  using Sum = decltype(Gemm<In, Out>::alpha);
  return run(Gemm<In, Out>{TransposesB, TransposesA, n, m, k, static_cast<Sum>(alpha), b, TransposesB ? k : n, a,
                           TransposesA ? m : k, static_cast<Sum>(beta), c},
             stream);
}

}  // namespace ridgeline::spec
