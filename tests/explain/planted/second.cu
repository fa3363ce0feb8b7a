#include <cuda_fp16.h>

#include "labels.cuh"

template <class Label>
__global__ void add_images(const float* a, const float* b, float* out, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const int i = kFixed<Label> ? y * n + x : x * n + y;
  out[i] = a[i] + b[i];
}

// Three of the 16 fields of each.
template <class Label>
__global__ void particles(const float* a, float* out) {
  const auto at = [&](int field) {
    return a[kFixed<Label> ? field * thread_count() + thread_index() : thread_index() * 16 + field];
  };
  out[thread_index()] = at(0) * at(0) + at(5) * at(5) + at(10) * at(10);
}

// With lanes along the rows of the output, or along its columns.
template <class Label>
__global__ void product_across(const float* a, const float* b, float* out, int n) {
  const int x = blockIdx.x * 32 + threadIdx.x;
  const int y = blockIdx.y * 32 + threadIdx.y;
  const int row = kFixed<Label> ? y : x;
  const int column = kFixed<Label> ? x : y;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  out[row * n + column] = sum;
}

template <class Label>
__global__ void stretches(const float* a, float* out, int each) {
  for (int k = 0; k < each; ++k) {
    const int i = kFixed<Label> ? k * thread_count() + thread_index() : thread_index() * each + k;
    out[i] = a[i] + 1;
  }
}

// a times b transposed.
template <class Label>
__global__ void product_of_rows(const float* a, const float* b, float* out, int n) {
  __shared__ float left[32][32];
  __shared__ float right[32][32 + kFixed<Label>];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  float sum = 0;
  for (int first = 0; first < n; first += 32) {
    left[y][x] = a[(blockIdx.y * 32 + y) * n + first + x];
    right[y][x] = b[(blockIdx.x * 32 + y) * n + first + x];
    __syncthreads();
    for (int k = 0; k < 32; ++k) sum += left[y][k] * right[x][k];
    __syncthreads();
  }
  out[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + x] = sum;
}

// Each thread has 16 counters of its own in shared memory.
template <class Label>
__global__ void own_counters(const unsigned* keys, unsigned* out, int n) {
  __shared__ unsigned counters[16 * 256];
  const auto own = [&](int bin) -> unsigned& {
    return counters[kFixed<Label> ? bin * 256 + threadIdx.x : threadIdx.x * 16 + bin];
  };
  for (int bin = 0; bin < 16; ++bin) own(bin) = 0;
  for (int i = thread_index(); i < n; i += thread_count()) {
    const unsigned key = keys[i];
    for (int shift = 0; shift < 28; shift += 4) ++own(key >> shift & 15);
  }
  for (int bin = 0; bin < 16; ++bin) out[bin * thread_count() + thread_index()] = own(bin);
}

template <class Label>
__global__ void odd_and_even(const float* a, float* out, int steps) {
  float x = a[thread_index()];
  if (threadIdx.x / (kFixed<Label> ? 32 : 1) % 2 == 0) {
    for (int i = 0; i < steps; ++i) x = sinf(x) + 0.5F;
  } else {
    for (int i = 0; i < steps; ++i) x = logf(x + 1.5F);
  }
  out[thread_index()] = x;
}

// One lane of each warp does the work of all.
template <class Label>
__global__ void leader(const float* a, float* out, int steps) {
  if constexpr (kFixed<Label>) {
    out[thread_index()] = iterate(a[thread_index()], steps);
  } else if (lane() == 0) {
    for (int k = 0; k < 32; ++k) out[thread_index() + k] = iterate(a[thread_index() + k], steps);
  }
}

// A path that is never taken needs most of the registers.
template <class Label>
__global__ void rare_path(const float* a, float* out, int n, int rounds) {
  constexpr int kValues = kFixed<Label> ? 4 : 200;
  if (rounds > 0) {
    float state[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) state[i] = a[i + threadIdx.x];
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) state[i] = state[i] * state[(i + 3) % kValues] + 0.1F;
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) out[i + threadIdx.x] = state[i];
  }
#pragma unroll 1
  for (int i = thread_index(); i < n; i += thread_count()) out[i] = 2 * a[i];
}

// The faults of this one and the next two are in their launches.
template <class Label, int kCase>
__global__ void smooth(const float* a, float* out, int n) {
  for (int i = thread_index() + 1; i < n - 1; i += thread_count()) out[i] = a[i - 1] + a[i] + a[i + 1];
}

template <class Label, int kCase>
__global__ void orbits(const float* a, float* out, int n, int steps) {
  for (int i = thread_index(); i < n; i += thread_count()) out[i] = iterate(a[i], steps);
}

