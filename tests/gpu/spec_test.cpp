// Users' kernels, through the commands. Every kernel here ends by itself.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/process.hpp"
#include "spec_fixture.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

// Only the sound kernel waits, so that each flaw but the slow one would win if it were not caught.
constexpr std::string_view kFlawedKernel = R"cuda(
#include "wait.h"
enum Flaw { none, uncompilable, too_wide, faulty, slow, wrong, partial, overrunning, overreading };
template <int kFlaw> __global__ void twice(const int* in, int* out, int n, int wait) {
  static_assert(kFlaw != uncompilable, "broken on purpose");
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (kFlaw == none && i == 0 && wait > 0) wait_ns(wait, out);
  if (kFlaw == slow && i == 0) wait_ns(4'000'000'000, out);
  if (kFlaw == faulty) *reinterpret_cast<volatile int*>(8) = 1;
  if (kFlaw == overreading) static_cast<void>(*static_cast<const volatile int*>(in + n));
  if (i < n + (kFlaw == overrunning) - (kFlaw == partial)) out[i] = i < n ? 2 * in[i] + (kFlaw == wrong && i == 7) : 0;
})cuda";

constexpr std::string_view kFlawedSpec = R"toml(
format = 1
source = "kernel.cu"
problem = { n = 30, wait = 0 }
tiling = { FLAW = [0, 1, 2, 3, 5, 6, 7], THREADS = [32] }
buffers.in = { type = "i32", shape = ["n"], role = "in" }
buffers.out = { type = "i32", shape = ["n"], role = "out" }
[[launch]]
kernel = "twice<FLAW>"
grid = ["ceil_div(n + 1, THREADS)"]
block = ["2048 if FLAW == 2 else THREADS"]
args = ["in", "out", "i32(n)", "i32(wait)"]
[[reference]]
kernel = "twice<0>"
grid = ["n"]
block = [1]
args = ["in", "out", "i32(n)", "i32(0)"]
)toml";

TEST_F(GpuSpecs, NoTilingCanSpoilTheRun) {
  const std::string t4 = folder.path() / "t4.json";
  const json result = run("tune --results " + t4 + " " + write(kFlawedKernel, kFlawedSpec));
  EXPECT_THAT(reasons(result.at("trials")),
              ElementsAre("null", HasSubstr("broken on purpose"), HasSubstr("CUDA_ERROR_"), HasSubstr("out[7] is"),
                          HasSubstr("out[29] was never written"), HasSubstr("4 bytes past the end of out")));
  EXPECT_EQ(result.at("best").at("params").at("FLAW"), 0);
  const json written = json::parse(base::read_file(t4).value());
  std::vector<std::string> statuses;
  for (const json& entry : written.at("results")) statuses.push_back(entry.at("invalidity"));
  EXPECT_THAT(statuses, ElementsAre("correct", "compile", "runtime", "correctness", "correctness", "correctness"));
  EXPECT_EQ(run("tune " + write(kFlawedKernel, kFlawedSpec)).at("resumed"), 6) << "no failure is suffered twice";
}

TEST_F(GpuSpecs, ATilingThatRunsTooLongIsLeftBehind) {
  const json result = run("tune --time-limit 2 --set FLAW=[4,0] " + write(kFlawedKernel, kFlawedSpec));
  EXPECT_THAT(reasons(result.at("trials")), ElementsAre(HasSubstr("time limit of 2 s"), "null"));
}

TEST_F(GpuSpecs, ADefaultThatBreaksTheSourceSparesTheReference) {
  const std::string source = "static_assert(FLAW == 0);" + std::string(kFlawedKernel);
  const std::string spec = "macros = ['FLAW']\ndefault.FLAW = 5" + std::string(kFlawedSpec);
  EXPECT_THAT(reasons(run("tune --set FLAW=[5,0] " + write(source, spec)).at("trials")),
              ElementsAre(HasSubstr("static assertion"), "null"));
}

