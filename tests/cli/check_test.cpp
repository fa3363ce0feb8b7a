#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "spec/shrinking.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Check : public ::testing::Test {
 protected:
  /// A spec that reverses each block's values through shared memory. `middle` is on line 4.
  std::string reversal(std::string_view middle, std::string_view problem = "n = \"2**26\"") {
    folder.write("k.cu", fmt::format(R"(__global__ void reverse(const float* in, float* out) {{
  __shared__ float tile[128];
  tile[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
  {}
  out[blockIdx.x * 128 + threadIdx.x] = tile[127 - threadIdx.x];
}}
__global__ void plain(const float* in, float* out) {{
  out[blockIdx.x * 128 + threadIdx.x] = in[blockIdx.x * 128 + 127 - threadIdx.x];
}})",
                                     middle));
    return folder.write("k.toml", fmt::format(R"(format = 1
source = "k.cu"
launch = [{{ kernel = "reverse", grid = ["n // 128"], block = [128], args = ["a", "b"] }}]
reference = [{{ kernel = "plain", grid = ["n // 128"], block = [128], args = ["a", "b"] }}]
[problem]
{}
[buffers]
a = {{ type = "f32", shape = ["n"], role = "in" }}
b = {{ type = "f32", shape = ["n"], role = "out" }}
)",
                                              problem));
  }

  static testing::Finished check(const std::string& arguments) {
    return testing::run_program("ridgeline", "check " + arguments);
  }

  testing::TemporaryFolder folder;
};

TEST_F(Check, PassesARightKernelOnASmallProblem) {
  const testing::Finished finished = check(reversal("__syncthreads();") + " --json");
  EXPECT_EQ(finished.status, 0) << finished.err;
  const nlohmann::json result = finished.json();
  EXPECT_EQ(result.at("problem"), "n=131072");
  EXPECT_EQ(result.at("schedules"), 3);
  EXPECT_EQ(result.at("checked_against"), "reference");
  EXPECT_THAT(finished.err, HasSubstr("schedule 3 of 3"));
}

TEST_F(Check, NamesEachMistakeAtItsSourceLines) {
  const std::vector<std::array<std::string, 3>> mistakes = {
      {"__syncwarp();", "k.cu:3: st.shared", "k.cu:5: ld.shared"},
      {"__syncthreads(); atomicAdd(out + 256 + threadIdx.x, 1);", "out of bounds", "k.cu:4: "},
      {"if (threadIdx.x < 32) asm(\"bar.sync 1, 64;\"); __syncthreads();", "deadlock", "k.cu:4: bar.sync 1"},
      {"tile[threadIdx.x] += 1; __syncthreads();", "WRONG", "expected"},
      {"if (threadIdx.x < 8) tile[threadIdx.x] += __shfl_down_sync(255, 0.F, 8); __syncthreads();", "outside its mask",
       "k.cu:4: shfl"}};
  for (const auto& [middle, first, second] : mistakes) {
    const testing::Finished finished = check(reversal(middle) + " --set n=256");
    EXPECT_EQ(finished.status, 1) << middle;
    EXPECT_THAT(finished.out, AllOf(HasSubstr(first), HasSubstr(second)));
  }
}

TEST_F(Check, WhatItCannotFinishIsSkippedAndNotPassed) {
  const testing::Finished unknown = check(reversal("asm(\"pmevent 1;\"); __syncthreads();") + " --set n=128");
  EXPECT_EQ(unknown.status, 3);
  EXPECT_THAT(unknown.out, AllOf(HasSubstr("does not support this opcode"), HasSubstr("k.cu:4: pmevent")));

  const testing::Finished endless =
      check(reversal("for (volatile float* at = out; *at != -1; *at = 0) continue;") + " --set n=128 --time-limit 1");
  EXPECT_EQ(endless.status, 3);
  EXPECT_THAT(endless.out, HasSubstr("the time limit came"));
}