template <class Label>
__global__ void block_sums(const float* a, float* out, int n) {
  __shared__ float sums[32];
  float sum = 0;
  for (int i = thread_index(); i < n; i += thread_count()) sum += a[i];
  sum = warp_sum(sum);
  if (lane() == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sum(sums[lane()]);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

template <class Label>
__global__ void letters(const unsigned char* text, unsigned* out, int n) {
  __shared__ unsigned own[7];
  if constexpr (kFixed<Label>) {
    if (threadIdx.x < 7) own[threadIdx.x] = 0;
    __syncthreads();
  }
  for (int i = thread_index(); i < n; i += thread_count()) atomicAdd(&(kFixed<Label> ? own : out)[text[i] % 7], 1);
  if constexpr (kFixed<Label>) {
    __syncthreads();
    if (threadIdx.x < 7) atomicAdd(&out[threadIdx.x], own[threadIdx.x]);
  }
}

// Keeps the values over a half, in any order.
template <class Label>
__global__ void filter(const float* a, float* out, unsigned* counter) {
  const float x = a[thread_index()];
  if constexpr (kFixed<Label>) {
    __shared__ unsigned count;
    __shared__ unsigned start;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const unsigned place = x > 0.5F ? atomicAdd(&count, 1) : 0;
    __syncthreads();
    if (threadIdx.x == 0) start = atomicAdd(counter, count);
    __syncthreads();
    if (x > 0.5F) out[(start + place) % thread_count()] = x;
  } else if (x > 0.5F) {
    out[atomicAdd(counter, 1) % thread_count()] = x;
  }
}

// All threads of a block add to one word of shared memory.
template <class Label>
__global__ void shared_total(const float* a, float* out, int n) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  float sum = 0;
  for (int i = thread_index(); i < n; i += thread_count()) {
    if constexpr (kFixed<Label>) {
      sum += a[i];
    } else {
      atomicAdd(&total, a[i]);
    }
  }
  if constexpr (kFixed<Label>) {
    sum = warp_sum(sum);
    if (lane() == 0) atomicAdd(&total, sum);
  }
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

// An array of 32 that is indexed by the data: the thread's own, or its column of shared memory.
template <class Label>
__global__ void tallies(const unsigned* keys, unsigned* out, int n) {
  __shared__ unsigned columns[kFixed<Label> ? 32 : 1][256];
  unsigned array[32];
  const auto own = [&](int bin) -> unsigned& { return kFixed<Label> ? columns[bin][threadIdx.x] : array[bin]; };
  for (int bin = 0; bin < 32; ++bin) own(bin) = 0;
  for (int i = thread_index(); i < n; i += thread_count()) ++own(keys[i] % 32);
  unsigned most = 0;
  for (int bin = 0; bin < 32; ++bin) most = max(most, own(bin));
  out[thread_index()] = most;
}

template <class Label>
__global__ void median(const float* a, float* out) {
  constexpr int kUnrolled = kFixed<Label> ? 25 : 1;
  float values[25];
  for (int i = 0; i < 25; ++i) values[i] = a[i * thread_count() + thread_index()];
#pragma unroll kUnrolled
  for (int i = 0; i < 13; ++i) {
#pragma unroll kUnrolled
    for (int j = i + 1; j < 25; ++j) {
      const float low = fminf(values[i], values[j]);
      values[j] = fmaxf(values[i], values[j]);
      values[i] = low;
    }
  }
  out[thread_index()] = values[12];
}

template <class Label>
__global__ void fir(const float* a, const float* taps, float* out) {
  float sum = 0;
  if constexpr (kFixed<Label>) {
    __shared__ float tile[256 + 128];
    __shared__ __align__(16) float weights[128];
    for (int i = threadIdx.x; i < 256 + 128; i += 256) tile[i] = a[blockIdx.x * 256 + i];
    if (threadIdx.x < 128) weights[threadIdx.x] = taps[threadIdx.x];
    __syncthreads();
    for (int k = 0; k < 128; ++k) sum += weights[k] * tile[threadIdx.x + k];
  } else {
    for (int k = 0; k < 128; ++k) sum += taps[k] * a[thread_index() + k];
  }
  out[thread_index()] = sum;
}

// A tree in shared memory, with one value a thread or 16.
template <class Label>
__global__ void tree(const float* a, float* out) {
  __shared__ float partial[256];
  float sum = 0;
  for (int k = 0; k < (kFixed<Label> ? 16 : 1); ++k) sum += a[k * thread_count() + thread_index()];
  partial[threadIdx.x] = sum;
  for (int stride = 128; stride > 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

template <class Label>
__global__ void rectify(const __half* a, __half* out) {
  struct alignas(kFixed<Label> ? 16 : 2) Some {
    __half values[kFixed<Label> ? 8 : 1];
  } some = reinterpret_cast<const Some*>(a)[thread_index()];
  for (__half& value : some.values) value = __hmax(value, __half(0));
  reinterpret_cast<Some*>(out)[thread_index()] = some;
}

// One block an SM passes tiles through shared memory, where each value is read 16 times.
template <class Label>
__global__ void staged(const float4* a, float* out, int tiles) {
  extern __shared__ float4 stages[][512];
  const auto start = [&](int tile) {
    for (int i = threadIdx.x; i < 512 && tile < tiles; i += 256) {
      const float4* from = a + (tile * gridDim.x + blockIdx.x) * 512 + i;
      if constexpr (kFixed<Label>) {
        const unsigned to = __cvta_generic_to_shared(&stages[tile % 4][i]);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
      } else {
        stages[tile % 4][i] = *from;
      }
    }
    if constexpr (kFixed<Label>) asm volatile("cp.async.commit_group;" ::: "memory");
  };
  constexpr int kAhead = kFixed<Label> ? 3 : 0;
  for (int tile = 0; tile < kAhead; ++tile) start(tile);
  float sum = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    start(tile + kAhead);
    if constexpr (kFixed<Label>) asm volatile("cp.async.wait_group 3;" ::: "memory");
    __syncthreads();
    for (int k = 0; k < 16; ++k) {
      const float4 four = stages[tile % 4][(threadIdx.x + 32 * k) % 512];
      sum += four.x * four.y + four.z * four.w;
    }
    __syncthreads();
  }
  out[thread_index()] = sum;
}

template <class Label>
__global__ void saxpy(const float* a, float* out, int n) {
  if (thread_index() < n) out[thread_index()] += 2 * a[thread_index()];
}

// Few warps, with many loads in flight each.
template <class Label>
__global__ void deep_copy(const float4* a, float4* out) {
  float4 values[16];
  for (int k = 0; k < 16; ++k) values[k] = a[(blockIdx.x * 16 + k) * blockDim.x + threadIdx.x];
  for (int k = 0; k < 16; ++k) out[(blockIdx.x * 16 + k) * blockDim.x + threadIdx.x] = values[k];
}

// Its atomics, one a warp, are off the critical path.
template <class Label>
__global__ void dot(const float4* a, const float4* b, float* out, int n) {
  float sum = 0;
  for (int i = thread_index(); i < n; i += thread_count()) {
    const float4 x = a[i];
    const float4 y = b[i];
    sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
  }
  sum = warp_sum(sum);
  if (lane() == 0) atomicAdd(out, sum);
}

// So are its bank conflicts.
template <class Label>
__global__ void shuffle(const float4* a, float* out) {
  __shared__ float4 tile[256];
  tile[threadIdx.x] = a[thread_index()];
  __syncthreads();
  const float* words = reinterpret_cast<const float*>(tile);
  for (int k = 0; k < 4; ++k) out[(blockIdx.x * 4 + k) * 256 + threadIdx.x] = words[threadIdx.x * 4 + k];
}

// And its local array.
template <class Label>
__global__ void pick(const float4* a, float4* out, int which) {
  float4 values[4];
  for (int k = 0; k < 4; ++k) values[k] = a[k * thread_count() + thread_index()];
  volatile float firsts[4];
  firsts[which] = values[0].x;
  values[1].x += firsts[which];
  for (int k = 0; k < 4; ++k) out[k * thread_count() + thread_index()] = values[k];
}

// Each thread takes two neighbouring words with a load each, and L1 absorbs the waste.
template <class Label>
__global__ void pairs(const float* a, const float* b, float* out) {
  const int i = 2 * thread_index();
  out[thread_index()] = a[i] * b[i] + a[i + 1] * b[i + 1];
}

template <class Label>
__global__ void exponentials(float* out, int rounds) {
  float x[4] = {0.1F * threadIdx.x, 0.2F, 0.3F, 0.4F};
  for (float& value : x) value += blockIdx.x;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
    for (float& value : x) asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  }
  out[thread_index()] = x[0] + x[1] + x[2] + x[3];
}

template <class Label>
__global__ void hashes(unsigned* out, int rounds) {
  unsigned x = thread_index();
  unsigned y = ~x;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
    x = __funnelshift_l(x, x, 13) ^ y;
    y = __funnelshift_l(y, y, 7) ^ x;
  }
  out[thread_index()] = x + y;
}

// Independent multiply-adds fill the pipe from a quarter of an SM's warps.
template <class Label>
__global__ void wide_chains(float* out, int rounds) {
  float x[32];
  for (int i = 0; i < 32; ++i) x[i] = threadIdx.x + i;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
    for (float& value : x) value = value * 0.999F + 0.5F;
  }
  float sum = 0;
  for (const float value : x) sum += value;
  out[thread_index()] = sum;
}

// Forces on bodies from tiles of other bodies.
template <class Label>
__global__ void forces(const float4* bodies, float4* out, int n) {
  __shared__ float4 tile[256];
  const float4 own = bodies[thread_index()];
  float4 force{};
  for (int first = 0; first < n; first += 256) {
    tile[threadIdx.x] = bodies[first + threadIdx.x];
    __syncthreads();
#pragma unroll 16
    for (const float4 other : tile) {
      const float3 d{other.x - own.x, other.y - own.y, other.z - own.z};
      const float inverse = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + 0.01F);
      const float pull = other.w * inverse * inverse * inverse;
      force = {force.x + d.x * pull, force.y + d.y * pull, force.z + d.z * pull, 0};
    }
    __syncthreads();
  }
  out[thread_index()] = force;
}
