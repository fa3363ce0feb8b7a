// c = a . b^T in bf16, with a [m, k], b [n, k] and c [m, n], on Hopper's TMA and wgmma.
//
//   role        warps       waits for   signals
//   loader      1           slot free   slot full
//   multiplier  4 x Groups  slot full   slot free
//
// Each multiplying warpgroup owns 64 rows of the block's tile. TMA reads zeros beyond an edge, so only stores need
// care.
#include <cuda_bf16.h>

#include <cute/arch/copy_sm90_tma.hpp>

#include "sm90/copy.cuh"
#include "sm90/numeric.cuh"
#include "sm90/ring.cuh"
#include "sm90/wgmma.cuh"

namespace sm90 = ridgeline::sm90;

constexpr int kDepth = 64;  // values of k in a slot: one swizzled row
constexpr int kRowBytes = 2 * kDepth;
constexpr int kAtomBytes = 8 * kRowBytes;
constexpr int kGroupRows = 64;  // these three are the shape of one wgmma
constexpr int kPanelColumns = 128;
constexpr int kStepDepth = 16;

template <int Groups, int Columns, int Stages>
struct Shared {
  struct alignas(kAtomBytes) Slot {
    char a[Groups][kGroupRows * kRowBytes];
    char b[Columns / kPanelColumns][kPanelColumns * kRowBytes];
  };
  Slot slots[Stages];
  sm90::Ring<Stages> ring;
};

template <int Groups, int Columns, int Stages>
__device__ void load(Shared<Groups, Columns, Stages>& shared, const sm90::TensorMap& a, const sm90::TensorMap& b,
                     int k) {
  constexpr auto kKeep = static_cast<sm90::u64>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
  sm90::Cursor<Stages> at;
  for (int depth = 0; depth < k; depth += kDepth, ++at) {
    auto& slot = shared.slots[at.slot()];
    sm90::Barrier& full = shared.ring.full(at);
    shared.ring.wait_free(at);
    full.arrive_expecting(sizeof slot);
    if (sm90::lane_index() == 0) {
      cute::SM90_TMA_LOAD_2D::copy(&a, full.address(), kKeep, slot.a, depth, blockIdx.x * Groups * kGroupRows);
      cute::SM90_TMA_LOAD_2D::copy(&b, full.address(), kKeep, slot.b, depth, blockIdx.y * Columns);
    }
    __syncwarp();
  }
}

// One slot's products run while the next one's are issued, so a slot is released a turn late.
template <int Groups, int Columns, int Stages, int Panels, int Count>
__device__ void multiply(Shared<Groups, Columns, Stages>& shared, int group, int k, float (&sums)[Panels][Count]) {
  static_assert(Stages >= 2);
  sm90::Cursor<Stages> at;
  for (int depth = 0; depth < k; depth += kDepth, ++at) {
    const auto& slot = shared.slots[at.slot()];
    const auto a = sm90::Operand::swizzled(slot.a[group], kAtomBytes);
    shared.ring.wait_full(at);
    cute::warpgroup_arrive();
#pragma unroll
    for (int offset = 0; offset < kRowBytes; offset += 2 * kStepDepth) {
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) {
        const auto b = sm90::Operand::swizzled(slot.b[panel], kAtomBytes);
        sm90::wgmma<sm90::Element::bf16, sm90::Major::K, sm90::Major::K>(sums[panel], a + offset, b + offset,
                                                                         depth + offset > 0);
      }
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<1>();
    if (depth > 0) shared.ring.release(at.previous());
  }
  cute::warpgroup_wait<0>();
  sm90::pin(sums);
}

// sm90/fragment.cuh says where a thread's sums lie. n is even.
template <int Count>
__device__ void store(const float (&sums)[Count], int top, int left, __nv_bfloat16* c, int m, int n) {
#pragma unroll
  for (int pair = 0; pair < Count / 2; ++pair) {
    const int row = top + 16 * (sm90::thread_in_group() / sm90::kWarp) + 8 * (pair % 2) + sm90::lane_index() / 4;
    const int column = left + 8 * (pair / 2) + 2 * (sm90::lane_index() % 4);
    if (row < m && column < n) {
      *reinterpret_cast<sm90::u32*>(c + size_t(row) * n + column) =
          sm90::pack(sums[2 * pair], sums[2 * pair + 1], true);
    }
  }
}

template <int Groups, int Columns, int Stages>
__global__ void __launch_bounds__(Groups* sm90::kGroupThreads + sm90::kWarp)
    gemm(const __grid_constant__ sm90::TensorMap a, const __grid_constant__ sm90::TensorMap b, __nv_bfloat16* c, int m,
         int n, int k) {
  extern __shared__ __align__(kAtomBytes) char memory[];
  auto& shared = *reinterpret_cast<Shared<Groups, Columns, Stages>*>(memory);
  if (threadIdx.x == 0) shared.ring.init(1, Groups * sm90::kGroupWarps);
  sm90::publish_barriers<1>();

  const int group = sm90::group_index();
  if (group == Groups) return load(shared, a, b, k);

  float sums[Columns / kPanelColumns][kPanelColumns / 2];
  multiply(shared, group, k, sums);
#pragma unroll
  for (int panel = 0; panel < Columns / kPanelColumns; ++panel) {
    store(sums[panel], (blockIdx.x * Groups + group) * kGroupRows, blockIdx.y * Columns + panel * kPanelColumns, c, m,
          n);
  }
}

__global__ void gemm_plain(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* c, int m, int n, int k) {
  const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
  const size_t column = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (int depth = 0; depth < k; ++depth) sum += float(a[row * k + depth]) * float(b[column * k + depth]);
  c[row * n + column] = sum;
}
