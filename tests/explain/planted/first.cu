#include "labels.cuh"

// Of rows of 256: by a thread each, or by a warp.
template <class Label>
__global__ void row_sums(const float* a, float* out) {
  float sum = 0;
  if constexpr (kFixed<Label>) {
    for (int k = 0; k < 256; k += 32) sum += a[thread_index() / 32 * 256 + k + lane()];
    sum = warp_sum(sum);
    if (lane() == 0) out[thread_index() / 32] = sum;
  } else {
    for (int k = 0; k < 256; ++k) sum += a[thread_index() * 256 + k];
    out[thread_index()] = sum;
  }
}

// One field of records of eight.
template <class Label>
__global__ void field(const float* a, float* out) {
  const int i = thread_index() * (kFixed<Label> ? 1 : 8);
  out[i] = 2 * a[i];
}

template <class Label>
__global__ void turn(const float* a, float* out, int n) {
  __shared__ float tile[32][32 + kFixed<Label>];
  for (int y = threadIdx.y; y < 32; y += 8)
    tile[y][threadIdx.x] = a[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8)
    out[(blockIdx.x * 32 + y) * n + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][y];
}

template <class Label>
__global__ void look_up(const float* a, float* out, int rounds) {
  __shared__ float table[4096];
  for (int i = threadIdx.x; i < 4096; i += blockDim.x) table[i] = a[i];
  __syncthreads();
  float sum = 0;
  for (int round = 0; round < rounds; ++round) sum += table[(threadIdx.x * (kFixed<Label> ? 1 : 8) + round) % 4096];
  out[thread_index()] = sum;
}

__device__ float one_of_four(int way, float x, int steps) {
  if (way == 0) {
    for (int i = 0; i < steps; ++i) x = x * x * 0.5F + 0.1F;
  } else if (way == 1) {
    for (int i = 0; i < steps; ++i) x = fabsf(x - 0.3F) * 0.9F;
  } else if (way == 2) {
    x = iterate(x, steps);
  } else {
    for (int i = 0; i < steps; ++i) x = (x + 0.2F) * (0.7F - x);
  }
  return x;
}

template <class Label>
__global__ void ways(const float* a, float* out, int steps) {
  out[thread_index()] = one_of_four(threadIdx.x / (kFixed<Label> ? 32 : 1) % 4, a[thread_index()], steps);
}

// One item in 16 takes long.
template <class Label>
__global__ void trips(const float* a, const unsigned* keys, float* out) {
  const unsigned key = keys[kFixed<Label> ? blockIdx.x : thread_index()];
  out[thread_index()] = iterate(a[thread_index()], key % 16 == 0 ? 1000 : 20);
}

// The faults of this one and the next are in their launches.
template <class Label, int kCase>
__global__ void add(const float* a, const float* b, float* out, int n) {
  for (int i = thread_index(); i < n; i += thread_count()) out[i] = a[i] + b[i];
}

template <class Label>
__global__ void roots(const float* a, float* out, int n) {
  float sum = 0;
  for (int i = thread_index(); i < n; i += thread_count()) sum += sqrtf(a[i]);
  out[thread_index()] = sum;
}

template <class Label>
__global__ void total(const float* a, float* out, int n) {
  if constexpr (kFixed<Label>) {
    float sum = 0;
    for (int i = thread_index(); i < n; i += thread_count()) sum += a[i];
    sum = warp_sum(sum);
    if (lane() == 0) atomicAdd(out, sum);
  } else {
    atomicAdd(out, a[thread_index()]);
  }
}

template <class Label>
__global__ void bins(const unsigned* keys, float* out, int n) {
  if constexpr (kFixed<Label>) {
    __shared__ int own[2048];
    for (int i = threadIdx.x; i < 2048; i += blockDim.x) own[i] = 0;
    __syncthreads();
    for (int i = thread_index(); i < n; i += thread_count()) atomicAdd(&own[keys[i] % 2048], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 2048; i += blockDim.x) atomicAdd(&out[i], float(own[i]));
  } else {
    for (int i = thread_index(); i < n; i += thread_count()) atomicAdd(&out[keys[i] % 2048], 1.0F);
  }
}

