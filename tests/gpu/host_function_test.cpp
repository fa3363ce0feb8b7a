// Specs that name a launcher, through the commands.
#include <gmock/gmock.h>

#include "spec_fixture.hpp"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(GpuSpecs, AHostFunctionMustKeepToItsStream) {
  const std::string path = write(R"cuda(
    __device__ float staged[256];
    __global__ void stage(const float* x) { staged[threadIdx.x] = x[threadIdx.x]; }
    __global__ void negate(float* y) { y[threadIdx.x] = -staged[threadIdx.x]; }
    void launch(const float* x, float* y, int strays, cudaStream_t stream) {
      stage<<<1, 256, 0, strays > 0 ? nullptr : stream>>>(x);
      if (strays == 1) cudaStreamSynchronize(nullptr);
      negate<<<1, 256, 0, strays > 1 ? nullptr : stream>>>(y);
    })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    tiling.STRAYS = [0, 1, 2]
    buffers.x = { type = "f32", shape = [256], role = "in" }
    buffers.y = { type = "f32", shape = [256], role = "out" }
    launch = [{ function = "launch", args = ["x", "y", "i32(STRAYS)"] }]
    reference = [{ function = "launch", args = ["x", "y", "i32(2)"] }])toml");
  EXPECT_THAT(reasons(run("tune " + path).at("trials")),
              ElementsAre("null", ::testing::Ne("null"), HasSubstr("only the work on the stream that is given")));
  EXPECT_THAT(run("run --no-check --tiling STRAYS=2 " + path, 1).at("reason"), HasSubstr("never writes y"));
}

TEST_F(GpuSpecs, AHostFunctionMayWaitTimeItselfAndCallTheDriver) {
  const std::string path = write(R"cuda(
    #include <cuda.h>
    #include <cstdio>
    #include <cstdlib>
    #define CHECK(call) if (call != 0) std::exit(1)
    __global__ void add(const float* x, float scale, float* sum) { atomicAdd(sum, scale * x[threadIdx.x]); }
    float total(const float* scale, const float* x, float* sum) {
      int number = 0;
      CHECK(cuDriverGetVersion(&number));
      CHECK(cudaRuntimeGetVersion(&number));
      CHECK(cudaGetDeviceCount(&number));
      CHECK(cudaSetDevice(0));
      CHECK(cudaFuncSetCacheConfig(add, cudaFuncCachePreferShared));
      cudaEvent_t start, end;
      CHECK(cudaEventCreate(&start));
      CHECK(cudaEventCreate(&end));
      CHECK(cudaMemset(sum, 0, sizeof *sum));
      CHECK(cudaEventRecord(start));
      add<<<1, 64>>>(x, *scale, sum);
      CHECK(cudaEventRecord(end));
      CHECK(cudaEventSynchronize(end));
      float milliseconds;
      CHECK(cudaEventElapsedTime(&milliseconds, start, end));
      CHECK(cudaStreamSynchronize(0));
      CHECK(::cudaDeviceSynchronize());
      std::printf("%f ms\n", milliseconds);
      return 1 + milliseconds;
    }
    __global__ void plain(float* sum) { *sum = 3 * 64 * 63 / 2; })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    tiling.SCALE = [3, 4]
    buffers.x = { type = "f32", shape = [64], role = "in", fill = "iota" }
    buffers.sum = { type = "f32", shape = [1], role = "out" }
    launch = [{ function = "total", args = ["&f32(SCALE)", "x", "sum"] }]
    reference = [{ kernel = "plain", grid = [1], block = [1], args = ["sum"] }])toml");
  EXPECT_THAT(reasons(run("tune " + path).at("trials")), ElementsAre("null", HasSubstr("8064")));
  EXPECT_EQ(run("run " + path).at("error"), 0);
}

TEST_F(GpuSpecs, AHostFunctionThatEndsTheProcessFailsWithItsReason) {
  const std::string path = write(R"cuda(
    #include <cassert>
    #include <cstdlib>
    __global__ void one(float* y) { *y = 1; }
    void launch(int way, float* y) {
      static const int once = way == 0 ? (std::exit(0), 0) : 1;
      if (way == once) std::abort();
      assert(way != 2);
      one<<<1, 1>>>(y);
    })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    tiling.WAY = [0, 1, 2, 3]
    buffers.y = { type = "f32", shape = [1], role = "out" }
    reference = [{ kernel = "one", grid = [1], block = [1], args = ["y"] }]
    launch = [{ function = "launch", args = ["i32(WAY)", "y"] }])toml");
  EXPECT_THAT(run("run " + path, 1).at("reason"), HasSubstr("it called exit"));
  EXPECT_THAT(reasons(run("tune " + path).at("trials")),
              ::testing::UnorderedElementsAre(HasSubstr("it called exit"), HasSubstr("it called abort"),
                                              HasSubstr("kernel.cu:8 asserts way != 2"), "null"));
}

TEST_F(GpuSpecs, AHostFunctionNeedsNoStream) {
  const std::string path = write(R"cuda(
    #include <cstdio>
    __global__ void add(const float* x, float* sum) { atomicAdd(sum, x[threadIdx.x]); }
    __global__ void twice(float* sum) { *sum *= 2; }
    int total(const double*, double*);
    int total(const float* x, float* sum) {
      cudaMemsetAsync(sum, 0, sizeof *sum);
      add<<<1, 64>>>(x, sum);
      return cudaGetLastError();
    }
    int main() {
      cudaDeviceReset();
      std::puts("done");
    })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    buffers.x = { type = "f32", shape = [64], role = "in", fill = "iota" }
    buffers.sum = { type = "f32", shape = [1], role = "out", tolerance = 0 }
    launch = [{ function = "total(const float*, float*)", args = ["x", "sum"] },
              { kernel = "twice", grid = [1], block = [1], args = ["sum"] }]
    reference = [{ function = "total(const float*, float*)", args = ["x", "sum"] },
                 { kernel = "twice", grid = [1], block = [1], args = ["sum"] }])toml");
  EXPECT_EQ(run("run " + path).at("error"), 0);
}

TEST_F(GpuSpecs, AHostFunctionTunes) {
  const json result = run("tune " + write(R"cuda(
    __constant__ float sign[1];
    __global__ void negate(const float* x, float* y) { const int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = *sign * x[i]; }
    template <int kThreads> void launch(const float* x, float* y, int n, cudaStream_t stream) {
      negate<<<n / kThreads, kThreads, 0, stream>>>(x, y);
    })cuda",
                                          R"toml(
    format = 1
    source = "kernel.cu"
    tiling = { THREADS = [128, 256, 2048] }
    buffers.x = { type = "f32", shape = [4096], role = "in" }
    buffers.sign = { type = "f32", shape = [1], role = "in", fill = -1, symbol = "sign" }
    buffers.y = { type = "f32", shape = [4096], role = "out" }
    launch = [{ function = "launch<THREADS>", args = ["x", "y", "i32(4096)"] }]
    reference = [{ kernel = "negate", grid = [4096], block = [1], args = ["x", "y"] }])toml"));
  EXPECT_THAT(reasons(result.at("trials")), ElementsAre("null", "null", HasSubstr("the host function failed")));
}

}  // namespace
}  // namespace ridgeline::cli
