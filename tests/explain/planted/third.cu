#include <cuda_fp16.h>

#include "labels.cuh"

// Of rows of 1,024: by a thread each, or by a warp.
template <class Label>
__global__ void softmax(const float* a, float* out) {
  constexpr int kStep = kFixed<Label> ? 32 : 1;
  const int start = thread_index() / kStep * 1024;
  float sum = 0;
  for (int k = threadIdx.x % kStep; k < 1024; k += kStep) sum += __expf(a[start + k]);
  if constexpr (kFixed<Label>) sum = warp_sum(sum);
  for (int k = threadIdx.x % kStep; k < 1024; k += kStep) out[start + k] = __expf(a[start + k]) / sum;
}

// A transpose that reads down columns.
template <class Label>
__global__ void flip(const float* a, float* out, int n) {
  const int left = blockIdx.x * 32;
  const int top = blockIdx.y * 32;
  if constexpr (kFixed<Label>) {
    __shared__ float tile[32][33];
    for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = a[(left + y) * n + top + threadIdx.x];
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8) out[(top + y) * n + left + threadIdx.x] = tile[threadIdx.x][y];
  } else {
    for (int y = threadIdx.y; y < 32; y += 8)
      out[(top + y) * n + left + threadIdx.x] = a[(left + threadIdx.x) * n + top + y];
  }
}

template <class Label>
__global__ void every_other(const float* a, float* out) {
  const int i = thread_index() * (kFixed<Label> ? 1 : 2);
  out[i] = a[i];
}

// Rows of an embedding table, each of 64 words.
template <class Label>
__global__ void embed(const unsigned* keys, const float* table, float* out) {
  constexpr int kStep = kFixed<Label> ? 32 : 1;
  const int token = thread_index() / kStep;
  const float* row = table + keys[token] % 500'000 * 64;
  for (int k = threadIdx.x % kStep; k < 64; k += kStep) out[token * 64 + k] = row[k];
}

// Butterflies between words 2 to 64 apart, on rows whose pitch is 64 or 65.
template <class Label>
__global__ void butterflies(const float* a, float* out) {
  __shared__ float rows[128][64 + kFixed<Label>];
  for (int i = threadIdx.x; i < 128 * 64; i += 128) rows[i / 64][i % 64] = a[blockIdx.x * 8192 + i];
  __syncthreads();
  float* row = rows[threadIdx.x];
#pragma unroll 1
  for (int span = 1; span < 64; span *= 2) {
#pragma unroll 4
    for (int k = 0; k < 32; ++k) {
      const int low = (k & -span) * 2 + (k & (span - 1));
      const float sum = row[low] + row[low + span];
      row[low + span] = row[low] - row[low + span];
      row[low] = sum;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 128 * 64; i += 128) out[blockIdx.x * 8192 + i] = rows[i / 64][i % 64];
}

// Only two lanes share each bank.
template <class Label>
__global__ void two_ways(float* out, int rounds) {
  __shared__ float words[2048];
  for (int i = threadIdx.x; i < 2048; i += blockDim.x) words[i] = i;
  __syncthreads();
  const volatile float* own = words + threadIdx.x * (kFixed<Label> ? 1 : 2);
  float sum = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int k = 0; k < 32; ++k) sum += own[k];
  }
  out[thread_index()] = sum;
}

template <class Label>
__global__ void eight_ways(const unsigned* keys, float* out, int steps) {
  const unsigned key = keys[thread_index() / (kFixed<Label> ? 32 : 1)];
  float x = threadIdx.x * 1e-3F;
  const auto repeat = [&](auto step) {
    for (int i = 0; i < steps; ++i) x = step(x);
  };
  switch (key % 8) {
    case 0:
      repeat([](float y) { return __sinf(y) + 1; });
      break;
    case 1:
      repeat([](float y) { return __cosf(y) * 2; });
      break;
    case 2:
      repeat([](float y) { return __expf(-y); });
      break;
    case 3:
      repeat([](float y) { return __logf(y + 2); });
      break;
    case 4:
      repeat([](float y) { return rsqrtf(y + 1); });
      break;
    case 5:
      repeat([](float y) { return tanhf(y + 1); });
      break;
    case 6:
      repeat([](float y) { return y * y - 1; });
      break;
    default:
      repeat([](float y) { return sqrtf(y + 3); });
  }
  out[thread_index()] = x;
}

// A lane's trips grow with its number, or with its warp's.
template <class Label>
__global__ void triangle(const float* a, float* out) {
  const int size = thread_index() / (kFixed<Label> ? 32 : 1) % 32;
  out[thread_index()] = iterate(a[thread_index()], size * size);
}

// The faults of this one and the next are in their launches.
template <class Label, int kCase>
__global__ void dependent_chain(const float* a, float* out, int steps) {
  float x = a[thread_index()];
  for (int i = 0; i < steps; ++i) x = fmaf(x, x, -0.75F);
  out[thread_index()] = x;
}

template <class Label, int kCase>
__global__ void chase(const unsigned* keys, unsigned* out, int n, int steps) {
  for (int i = thread_index(); i < n; i += thread_count()) {
    unsigned place = i;
    for (int step = 0; step < steps; ++step) place = keys[place / 32 * 32] % (1 << 20) * 32 + lane();
    out[i] = keys[place];
  }
}