TEST_F(GpuSpecs, TheSanitizerUnseatsAWinnerThatReadsTooFar) {
  const testing::Finished finished = testing::run_program(
      "ridgeline", "tune --sanitize --json --set FLAW=[0,8],wait=20000 " + write(kFlawedKernel, kFlawedSpec));
  if (finished.err.find("needs compute-sanitizer") != std::string::npos) GTEST_SKIP() << finished.err;
  ASSERT_EQ(finished.status, 0) << finished.out << finished.err;
  EXPECT_THAT(reasons(finished.json().at("finalists")), ElementsAre("null", HasSubstr("Invalid __global__ read")));
  EXPECT_THAT(finished.err, HasSubstr("passes compute-sanitizer"));
}

TEST_F(GpuSpecs, AnInterruptedSearchResumesUntilAHeaderChanges) {
  const std::string path = write(kFlawedKernel, kFlawedSpec);
  const std::string pins = "FLAW=0,THREADS=[31,32,33]";
  // A terminal sends Ctrl-C to the whole group, worker and compilers included; a kill reaches the tuner alone.
  const auto interrupt = [&](const std::string& kill, const std::string& after) {
    return base::run_process({"sh", "-c", R"sh(
      rm -f "$1.log"; mkfifo "$1.log"
      env --default-signal=INT setsid "$0" tune "$1" --set "$2" 2>"$1.log" & tuner=$!
      { grep -qF "$4"; kill $3$tuner; cat; } <"$1.log"; wait $tuner)sh",
                              testing::program_path("ridgeline"), path, pins, kill, after})
        .status;
  };
  ASSERT_EQ(interrupt("-INT -", "[1/3]"), 128 + SIGINT);
  ASSERT_EQ(interrupt("-KILL ", "[2/3]"), 128 + SIGKILL);

  const std::string target = path + " --set " + pins;
  auto other = std::async(std::launch::async, [&] { return run("tune " + target); });
  for (const json& result : {run("tune " + target), other.get()}) {
    EXPECT_GE(result.at("resumed"), 2);
    EXPECT_THAT(reasons(result.at("trials")), ElementsAre("null", "null", "null"));
  }
  EXPECT_EQ(run("plan " + target).at("tiling").at("origin"), "tuned");

  folder.write("wait.h", std::string(kWait) + "// edited");
  EXPECT_EQ(run("plan " + target).at("tiling").at("origin"), "default");
  EXPECT_EQ(run("tune --budget 1 " + target).at("resumed"), 0);
}

// The second launch traps if it ever meets a counter that was not restored.
TEST_F(GpuSpecs, InPlaceAndAtomicKernelsStartFromRestoredBuffers) {
  const std::string path = write(R"cuda(
    __global__ void count(float* x, unsigned long long* total, int* calls) {
      x[blockIdx.x * blockDim.x + threadIdx.x] *= 2;
      atomicAdd(total, (1ULL << 50) + 1);
      if (blockIdx.x + threadIdx.x == 0) ++*calls;
    }
    __global__ void finish(unsigned long long* total, const int* calls, int slip) {
      if (*calls != 1) __trap();
      *total += slip;
    })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    tiling = { SLIP = [0, 1] }
    buffers.x = { type = "f32", shape = [32], role = "inout" }
    buffers.total = { type = "u64", shape = [1], role = "inout", fill = "zeros" }
    buffers.calls = { type = "i32", shape = [1], role = "scratch", fill = 0 }
    launch = [{ kernel = "count", grid = [2], block = [16], args = ["x", "total", "calls"] },
              { kernel = "finish", grid = [1], block = [1], args = ["total", "calls", "i32(SLIP)"] }]
    reference = [{ kernel = "count", grid = [32], block = [1], args = ["x", "total", "calls"] }])toml");
  EXPECT_GT(run("run " + path).at("time_us"), 0);
  EXPECT_THAT(run("run --tiling SLIP=1 " + path, 1).at("reason"), HasSubstr("total[0, 0]"));
}