TEST_F(Check, RunsAHostFunctionOrNamesTheCallThatItLacks) {
  const auto launcher = [&](std::string_view first) {
    folder.write("k.cu", fmt::format(R"(__global__ void clear(float* out) {{
  out[threadIdx.x] = 0;
}}
void launch(float* out) {{ {}; clear<<<1, 33>>>(out); }})",
                                     first));
    return check(folder.write("k.toml", R"(format = 1
source = "k.cu"
launch = [{ function = "launch", args = ["b"] }]
buffers.b = { type = "f32", shape = [32], role = "out" })"));
  };
  const testing::Finished beyond = launcher("cudaGetLastError()");
  EXPECT_EQ(beyond.status, 1) << beyond.out;
  const testing::Finished lacking = launcher("cudaDeviceReset()");
  EXPECT_EQ(lacking.status, 3);
  EXPECT_THAT(lacking.out, HasSubstr("lacks cudaDeviceReset"));
}

TEST_F(Check, PassesBuiltInTargetsAndAnExample) {
  for (const char* target : {"gemm", "merge-states", "examples/specs/transpose.toml"}) {
    const testing::Finished finished = check(fmt::format("{} --schedules 1", target));
    EXPECT_EQ(finished.status, 0) << finished.out;
  }
}

TEST_F(Check, MultipliesWmmaFragmentsOfEachShapeTypeAndLayout) {
  folder.write("w.cu", R"(#include <mma.h>
#include <type_traits>
using namespace nvcuda::wmma;
template <int M, int N, int K, class Stored, class Sum, bool BY_ROWS, class Operand = Stored>
__device__ void product(int* errors) {
  __shared__ Stored a[32 * 48], b[32 * 48];
  __shared__ Sum c[32 * 48];
  for (int i = threadIdx.x; i < 32 * 48; i += 32) a[i] = float(i * 7 % 11 - 5), b[i] = float(i * 5 % 7 - 3), c[i] = float(i % 13);
  __syncthreads();
  using Layout = std::conditional_t<BY_ROWS, row_major, col_major>;
  fragment<matrix_a, M, N, K, Operand, Layout> left;
  fragment<matrix_b, M, N, K, Operand, Layout> right;
  fragment<accumulator, M, N, K, Sum> sums;
  load_matrix_sync(left, a, 48);
  load_matrix_sync(right, b, 48);
  load_matrix_sync(sums, c, 48, BY_ROWS ? mem_row_major : mem_col_major);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(c, sums, 48, BY_ROWS ? mem_row_major : mem_col_major);
  __syncthreads();
  const auto at = [](int row, int column) { return BY_ROWS ? row * 48 + column : column * 48 + row; };
  for (int i = threadIdx.x; i < M * N; i += 32) {
    float sum = at(i / N, i % N) % 13;
    for (int k = 0; k < K; ++k) sum += float(a[at(i / N, k)]) * float(b[at(k, i % N)]);
    atomicAdd(errors, sum != float(c[at(i / N, i % N)]));
  }
}
__global__ void products(int* errors) {
  product<16, 16, 16, half, float, true>(errors);
  product<32, 8, 16, half, half, false>(errors + 1);
  product<8, 32, 16, __nv_bfloat16, float, true>(errors + 2);
  product<16, 16, 8, float, float, false, precision::tf32>(errors + 3);
  product<32, 8, 16, signed char, int, true>(errors + 4);
}
__global__ void none(int*) {})");
  const testing::Finished finished = check(folder.write("w.toml", R"(format = 1
source = "w.cu"
buffers.errors = { type = "i32", shape = [5], role = "inout", fill = 0 }
launch = [{ kernel = "products", grid = [1], block = [32], args = ["errors"] }]
reference = [{ kernel = "none", grid = [1], block = [1], args = ["errors"] }])"));
  EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
}

TEST_F(Check, ShrinkingKeepsEdgesAndWhatFollowsFromOtherValues) {
  EXPECT_EQ(spec::small_sizes(reversal("", "n = 1000")), "");
  EXPECT_EQ(spec::small_sizes(reversal("", "n = \"2**20 + 5\"")), "n=65541");
  EXPECT_EQ(spec::small_sizes(reversal("", "rows = 4096\nwidth = 1024\nn = \"rows * width\"")), "rows=512,width=256");
  EXPECT_EQ(spec::small_sizes(reversal("", "edge = 512\nn = \"edge**3\"")), "edge=64");
}

}  // namespace
}  // namespace ridgeline::cli
