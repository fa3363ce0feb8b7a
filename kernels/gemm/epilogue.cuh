// How a consumer's accumulators reach global memory. An epilogue has
//   Elementwise  finishes a thread's entries of an m64 tile; made before the main loop, and used by split-K too
//   load         the loader's side, after a tile's last stage
//   store        a consumer's side, for each of its m64 tiles
//   drain        called before the block exits
#pragma once

#include "gemm/elementwise.cuh"

namespace ridgeline::matmul {

/// 32-bit results. A warp's store fills whole sectors, so they go straight from registers.
template <Tiling T, class Value>
struct WordEpilogue {
  using Elementwise = WordElementwise<T, Value>;

  RIDGELINE_DEVICE WordEpilogue(const Params&, const TensorMaps&, Shared<T>, int) {}

  RIDGELINE_DEVICE static void load(auto&, Tile) {}

  RIDGELINE_DEVICE static void store(auto&, const Accumulator<T.block_m, Value>& acc, const Elementwise& outputs, Tile,
                                     int) {
#pragma unroll
    for (int n8 = 0; n8 < T.block_m / kAtomRows; ++n8) outputs.store(&acc[4 * n8], n8);
  }

  RIDGELINE_DEVICE static void drain() {}
};

/// 16-bit results. They are transposed into a store buffer a few rows at a time, and leave by TMA, which runs on into
/// the next tile's main loop. An output that TMA cannot address is copied by the threads.
template <Tiling T, class Last>
class FloatEpilogue {
 public:
  using Elementwise = FloatElementwise<T, Last>;

  RIDGELINE_DEVICE FloatEpilogue(const Params& params, const TensorMaps& maps, Shared<T> shared, int consumer)
      : params_(params), map_(maps.out), shared_(shared), consumer_(consumer) {}