TEST_F(GpuSpecs, ConstantsClustersAndFilesOfNarrowTypes) {
  const auto npy = [&](const std::string& name, const std::string& values) {
    const std::string header = "{'descr': '>f2', 'fortran_order': False, 'shape': (2,), }\n";
    folder.write(name, "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + values);
  };
  npy("taps.npy", "\x40\x00\x42\x00"s);      // 2, 3
  npy("expected.npy", "\x46\x00\x48\x80"s);  // 6, 9
  const std::string path = write(R"cuda(
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    namespace filter { __constant__ double taps[2]; }
    __global__ void scale(const __nv_fp8_e4m3* x, __nv_bfloat16* y, __half bias) {
      extern __shared__ float staged[];
      staged[20'000] = float(x[blockIdx.x]) * filter::taps[blockIdx.x] * __clusterSizeInBlocks();
      y[blockIdx.x] = staged[20'000] + float(bias) + 0.5f;
    })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    buffers.x = { type = "e4m3", shape = [2], role = "in", fill = 1.5 }
    buffers.taps = { type = "f64", shape = [2], role = "in", file = "taps.npy", symbol = "filter::taps" }
    buffers.y = { type = "bf16", shape = [2], role = "out", expect = "expected.npy", tolerance = 0 }
    launch = [{ kernel = "scale", grid = [2], block = [1], cluster = [2], shared = 81_000, args = ["x", "y", "f16(-0.5)"] }])toml");
  EXPECT_EQ(run("run " + path).at("error"), 0);

  std::string spec = base::read_file(path).value();
  folder.write("spec.toml", spec.replace(spec.find("f16(-"), 3, "f32"));
  EXPECT_THAT(run("run " + path, 2).at("reason"), HasSubstr("argument 3 of scale is f16, and the spec gives f32"));
}

TEST_F(GpuSpecs, AKernelAmongHostCodeRunsAndFollowsItsHeader) {
  const std::string path = write(R"cuda(
    #include <iostream>
    namespace filter { __constant__ float taps[1]; }
    template <int> __global__ void scale(float* y, float by) { y[threadIdx.x] = GAIN * by * filter::taps[0]; }
    __global__ void plain(float* y) { y[threadIdx.x] = 6; }
    int main() { scale<0><<<1, 32>>>(nullptr, 0); std::cout << "done"; })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    flags = ["--pre-include=gain.h"]
    buffers.taps = { type = "f32", shape = [1], role = "in", fill = 3, symbol = "filter::taps" }
    buffers.y = { type = "f32", shape = [32], role = "out" }
    launch = [{ kernel = "scale<1>", grid = [1], block = [32], args = ["y", "f32(1)"] }]
    reference = [{ kernel = "plain", grid = [1], block = [32], args = ["y"] }])toml");
  folder.write("gain.h", "#define GAIN 2");
  EXPECT_EQ(run("run " + path).at("error"), 0);
  folder.write("gain.h", "#define GAIN 3");
  EXPECT_EQ(run("run " + path, 1).at("status"), "wrong");
}

TEST_F(GpuSpecs, AT1FileTunesWordsOnGeneratedData) {
  folder.write("kernel.cu", R"cuda(
    __constant__ unsigned char taps[4];
    extern "C" __global__ void scale(const float* x, float* y) {
      extern __shared__ float staged[];
      staged[threadIdx.x] = static_cast<REAL>(x[threadIdx.x] * GAIN);
      y[threadIdx.x] = staged[threadIdx.x] + taps[threadIdx.x];
    })cuda");
  folder.write("taps.bin", "\x0a\x14\x1e\x28");
  const std::string header = folder.path() / "tuned.h";
  const json result = run("tune --export " + header + " " + folder.write("scale.json", R"json({
    "ConfigurationSpace": {"TuningParameters": [
      {"Name": "REAL", "Type": "string", "Values": "['unsigned int', 'float']"},
      {"Name": "GAIN", "Type": "float", "Values": "[0.5]"}]},
    "KernelSpecification": {"Language": "CUDA", "KernelName": "scale", "KernelFile": "kernel.cu",
      "GlobalSize": {"X": "1"}, "LocalSize": {"X": "4"},
      "Arguments": [
        {"Name": "x", "Type": "float", "Size": 4, "AccessType": "ReadOnly", "FillType": "Generator", "DataSource": "i"},
        {"Type": "float", "Size": 4, "MemoryType": "Local"},
        {"Name": "taps", "Type": "uint8", "Size": 4, "MemoryType": "Symbol", "FillType": "BinaryRaw", "DataSource": "taps.bin"},
        {"Name": "y", "Type": "float", "Size": 4}],
      "ReferenceArguments": [{"TargetName": "y", "FillType": "Generator", "DataSource": "10 + 10.5 * i"}]}})json"));
  EXPECT_THAT(reasons(result.at("trials")), ElementsAre(HasSubstr("wrong"), "null"));
  EXPECT_EQ(result.at("best").at("params"), json({{"REAL", "float"}, {"GAIN", 0.5}}));
  EXPECT_THAT(base::read_file(header).value(), HasSubstr("#define REAL float\n#define GAIN 0.5\n"));
}

// Way 0 is right. Way 1 skips inputs, and way 2 leaves the last sum unwritten.
constexpr std::string_view kRowSums = R"cuda(
template <int kWay, class T> __global__ void row_sum(const T* x, T* out) {
  T sum = 0;
  for (int i = 0; i < 4; i += kWay == 1 ? 4 : 1) sum += x[threadIdx.x * 4 + i];
  if (kWay != 2 || threadIdx.x < 7) out[threadIdx.x] = sum;
})cuda";

