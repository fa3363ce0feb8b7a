// The compile-time shape of the prefill kernel, and the layout of its shared memory.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::prefill {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kConsumers = 2;
inline constexpr int kConsumerWarps = kConsumers * kGroupWarps;
inline constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
inline constexpr int kConsumerRows = 64;
inline constexpr int kBlockRows = kConsumers * kConsumerRows;

/// TMA moves 64 columns at a time, and the rope part is one such box.
inline constexpr int kBoxColumns = 64;
inline constexpr int kRope = 64;

/// A warp's output passes through shared memory, 64 columns at a time.
inline constexpr int kWarpRows = kConsumerRows / kGroupWarps;
inline constexpr int kStagingBytes = kWarpRows * kSwizzleBytes;
inline constexpr int kControlBytes = 1024;

struct Tiling {
  int qk_width;
  int v_width;
  bool bf16;
  int block_n;      ///< The keys of one tile.
  int q_registers;  ///< So many of q's columns stay in registers, and wgmma reads the rest from shared memory.
  int k_stages;
  int v_stages;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool keeps_q_in_shared() const { return q_registers < qk_width; }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int q_bytes() const { return 2 * kConsumerRows * qk_width; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k_bytes() const { return 2 * block_n * qk_width; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int v_bytes() const { return 2 * block_n * v_width; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k_offset() const { return kConsumers * q_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int v_offset() const { return k_offset() + k_stages * k_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int staging_offset() const { return v_offset() + v_stages * v_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_offset() const {
    return staging_offset() + kConsumerWarps * kStagingBytes;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return control_offset() + kControlBytes; }

  /// The registers of a consumer that hold q, the scores, the probabilities and the accumulator.
  [[nodiscard]] constexpr int matrix_registers() const { return (q_registers + 3 * block_n + 2 * v_width) / 4; }

  /// The 16-byte chunks of one lane's partial result: its accumulator in fp16, and its rows' statistics.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int partial_chunks() const { return v_width / 16 + 1; }
};

}  // namespace ridgeline::prefill
