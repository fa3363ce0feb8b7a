// One step of MLA decode for one request, checked against the CPU.

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <ridgeline/mla.hpp>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kHeads = 16;
constexpr int kLatent = 512;
constexpr int kRope = 64;
constexpr int kWidth = kLatent + kRope;
constexpr int kPageSize = 64;
constexpr int kPages = 4;
constexpr int kLength = 200;
constexpr float kSoftmaxScale = 0.1352F;  // DeepSeek V3's
constexpr double kTolerance = 2.5e-3;
constexpr int kExitSkipped = 3;

using Values = std::vector<__nv_bfloat16>;
using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

DeviceMemory allocate(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes));
  return {data, &cudaFree};
}

template <class T>
DeviceMemory upload(const std::vector<T>& values) {
  DeviceMemory memory = allocate(values.size() * sizeof(T));
  check(cudaMemcpy(memory.get(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

Values random_values(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Values values(count);
  for (__nv_bfloat16& value : values) value = __float2bfloat16(normal(random));
  return values;
}

Values decode_on_gpu(const Values& q, const Values& cache, const std::vector<int>& pages) {
  Values out(kHeads * kLatent);
  const DeviceMemory device_q = upload(q);
  const DeviceMemory device_cache = upload(cache);
  const DeviceMemory device_pages = upload(pages);
  const DeviceMemory device_lengths = upload(std::vector{kLength});
  const DeviceMemory device_out = upload(out);

  ridgeline::MlaDecode call;
  call.batch = 1;
  call.heads = kHeads;
  call.q = {.data = device_q.get(), .head_stride = kWidth};
  call.cache = {.data = device_cache.get(),
                .pages = kPages,
                .page_size = kPageSize,
                .page_stride = kPageSize * kWidth,
                .token_stride = kWidth};
  call.table = {.data = static_cast<const int*>(device_pages.get()), .width = kPages, .stride = kPages};
  call.lengths = static_cast<const int*>(device_lengths.get());
  call.softmax_scale = kSoftmaxScale;
  call.out = {.data = device_out.get(), .head_stride = kLatent};

  const std::size_t workspace_bytes = ridgeline::mla_decode_workspace_bytes(call);
  const DeviceMemory workspace = allocate(workspace_bytes);
  ridgeline::mla_decode(call, {workspace.get(), workspace_bytes}, /*stream=*/nullptr);

  check(cudaMemcpy(out.data(), device_out.get(), out.size() * sizeof(out[0]), cudaMemcpyDeviceToHost));
  return out;
}

std::vector<double> attend_on_cpu(const __nv_bfloat16* query, const Values& cache, const std::vector<int>& pages) {
  std::vector<double> out(kLatent);
  double total_weight = 0;
  for (int token = 0; token < kLength; ++token) {
    const __nv_bfloat16* const key = &cache[(pages[token / kPageSize] * kPageSize + token % kPageSize) * kWidth];
    double score = 0;
    for (int i = 0; i < kWidth; ++i) score += __bfloat162float(query[i]) * __bfloat162float(key[i]);
    const double weight = std::exp(score * kSoftmaxScale);
    for (int i = 0; i < kLatent; ++i) out[i] += weight * __bfloat162float(key[i]);
    total_weight += weight;
  }
  for (double& value : out) value /= total_weight;
  return out;
}

double relative_error() {
  const Values q = random_values(kHeads * kWidth, 1);
  const Values cache = random_values(kPages * kPageSize * kWidth, 2);
  const std::vector<int> pages{2, 0, 3, 1};
  const Values out = decode_on_gpu(q, cache, pages);

  double error = 0;
  double size = 0;
  for (int head = 0; head < kHeads; ++head) {
    const std::vector<double> expected = attend_on_cpu(&q[head * kWidth], cache, pages);
    for (int i = 0; i < kLatent; ++i) {
      error += std::pow(__bfloat162float(out[head * kLatent + i]) - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
  }
  return std::sqrt(error / size);
}

}  // namespace

int main() {
  try {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) throw ridgeline::NoDeviceError("no usable GPU");
    const double error = relative_error();
    std::printf("relative error %.1e\n", error);
    return error <= kTolerance ? 0 : 1;
  } catch (const ridgeline::NoDeviceError& error) {
    std::fprintf(stderr, "skipped: %s\n", error.what());
    return kExitSkipped;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