std::string row_sums_spec(std::string_view type, std::string_view name) {
  return fmt::format(R"toml(
    format = 1
    source = "kernel.cu"
    tiling.WAY = [0, 1, 2]
    buffers.x = {{ type = "{0}", shape = [8, 4], role = "in" }}
    buffers.out = {{ type = "{0}", shape = [8], role = "out" }}
    launch = [{{ kernel = "row_sum<WAY, {1}>", grid = [1], block = [8], args = ["x", "out"] }}])toml",
                     type, name);
}

TEST_F(GpuSpecs, WithoutAReferenceTilingsAreHeldToTheDefault) {
  const std::string path = write(kRowSums, row_sums_spec("f32", "float"));
  const std::string folder_path = folder.path();
  const json result =
      run(fmt::format("tune {0} --export {1}/a.h --results {1}/t4.json --log {1}/log.md", path, folder_path));
  EXPECT_THAT(reasons(result.at("trials")),
              ElementsAre("null", HasSubstr("expected"), HasSubstr("out[7] was never written")));
  EXPECT_EQ(result.at("checked_against"), "default tiling WAY=0");
  for (const std::string& record : {folder_path + "/a.h", folder_path + "/t4.json", folder_path + "/log.md",
                                    result.at("stored_in").get<std::string>()}) {
    EXPECT_THAT(base::read_file(record).value(), HasSubstr("default tiling WAY=0"));
  }
  EXPECT_THAT(testing::run_program("ridgeline", "tune " + path).out, HasSubstr("against the default tiling WAY=0"));
  EXPECT_EQ(run("run " + path).at("checked_against"), nullptr);
  EXPECT_EQ(run("run --tiling WAY=1 " + path, 1).at("checked_against"), "default tiling WAY=0");

  json unchecked = json::parse(base::read_file(result.at("stored_in").get<std::string>()).value());
  unchecked.erase("checked_against");
  unchecked["tiling"] = "WAY=1";
  base::write_file_atomically(result.at("stored_in").get<std::string>(), unchecked.dump());
  EXPECT_EQ(run("plan " + path).at("tiling").at("origin"), "default");
  EXPECT_EQ(run("tune " + path).at("best").at("params").at("WAY"), 0);
}

TEST_F(GpuSpecs, ADefaultThatLeavesOutputsUnwrittenIsNoReference) {
  for (const auto& [type, name] : {std::pair("f32", "float"), {"i64", "long long"}}) {
    const std::string target = write(kRowSums, row_sums_spec(type, name)) + " --set WAY=[2,0]";
    const json result = run("tune " + target, 1);
    EXPECT_THAT(result.at("reason"), HasSubstr("never written"));
    EXPECT_EQ(result.at("stored_in"), nullptr);
    EXPECT_THAT(run("run --tiling WAY=0 " + target, 1).at("reason"), HasSubstr("WAY=2 cannot stand in"));
  }
}