template <class Label>
__global__ void __launch_bounds__(256, kFixed<Label> ? 1 : 8) spill(const float* a, float* out, int rounds) {
  float state[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) state[i] = a[i * thread_count() + thread_index()];
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < 64; ++i) state[i] = state[i] * state[(i + 7) % 64] + 0.1F;
  }
  float sum = 0;
#pragma unroll
  for (const float value : state) sum += value;
  out[thread_index()] = sum;
}

// A window that is kept as a ring.
template <class Label>
__global__ void ring(const float* a, float* out, int steps) {
  constexpr int kUnrolled = kFixed<Label> ? 16 : 1;
  float window[16] = {};
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < steps; first += kUnrolled) {
#pragma unroll
    for (int step = 0; step < kUnrolled; ++step) {
      const int place = kFixed<Label> ? step : first;
      window[place % 16] = a[(first + step) * thread_count() + thread_index()];
#pragma unroll
      for (int tap = 0; tap < 16; ++tap) sum += window[(place + tap) % 16] * (tap + 1);
    }
  }
  out[thread_index()] = sum;
}

// In the maximum norm, between the rows of a and the columns of b.
template <class Label>
__global__ void distances(const float* a, const float* b, float* out, int n) {
  const int row = blockIdx.y * 16 + threadIdx.y;
  const int column = blockIdx.x * 16 + threadIdx.x;
  float most = 0;
  if constexpr (kFixed<Label>) {
    __shared__ float rows[16][16];
    __shared__ float columns[16][16];
    for (int first = 0; first < n; first += 16) {
      rows[threadIdx.y][threadIdx.x] = a[row * n + first + threadIdx.x];
      columns[threadIdx.y][threadIdx.x] = b[(first + threadIdx.y) * n + column];
      __syncthreads();
      for (int k = 0; k < 16; ++k) most = fmaxf(most, fabsf(rows[threadIdx.y][k] - columns[k][threadIdx.x]));
      __syncthreads();
    }
  } else {
    for (int k = 0; k < n; ++k) most = fmaxf(most, fabsf(a[row * n + k] - b[k * n + column]));
  }
  out[row * n + column] = most;
}

template <class Label>
__global__ void invert(const unsigned char* in, unsigned char* out) {
  if constexpr (kFixed<Label>) {
    const uint4 x = reinterpret_cast<const uint4*>(in)[thread_index()];
    reinterpret_cast<uint4*>(out)[thread_index()] = {~x.x, ~x.y, ~x.z, ~x.w};
  } else {
    out[thread_index()] = ~in[thread_index()];
  }
}

template <class Label>
__global__ void triad(const float4* a, const float4* b, float4* out) {
  const float4 x = a[thread_index()];
  const float4 y = b[thread_index()];
  out[thread_index()] = {x.x + 3 * y.x, x.y + 3 * y.y, x.z + 3 * y.z, x.w + 3 * y.w};
}

template <class Label>
__global__ void fill(float4* out) {
  out[thread_index()] = {1, 2, 3, 4};
}

template <class Label, class Real>
__global__ void chains(float* out, int rounds) {
  Real x[8];
  for (int i = 0; i < 8; ++i) x[i] = threadIdx.x + i;
#pragma unroll 16
  for (int round = 0; round < rounds; ++round) {
    for (Real& value : x) value = value * Real(0.999) + Real(0.5);
  }
  out[thread_index()] = x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
}

// Its lanes diverge, but DRAM hides that.
template <class Label>
__global__ void branchy(const float4* a, const float4* b, float4* out) {
  float4 x = a[thread_index()];
  const float4 y = b[thread_index()];
  x.y += y.x * y.y + y.z * y.w;
  x.x = one_of_four(threadIdx.x % 4, x.x, 4);
  out[thread_index()] = x;
}