  /// Each m64 tile's residual takes the place of A in one more stage, and so arrives while the last steps run.
  RIDGELINE_DEVICE static void load(auto& loader, Tile tile) {
    if (loader.params.residual == nullptr || loader.scheduler.is_split()) return;
#pragma unroll 1
    for (int m64 = 0; m64 < T.consumers() * T.m64_tiles; ++m64) {
      loader.fill(loader.scheduler.tile_rows() * T.out_row_bytes(), [&](u64* full) {
        cute::SM90_TMA_LOAD_2D::copy(&loader.maps.residual, full,
                                     static_cast<u64>(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                     loader.shared.stage(loader.at), tile.column + m64 * T.m64_columns(), tile.row);
      });
    }
  }

  RIDGELINE_DEVICE static void store(auto& consumer, const Accumulator<T.block_m>& acc, const Elementwise& outputs,
                                     Tile tile, int m64) {
    if (consumer.params.residual == nullptr) {
      consumer.epilogue.template write<false>(acc, outputs, tile, m64, nullptr);
    } else {
      const Cursor<T.stages> own = wait_for_residual(consumer);
      consumer.epilogue.template write<true>(acc, outputs, tile, m64, consumer.shared.stage(own));
      consumer.shared.ring().release(own);
    }
  }

  /// Comes before a tile's `store`. Its last results stay in registers if a main loop follows that is long enough to
  /// send them, one buffer in every other step.
  RIDGELINE_DEVICE void begin(Tile tile) {
    const bool can_hold = tile.has_next && params_.out_by_tma && params_.residual == nullptr;
    held_count_ = can_hold && params_.schedule.steps >= 2 * kHeld ? kHeld : 0;
    held_tile_ = tile;
  }

  [[nodiscard]] RIDGELINE_DEVICE bool holds() const { return held_count_ > 0; }

  RIDGELINE_DEVICE void send_held() {
    const u32 turn = T.m64_tiles * kTurns - held_count_--;
    const int skipped = turn % kTurns * T.buffer_rows();
    if (skipped < held_tile_.rows) write_buffer<true>(held_[0], m64_tiles_at<T>(held_tile_, turn / kTurns), skipped);
#pragma unroll
    for (int word = 0; word < (kHeld - 1) * kWords; ++word) {
      held_[word / kWords][word % kWords / kColumns][word % kColumns] =
          held_[word / kWords + 1][word % kWords / kColumns][word % kColumns];
    }
  }

  RIDGELINE_DEVICE static void drain() {
    if (thread_in_group() == 0) cute::tma_store_wait<0>();
  }

 private:
  static constexpr int kFirstBarrier = 1;  ///< Each consumer has a named barrier.
  static constexpr int kN8Bytes = kAtomRows * T.out_row_bytes();
  static constexpr int kColumns = Elementwise::kColumns;
  static constexpr int kN8Tiles = T.buffer_rows() / kAtomRows;
  static constexpr int kWords = kN8Tiles * kColumns;
  static constexpr int kTurns = T.block_m / T.buffer_rows();  ///< An m64 tile fills this many buffers.
  static constexpr int kHeld = T.held_buffers();
  /// Whether a tile has so few buffers that they leave together, after one fence and one barrier.
  static constexpr bool kSendsAtOnce = T.m64_tiles == 1 && kHeld == 0 && kTurns > 1 && kTurns <= T.store_buffers();
  using Pairs = u32[kN8Tiles][kColumns];  ///< a thread's part of a buffer
  /// The layout of a store buffer and of a residual. The swizzle is as wide as a row.
  using OutTile = SharedTile<T.bf16, T.out_row_bytes(), kN8Bytes, 0>;

  /// Returns the stage with this consumer's residual, and releases those with the others'.
  RIDGELINE_DEVICE static Cursor<T.stages> wait_for_residual(auto& consumer) {
    Cursor<T.stages> own = consumer.at;
#pragma unroll
    for (int index = 0; index < T.consumers(); ++index, ++consumer.at) {
      consumer.shared.ring().wait_full(consumer.at);
      if (index == consumer.index) {
        own = consumer.at;
      } else {
        consumer.shared.ring().release(consumer.at);
      }
    }
    return own;
  }

  template <bool HasResidual>
  RIDGELINE_DEVICE void write(const Accumulator<T.block_m>& acc, const Elementwise& outputs, Tile tile, int m64,
                              const char* residual) {
    // This is decided once, since jumping over the other path for every buffer misses the instruction cache.
    if (kHeld > 0 && !HasResidual && held_count_ > 0) {
      if (Elementwise::kCanBeBare && params_.scale == 1 && params_.bias == nullptr) {
        write_buffers<false, true, kHeld>(acc, typename Elementwise::Bare{}, tile, m64, nullptr);
      } else {
        write_buffers<false, true, kHeld>(acc, outputs, tile, m64, nullptr);
      }
    } else if (params_.out_by_tma) {
      write_buffers<HasResidual, true, 0>(acc, outputs, tile, m64, residual);
    } else {
      write_buffers<HasResidual, false, 0>(acc, outputs, tile, m64, residual);
    }
  }

  template <bool HasResidual, bool ByTma, int Held>
  RIDGELINE_DEVICE void write_buffers(const Accumulator<T.block_m>& acc, const auto& outputs, Tile tile, int m64,
                                      const char* residual) {
    constexpr bool kAtOnce = ByTma && kSendsAtOnce;
    if (kAtOnce && has_sent_) {
      drain();
      __syncwarp();
      sync_group(kFirstBarrier + consumer_);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int skipped = turn * T.buffer_rows();
      const int place = m64 * kTurns + turn + Held - T.m64_tiles * kTurns;
      if (Held == 0 && skipped >= tile.rows) break;
      Pairs own = {};
      Pairs& pairs = place >= 0 ? held_[place] : own;
#pragma unroll
      for (int index = 0; index < kN8Tiles; ++index) {
        if constexpr (HasResidual) {
          load_matrices_transposed(pairs[index], residual + (turn * kN8Tiles + index) * kN8Bytes + lane_offset());
        }
      }
#pragma unroll
      for (int index = 0; index < kN8Tiles; ++index) {
        const int n8 = turn * kN8Tiles + index;
#pragma unroll
        for (int half = 0; half < kColumns; ++half) {
          pairs[index][half] = outputs.template results<HasResidual>(&acc[4 * n8], n8, half, pairs[index][half]);
        }
      }
      if constexpr (kAtOnce) {
        fill(shared_.store_buffers(consumer_) + turn * T.buffer_bytes(), pairs);
      } else if (place < 0 && skipped < tile.rows) {
        write_buffer<ByTma>(pairs, tile, skipped);
      }
    }
    if constexpr (kAtOnce) send_all(tile);
  }

  RIDGELINE_DEVICE static int lane_offset() {
    return OutTile::chunk_offset(lane_index() % kAtomRows,
                                 thread_in_group() / kWarp * kColumns + lane_index() / kAtomRows % kColumns);
  }

  RIDGELINE_DEVICE static void fill(char* buffer, const Pairs& pairs) {
#pragma unroll
    for (int index = 0; index < kN8Tiles; ++index) {
      char* const to = buffer + index * kN8Bytes + lane_offset();
      if constexpr (kColumns == 1) store_matrices_transposed(to, pairs[index][0]);
      if constexpr (kColumns == 2) store_matrices_transposed(to, pairs[index][0], pairs[index][1]);
    }
  }

  RIDGELINE_DEVICE void send_all(Tile tile) {
    fence_for_async_readers();
    sync_group(kFirstBarrier + consumer_);
    if (thread_in_group() == 0) {
#pragma unroll 1
      for (int row = 0; row < tile.rows; row += T.store_rows(params_.block_m)) {
        cute::SM90_TMA_STORE_3D::copy(&map_, shared_.store_buffers(consumer_) + row * T.out_row_bytes(),
                                      tile.column + consumer_ * T.m64_columns(), tile.row + row, blockIdx.y);
      }
      cute::tma_store_arrive();
    }
    __syncwarp();
    has_sent_ = true;
  }

  /// Writes the consumer's rows of `tile` from row `skipped` on.
  template <bool ByTma>
  RIDGELINE_DEVICE void write_buffer(const Pairs& pairs, Tile tile, int skipped) {
    char* const buffer = shared_.store_buffers(consumer_) + next_.slot() * T.buffer_bytes();
    ++next_;
    fill(buffer, pairs);
    send<ByTma>(buffer, {tile.row + skipped, tile.column + consumer_ * T.m64_columns(), tile.rows - skipped});
  }

  /// Its one barrier says both that this buffer is full and that the next is free.
  template <bool ByTma>
  RIDGELINE_DEVICE void send(const char* buffer, Tile rest) const {
    const bool leads = thread_in_group() == 0;
    if constexpr (ByTma) {
      fence_for_async_readers();
      if (leads) cute::tma_store_wait<T.store_buffers() - 2>();
      sync_group(kFirstBarrier + consumer_);
      if (leads) {
        cute::SM90_TMA_STORE_3D::copy(&map_, buffer, rest.column, rest.row, blockIdx.y);
        if (const int done = T.store_rows(params_.block_m); done < T.buffer_rows() && done < rest.rows) {
          cute::SM90_TMA_STORE_3D::copy(&map_, buffer + done * T.out_row_bytes(), rest.column, rest.row + done,
                                        blockIdx.y);
        }
        cute::tma_store_arrive();
      }
    } else {
      sync_group(kFirstBarrier + consumer_);
      copy(buffer, rest);
    }
    __syncwarp();
  }

  /// A lane stores a pair of values. In a row that starts between two words, it takes the second from the next lane.
  RIDGELINE_DEVICE void copy(const char* buffer, Tile rest) const {
    constexpr int kRowLanes = T.m64_columns() / 2;
    constexpr int kChunkLanes = kChunkBytes / sizeof(u32);
    constexpr int kRowsAtOnce = kGroupThreads / kRowLanes;
    constexpr int kRounds = T.buffer_rows() / kRowsAtOnce;
    const int lane = thread_in_group() % kRowLanes;
    const int first = thread_in_group() / kRowLanes;
    u32 pairs[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      pairs[round] = reinterpret_cast<const u32*>(
          buffer + OutTile::chunk_offset(first + round * kRowsAtOnce, lane / kChunkLanes))[lane % kChunkLanes];
    }
    u16* to = own_output(params_) + (rest.row + first) * params_.out_stride + rest.column + 2 * lane;
    // Rows that are an even number apart start alike.
    const bool odd = reinterpret_cast<u64>(to) % sizeof(u32) != 0;
    const int left = min(params_.n - rest.column, T.m64_columns()) - 2 * lane;
    const bool whole = left >= 2 + odd;
    const bool low_alone = odd ? lane == 0 && left > 0 : left == 1;
    const bool high_alone = odd && left == 2;
#pragma unroll
    for (int round = 0; round < kRounds; ++round, to += kRowsAtOnce * params_.out_stride) {
      const u32 next = __shfl_down_sync(kAllLanes, pairs[round], 1);
      const bool exists = first + round * kRowsAtOnce < rest.rows;
      if (exists && whole) *reinterpret_cast<u32*>(to + odd) = __funnelshift_r(pairs[round], next, 16 * odd);
      if (exists && low_alone) to[0] = static_cast<u16>(pairs[round]);
      if (exists && high_alone) to[1] = static_cast<u16>(pairs[round] >> 16);
    }
  }

  const Params& params_;
  const TensorMap& map_;
  Shared<T> shared_;
  int consumer_;
  Cursor<T.store_buffers()> next_;
  Pairs held_[max(kHeld, 1)] = {};
  bool has_sent_ = false;
  int held_count_ = 0;
  Tile held_tile_{};
};

}  // namespace ridgeline::matmul
