// Matrix products out = a . b^T, with 16-bit, fp8, 4-bit or 1-bit weights `b`.
//
// Pointers are device pointers unless they say otherwise. Any shape, address and stride is accepted: an operand whose
// rows do not start on multiples of 16 bytes is first copied to the workspace. Calls run on the current CUDA device,
// are thread-safe, may be captured in a graph, and give the same bits each time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ridgeline/error.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline {

/// Rows of contiguous elements, `stride` elements apart.
template <class Element>
struct Matrix {
  Element* data = nullptr;
  std::int64_t stride = 0;
};

enum class Activation : std::uint8_t {
  none,
  relu,
  gelu,   ///< the exact form, x Phi(x)
  swiglu  ///< the first half of `b` is the gate and the second the value: n / 2 columns of silu(gate) * value
};

/// C++ that defines `float epilogue(float x, Place at)`, as text or in a file. It is compiled on first use.
struct UserEpilogue {
  std::string_view source{};
  std::string_view file{};
  const void* data = nullptr;  ///< what `at.data<T>()` gives
};

/// What `gemm_pack_int4` wrote, copied to the device at a multiple of 16 bytes.
struct Int4Weights {
  const void* data = nullptr;
  std::int32_t group_size = 0;  ///< as in the checkpoint
  bool permuted = false;        ///< what `gemm_pack_int4` returned
};

/// The fp32 scales of e4m3 values, one for each 128 of k. Strides count elements.
struct Scales {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t k_stride = 1;
  std::int64_t batch_stride = 0;
};

/// Replaces each row of `a` by s * weight / sqrt(mean(s^2) + epsilon), where s = a + residual. Both s and the result
/// are rounded to the call's type. k is a multiple of 8 up to 65,536, and these tensors' rows start on 16 bytes.
struct RmsNorm {
  const void* weight = nullptr;  ///< [k]
  float epsilon = 0;
  Matrix<const void> residual{};  ///< optional, [m, k]
  Matrix<void> residual_out{};    ///< optional, [m, k]: takes s. It may be `residual` or `a`
  Matrix<void> out{};             ///< optional, [m, k]: takes the norm's result, for other products to read
};

/// Several products in one call, each of the same shape. Rows of `a` and `b` start on 16 bytes. A batch has no bias,
/// residual, SwiGLU, user's epilogue, norm, 4-bit weights or quantised activations. Strides count elements.
struct Batch {
  std::int32_t count = 1;  ///< up to 65,535
  std::int64_t a_stride = 0;
  std::int64_t b_stride = 0;
  std::int64_t out_stride = 0;
};

/// out = activation(scale * a . b^T + bias) + residual, summed in fp32 and rounded once.
struct Gemm {
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t k = 0;
  DataType dtype = DataType::bf16;  ///< of every 16-bit operand

  Matrix<const void> a{};               ///< [m, k]
  Matrix<const void> b{};               ///< [n, k]
  std::optional<Int4Weights> b_int4{};  ///< in place of `b`
  Matrix<void> out{};                   ///< [m, n], or [m, n / 2] with SwiGLU

  float scale = 1;
  const void* bias = nullptr;  ///< optional, [n]
  Activation activation = Activation::none;
  Matrix<const void> residual{};  ///< optional, like `out`. It may be `out` itself
  UserEpilogue epilogue{};        ///< optional. It takes the place of adding the residual

  Scales b_scales{};  ///< optional, [ceil(n / 128), ceil(k / 128)]. With them, `b` is e4m3
  Scales a_scales{};  ///< optional, [m, ceil(k / 128)]. With them, `a` is e4m3 too
  /// Whether 16-bit activations are quantised to meet fp8 weights, which is quicker for many rows and less exact. If
  /// this is not set, they are when m is above 16.
  std::optional<bool> quantise{};
  RmsNorm norm{};  ///< optional
  std::optional<Batch> batch{};
  /// A promise that the kernel just before this call writes none of `b`, its scales and the norm's weight. A small
  /// product, or one of a few rows, then loads those while that kernel still runs.
  bool constant_weights = false;
};

enum class BitProduct : std::uint8_t {
  ones,    ///< the bits are 0 and 1: how many are set in both rows
  signs,   ///< the bits are -1 and +1
  hamming  ///< how many differ
};

/// An exact product of rows of `k` bits. A byte's highest bit comes first, and bits past `k` may hold anything.
struct BitGemm {
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t k = 0;
  BitProduct product = BitProduct::ones;
  Matrix<const std::uint8_t> a{};  ///< [m, ceil(k / 8)]
  Matrix<const std::uint8_t> b{};  ///< [n, ceil(k / 8)]
  Matrix<std::int32_t> out{};      ///< [m, n]
};

/// Often 0. It depends on how the operands' addresses and strides are aligned, so set those first.
std::size_t gemm_workspace_bytes(const Gemm& call);
std::size_t gemm_workspace_bytes(const BitGemm& call);

/// Enqueues `call`. With m or n of 0 it does nothing, and with k of 0 every sum is 0.
void gemm(const Gemm& call, Workspace workspace, Stream stream);
void gemm(const BitGemm& call, Workspace workspace, Stream stream);

/// Turns values into the rows of a `BitGemm`: 1 for a value above 0, and 0 for any other, NaN included.
struct PackBits {
  using Type = DataType;

  std::int32_t rows = 0;
  std::int32_t k = 0;
  Type type = Type::bf16;       ///< bf16, fp16, fp32, int8 or uint8
  Matrix<const void> values{};  ///< [rows, k]
  Matrix<std::uint8_t> bits{};  ///< [rows, ceil(k / 8)]
};

void gemm_pack_bits(const PackBits& call, Stream stream);

/// One layer's 4-bit tensors as they are on disk, contiguous and in host memory. With G = ceil(k / group_size):
///
///   format              codes               scales   zeros
///   gptq, gptq_v2       [ceil(k / 8), n]    [G, n]   [G, ceil(n / 8)]
///   awq                 [k, ceil(n / 8)]    [G, n]   [G, ceil(n / 8)]
///   compressed_tensors  [n, ceil(k / 8)]    [n, G]   [ceil(n / 8), G]
struct Int4Checkpoint {
  enum class Format : std::uint8_t { gptq, gptq_v2, awq, compressed_tensors };

  Format format = Format::gptq;
  std::int32_t n = 0;
  std::int32_t k = 0;
  std::int32_t group_size = 0;  ///< 32, 64, a multiple of 128, or -1 for one group to a row
  const std::int32_t* codes = nullptr;
  const void* scales = nullptr;
  DataType scales_dtype = DataType::fp16;
  const std::int32_t* zeros = nullptr;   ///< optional: without, the weights are symmetric
  const std::int32_t* groups = nullptr;  ///< optional, [k]: each input's group, `g_idx`
};

std::size_t gemm_int4_bytes(std::int32_t n, std::int32_t k, std::int32_t group_size);

/// Writes `gemm_int4_bytes` of host memory, for calls of `dtype`, and returns whether `groups` made it permute K.
/// Needs no GPU. The layout is private to this version of Ridgeline: keep the checkpoint, not the result.
bool gemm_pack_int4(const Int4Checkpoint& checkpoint, DataType dtype, std::span<std::uint32_t> packed);

}  // namespace ridgeline