TEST_F(GpuSpecs, ARunFarUnderTheFloorIsAnError) {
  const std::string path = write(kRowSums, row_sums_spec("f32", "float") + "\nwork.bytes = 1e15");
  EXPECT_THAT(run("run " + path, 1).at("reason"), HasSubstr("far under the floor"));
}

TEST_F(GpuSpecs, CublasIsAReferenceInOneLine) {
  // The macros have the names of the reference's own variables.
  const auto error_with = [&](std::string_view formula, std::string_view shapes, int status = 0) {
    const std::string path = write(R"cuda(
      #include <cuda_fp16.h>
      __global__ void multiply(const half* a, const half* b, float* c) {
        const int row = blockIdx.x, column = threadIdx.x;
        float sum = 0;
        for (int i = 0; i < k; ++i)
          sum += float(a[turned ? i * m + row : row * k + i]) * float(b[turned ? column * k + i : i * n + column]);
        c[row * n + column] = 0.5f * sum + c[row * n + column];
      })cuda",
                                   fmt::format(R"toml(
      format = 1
      source = "kernel.cu"
      macros = ["m", "n", "k", "turned"]
      problem = {{ m = 3, n = 5, k = 7, turned = 0, alpha = 0.5 }}
      buffers.a = {{ type = "f16", shape = ["k if turned else m", "m if turned else k"], role = "in" }}
      buffers.b = {{ type = "f16", shape = ["n if turned else k", "k if turned else n"], role = "in" }}
      buffers.c = {{ type = "f32", shape = ["m", "n"], role = "inout" }}
      launch = [{{ kernel = "multiply", grid = ["m"], block = ["n"], args = ["a", "b", "c"] }}]
      reference.cublas = "{}")toml",
                                               formula));
    return run(fmt::format("run {} --set {}", path, shapes), status);
  };
  EXPECT_LT(error_with("c = alpha * a @ b + c", "turned=0").at("error"), 1e-6);
  EXPECT_LT(error_with("c = 0.5*a.T @ b.T + 1.0*c", "turned=1").at("error"), 1e-6);
  EXPECT_EQ(error_with("c = alpha * a @ b", "turned=0", 1).at("status"), "wrong");
}

TEST_F(GpuSpecs, AnOverloadIsChosenByItsParameters) {
  const std::string path = write(R"cuda(
    template <int kValue> __global__ void set(int* y) { *y = -1; }
    template <int kValue> __global__ void set(float* y) { *y = kValue; }
    __global__ void seven(int* y) { *y = -1; }
    __global__ void seven(float* y) { *y = 7; })cuda",
                                 R"toml(
    format = 1
    source = "kernel.cu"
    problem.value = 7
    buffers.y = { type = "f32", shape = [1], role = "out", tolerance = 0 }
    launch = [{ kernel = "set<(value)>(float*)", grid = [1], block = [1], args = ["y"] }]
    reference = [{ kernel = "seven(float*)", grid = [1], block = [1], args = ["y"] }])toml");
  EXPECT_EQ(run("run " + path).at("error"), 0);
}

TEST_F(GpuSpecs, AChangeToALargeInputIsFound) {
  const std::string path = write("__global__ void spoil(long long* x, float* y) { x[4'200'000] += 1; *y = 1; }", R"toml(
    format = 1
    source = "kernel.cu"
    buffers.x = { type = "i64", shape = [4_200_001], role = "in", fill = 0 }
    buffers.y = { type = "f32", shape = [1], role = "out" }
    launch = [{ kernel = "spoil", grid = [1], block = [1], args = ["x", "y"] }])toml");
  EXPECT_THAT(run("run " + path, 1).at("reason"), HasSubstr("changed its input x"));
}

TEST_F(GpuSpecs, TheExamplesAreRightAtTheirEdges) {
  EXPECT_EQ(run("run examples/specs/transpose.toml --set rows=1000,cols=333").at("error"), 0);
  EXPECT_LT(run("run examples/specs/gemm.toml --set m=300,n=330,k=520 --tiling COLUMNS=256").at("error"), 1e-3);
}

}  // namespace
}  // namespace ridgeline::cli