// Sums of the columns of a tall matrix, with its rows split among few or many blocks.
template <class Label>
__global__ void column_sums(const float* a, float* out, int rows) {
  float sum = 0;
  for (int row = blockIdx.y; row < rows; row += gridDim.y) sum += a[row * 2048 + thread_index()];
  out[blockIdx.y * 2048 + thread_index()] = sum;
}

// A few blocks have most of the work.
template <class Label>
__global__ void skewed(const float* a, float* out) {
  const int steps = kFixed<Label> ? 320 : blockIdx.x < 40 ? 30'000 : 30;
  out[thread_index()] = iterate(a[thread_index()], steps);
}

template <class Label>
__global__ void centroids(const unsigned* keys, const float* a, float* out, int n) {
  __shared__ float own[8][64];
  if constexpr (kFixed<Label>) {
    for (int k = lane(); k < 64; k += 32) own[threadIdx.x / 32][k] = 0;
    __syncwarp();
  }
  for (int i = thread_index(); i < n; i += thread_count())
    atomicAdd(&(kFixed<Label> ? own[threadIdx.x / 32] : out)[keys[i] % 64], a[i]);
  if constexpr (kFixed<Label>) {
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < 8; ++warp) sum += own[warp][threadIdx.x % 64];
    if (threadIdx.x < 64) atomicAdd(&out[threadIdx.x], sum);
  }
}

// One atomic for each warp is still too many.
template <class Label>
__global__ void norm(const float* a, float* out, int n) {
  float sum = 0;
  for (int i = thread_index(); i < n; i += thread_count()) sum += a[i] * a[i];
  sum = warp_sum(sum);
  if (lane() == 0) atomicAdd(out, sum);
}

// Floats go to four words of shared memory, or to four registers.
template <class Label>
__global__ void quarters(const float* a, float* out, int n) {
  __shared__ float totals[4];
  if (threadIdx.x < 4) totals[threadIdx.x] = 0;
  __syncthreads();
  float own[4] = {};
  for (int i = thread_index(); i < n; i += thread_count()) {
    const int bin = int(a[i] * 3.999F);
    if constexpr (kFixed<Label>) {
      for (int k = 0; k < 4; ++k) own[k] += k == bin ? a[i] : 0;
    } else {
      atomicAdd(&totals[bin], a[i]);
    }
  }
  for (int k = 0; k < 4 * kFixed<Label>; ++k) {
    const float sum = warp_sum(own[k]);
    if (lane() == 0) atomicAdd(&totals[k], sum);
  }
  __syncthreads();
  if (threadIdx.x < 4) out[blockIdx.x * 4 + threadIdx.x] = totals[threadIdx.x];
}

// A row that is copied to an array of 256 before it is used, or used at once.
template <class Label>
__global__ void copied(const float* a, float* out, int length) {
  float sum = 0;
  float squares = 0;
  if constexpr (kFixed<Label>) {
    for (int k = 0; k < length; ++k) {
      const float x = a[k * thread_count() + thread_index()];
      sum += x;
      squares += x * x;
    }
    squares -= sum * sum / length;
  } else {
    float row[256];
    for (int k = 0; k < length; ++k) sum += row[k] = a[k * thread_count() + thread_index()];
    for (int k = 0; k < length; ++k) squares += (row[k] - sum / length) * (row[k] - sum / length);
  }
  out[thread_index()] = squares;
}

// Horner's rule from an array of 8 that is entered at a run-time place.
template <class Label>
__global__ void horner(const float* a, float* out, int first, int rounds) {
  float terms[8];
  for (int k = 0; k < 8; ++k) terms[k] = a[k * thread_count() + thread_index()];
  float x = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int k = 0; k < 8; ++k) {
      float& term = terms[kFixed<Label> ? k : (k + first * round) % 8];
      term = x = x * 0.5F + term;
    }
  }
  out[thread_index()] = x;
}

// A box of 9 x 9, on an image with a margin.
template <class Label>
__global__ void blur(const float* a, float* out, int pitch) {
  const float* corner = a + blockIdx.y * 32 * pitch + blockIdx.x * 32;
  float sum = 0;
  if constexpr (kFixed<Label>) {
    __shared__ float tile[40][40];
    for (int i = threadIdx.y * 32 + threadIdx.x; i < 1600; i += 1024)
      tile[i / 40][i % 40] = corner[i / 40 * pitch + i % 40];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 81; ++k) sum += tile[threadIdx.y + k / 9][threadIdx.x + k % 9];
  } else {
#pragma unroll
    for (int k = 0; k < 81; ++k) sum += corner[(threadIdx.y + k / 9) * pitch + threadIdx.x + k % 9];
  }
  out[(blockIdx.y * 32 + threadIdx.y) * pitch + blockIdx.x * 32 + threadIdx.x] = sum;
}

