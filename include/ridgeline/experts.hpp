// A mixture of experts: choosing each token's experts, and their weighted sum.
//
// Pointers are device pointers, and strides count elements. Calls run on the current CUDA device, are thread-safe and
// give the same bits each time. They never wait for the GPU, so one captured graph serves any routing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ridgeline/gemm.hpp"

namespace ridgeline {

/// How a router's logits become scores.
enum class Scoring : std::uint8_t {
  sigmoid,       ///< DeepSeek V3, Kimi K2 and GLM
  softmax,       ///< DeepSeek V2
  sqrt_softplus  ///< DeepSeek V4
};

/// Chooses the `top_k` experts with the largest score plus bias, best first and with ties to the lower number. Their
/// weights are their scores, without the bias. A token with NaN gets distinct experts that exist.
struct Route {
  std::int32_t tokens = 0;
  std::int32_t experts = 0;  ///< up to 1,024
  std::int32_t top_k = 0;    ///< up to 32
  std::int32_t hidden = 0;   ///< with `router`: a multiple of 8

  DataType dtype = DataType::bf16;  ///< of `x` and `router`: bf16 or fp16; or fp32 for logits
  Matrix<const void> x{};           ///< [tokens, hidden]; without `router`, the logits, [tokens, experts]
  Matrix<const void> router{};      ///< optional, [experts, hidden]. Its rows and those of `x` start on 16 bytes
  const float* bias = nullptr;      ///< optional, [experts]

  Scoring scoring = Scoring::sigmoid;
  /// Up to 32 equal groups, of which a token may use the best `top_groups`. With a bias, a group's score is the sum of
  /// its best two, and without, its best.
  std::int32_t groups = 1;
  std::int32_t top_groups = 1;
  bool renormalise = true;  ///< whether a token's weights are divided by their sum
  float scale = 1;          ///< then multiplies them

  /// Optional, [vocabulary, top_k]: the experts of each token id, in place of the best. An id that it lacks gets -1.
  Matrix<const void> table{};
  std::int32_t vocabulary = 0;
  DataType table_dtype = DataType::int32;  ///< or int64
  const void* token_ids = nullptr;         ///< with `table`, [tokens]
  DataType token_ids_dtype = DataType::int32;

  bool batch_invariant = false;  ///< whether a token's logits have the same bits beside any other tokens

  Matrix<std::int32_t> ids{};  ///< [tokens, top_k]
  Matrix<float> weights{};     ///< [tokens, top_k]
};

std::size_t route_workspace_bytes(const Route& call);
void route(const Route& call, Workspace workspace, Stream stream);

/// How a matrix [n, k] of each expert is stored.
///
///   format  values                                           scales
///   bf16    [n, k]
///   fp8     e4m3 [n, k]                                      fp32 [n / 128, k / 128]
///   int4    int32 [n, k / 8]: value + 8, the low half first  bf16 [n, k / group_size]
///   mxfp4   uint8 [n, k / 2]: e2m1, the low half first       ue8m0 [n, k / 32]
enum class ExpertFormat : std::uint8_t { bf16, fp8, int4, mxfp4 };

/// Packed, with the experts outermost, at multiples of 16 bytes. The width and the hidden size are multiples of 128, or
/// of 64 in bf16, or of 256 for groups of 128.
struct ExpertWeights {
  ExpertFormat format = ExpertFormat::bf16;
  std::int32_t width = 0;
  std::int32_t group_size = 32;  ///< of int4: 32, 64 or 128
  const void* w1 = nullptr;      ///< [2 * width, hidden], the gate first
  const void* w1_scales = nullptr;
  const void* w2 = nullptr;  ///< [hidden, width]
  const void* w2_scales = nullptr;
};

/// out = the sum over a token's choices of weight * w2 . (silu(gate . x) * (value . x)), plus the shared expert's term.
struct Experts {
  std::int32_t tokens = 0;
  std::int32_t hidden = 0;
  std::int32_t top_k = 0;    ///< up to 32
  std::int32_t experts = 0;  ///< on this rank: up to 1,024

  Matrix<const void> x{};                ///< bf16 [tokens, hidden]. Its rows and those of `out` start on 16 bytes
  Matrix<const void> ids{};              ///< [tokens, top_k]. One that names no expert, such as -1, adds nothing
  DataType ids_dtype = DataType::int32;  ///< or int64
  Matrix<const float> weights{};         ///< [tokens, top_k]
  ExpertWeights routed{};
  ExpertWeights shared{};  ///< optional: one expert, in bf16, fp8 or the routed ones' format
  /// Optional, [all_experts]: this rank's number for each id, or -1 for those of other ranks.
  const std::int32_t* expert_map = nullptr;
  std::int32_t all_experts = 0;

  std::optional<float> clamp{};  ///< limits the gate from above, and the value from both sides
  /// Whether activations are quantised to meet routed fp8 weights, which is quicker for many tokens and less exact. If
  /// this is not set, they are when an expert gets over 16 tokens on average, and always in a batch-invariant call.
  std::optional<bool> quantise{};
  bool batch_invariant = false;  ///< whether a token's output has the same bits beside any other tokens

  Matrix<void> out{};  ///< bf16 [tokens, hidden]. It may be `x`
};

std::size_t experts_workspace_bytes(const Experts& call);
void experts(const Experts& call, Workspace workspace, Stream stream);

}  // namespace ridgeline