// Tiles of 16 x 16, with one row of outputs a thread or eight.
template <class Label>
__global__ void small_tiles(const float* a, const float* b, float* out, int n) {
  constexpr int kEach = kFixed<Label> ? 8 : 1;
  __shared__ __align__(16) float left[16 * kEach][16];
  __shared__ float right[16][16];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * 16 * kEach + y;
  float sums[kEach] = {};
  for (int first = 0; first < n; first += 16) {
    for (int i = 0; i < kEach; ++i) left[y + 16 * i][x] = a[(row + 16 * i) * n + first + x];
    right[y][x] = b[(first + y) * n + blockIdx.x * 16 + x];
    __syncthreads();
    for (int k = 0; k < 16; ++k) {
      for (int i = 0; i < kEach; ++i) sums[i] += left[y + 16 * i][k] * right[k][x];
    }
    __syncthreads();
  }
  for (int i = 0; i < kEach; ++i) out[(row + 16 * i) * n + blockIdx.x * 16 + x] = sums[i];
}

template <class Label>
__global__ void quantise(const float* a, unsigned char* out) {
  if constexpr (kFixed<Label>) {
    const float4 x = reinterpret_cast<const float4*>(a)[thread_index()];
    reinterpret_cast<uchar4*>(out)[thread_index()] = make_uchar4(x.x * 255, x.y * 255, x.z * 255, x.w * 255);
  } else {
    out[thread_index()] = a[thread_index()] * 255;
  }
}

// Atomics that never meet.
template <class Label>
__global__ void accumulate(const float4* a, float4* out) {
  atomicAdd(&out[thread_index()], a[thread_index()]);
}

template <class Label>
__global__ void private_histogram(const uint4* keys, unsigned* out, int n) {
  __shared__ unsigned own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = thread_index(); i < n; i += thread_count()) {
    const uint4 four = keys[i];
    for (const unsigned key : {four.x, four.y, four.z, four.w}) atomicAdd(&own[key % 256], 1);
  }
  __syncthreads();
  out[thread_index()] = own[threadIdx.x];
}

// The caches serve its reuse.
template <class Label>
__global__ void three_rows(const float4* a, float4* out) {
  const float4 above = a[thread_index()];
  const float4 here = a[thread_index() + 256];
  const float4 below = a[thread_index() + 512];
  out[thread_index()] = {above.x + here.x + below.x, above.y + here.y + below.y, above.z + here.z + below.z,
                         above.w + here.w + below.w};
}

// A warp for each row of 4,096.
template <class Label>
__global__ void matrix_vector(const float4* a, const float4* b, float* out) {
  float sum = 0;
  for (int k = lane(); k < 1024; k += 32) {
    const float4 x = a[thread_index() / 32 * 1024 + k];
    const float4 y = b[k];
    sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
  }
  sum = warp_sum(sum);
  if (lane() == 0) out[thread_index() / 32] = sum;
}

// Whole rows of 512 bytes, in random order.
template <class Label>
__global__ void gather_rows(const unsigned* keys, const float4* a, float4* out) {
  out[thread_index()] = a[keys[thread_index() / 32] % (1 << 18) * 32 + lane()];
}

template <class Label>
__global__ void half_chains(__half2* out, int rounds) {
  __half2 x[8];
  for (int i = 0; i < 8; ++i) x[i] = __float2half2_rn(threadIdx.x + i);
#pragma unroll 16
  for (int round = 0; round < rounds; ++round) {
    for (__half2& value : x) value = __hfma2(value, __float2half2_rn(0.9F), __float2half2_rn(0.5F));
  }
  out[thread_index()] = x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
}

// wgmma has no doubles, so mma.sync is the fastest there is.
template <class Label>
__global__ void double_products(const float* a, double* out, int rounds) {
  const double x = a[thread_index()];
  double sums[4][4];
  for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = x + i;
#pragma unroll 4
  for (int round = 0; round < rounds; ++round) {
    for (double* four : sums) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, "
          "%3};"
          : "+d"(four[0]), "+d"(four[1]), "+d"(four[2]), "+d"(four[3])
          : "d"(x));
    }
  }
  double sum = 0;
  for (int i = 0; i < 16; ++i) sum += sums[i / 4][i % 4];
  out[thread_index()] = sum;
}

// The inner loop of a product with 8 x 8 outputs a thread.
template <class Label>
__global__ void __launch_bounds__(256, 2) outer_products(const float4* a, float* out, int rounds) {
  __shared__ float4 tiles[2][16][32];
  for (int i = threadIdx.x; i < 1024; i += 256) tiles[i / 512][i / 32 % 16][i % 32] = a[i];
  float sums[8][8] = {};
  for (int round = 0; round < rounds; ++round) {
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      const float4 left[2] = {tiles[0][k][threadIdx.x / 16], tiles[0][k][threadIdx.x / 16 + 16]};
      const float4 right[2] = {tiles[1][k][threadIdx.x % 16], tiles[1][k][threadIdx.x % 16 + 16]};
#pragma unroll
      for (int i = 0; i < 64; ++i) sums[i / 8][i % 8] += (&left[0].x)[i / 8] * (&right[0].x)[i % 8];
    }
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) out[i * thread_count() + thread_index()] = sums[i / 8][i % 8];
}
