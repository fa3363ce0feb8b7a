// explain on an op, the probes and examples/patterns. ExplainSmall needs no counters, and also runs on the emulator.
#include "workbench/explain.hpp"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.hpp"
#include "compile/toolkit.hpp"
#include "explain/recording.hpp"
#include "measure/check.hpp"
#include "measure/profiled_call.hpp"
#include "spec/spec_op.hpp"
#include "support/gpu.hpp"
#include "support/patterns.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline {
namespace {

using explain::Counter;
using nlohmann::json;
using ::testing::HasSubstr;
using testing::kPatterns;
using testing::Pattern;
using testing::pattern_path;

std::unique_ptr<plan::Op> open(const std::string& path, std::string_view settings = "") {
  return spec::make_op(spec::read_spec(path, std::string(settings)));
}

void ignore(const std::string& /*line*/) {}

class ExplainSmall : public testing::GpuTest {
 protected:
  static plan::Prepared prepare(const plan::Op& op) {
    return plan::prepare(op.plan(op.default_tiling(card()), card()));
  }
};

TEST_F(ExplainSmall, EveryPatternIsRight) {
  for (const Pattern& pattern : kPatterns) {
    for (const char* side : {"slow", "fast"}) {
      const auto op = open(pattern_path(pattern, side), pattern.small);
      ASSERT_TRUE(op->has_reference());
      EXPECT_EQ(measure::Checker(*op).check(prepare(*op)).failure, "") << op->name();
    }
  }
}

TEST_F(ExplainSmall, EachPassStartsFromTheSameBuffers) {
  const auto op = open("examples/patterns/histogram_slow.toml", "n=1000");
  const plan::Prepared prepared = prepare(*op);
  const measure::ProfiledCall profiled(*op, prepared);
  for (int pass = 0; pass < 2; ++pass) {
    profiled.reset();
    profiled.launch();
    const auto counts = gpu::download<std::uint32_t>(profiled.addresses()[1], 256, stream());
    EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), 0U), 1000U);
  }
}

// It throws unless each kernel takes exactly the steps that its rate is counted by.
TEST_F(ExplainSmall, TheProbesDoTheWorkThatTheyCount) {
  const measure::Roofs roofs =
      measure::probe_roofs({.dram_bytes = 200'000, .l2_bytes = 5000, .sms = 1, .launch_us = 1});
  for (const double roof :
       {roofs.dram_bytes, roofs.l2_bytes, roofs.shared_bytes, roofs.fp32_flops, roofs.tensor_16_flops, roofs.launch_us})
    EXPECT_GT(roof, 0);
}

TEST_F(ExplainSmall, WithoutCuptiThereIsStillATimeAndTheCompilersReport) {
  testing::TemporaryFolder folder;
  Dl_info nvrtc{};
  dladdr(reinterpret_cast<void*>(compile::toolkit().get_version), &nvrtc);
  std::filesystem::create_directories(folder.path() / "lib");
  std::filesystem::create_symlink(nvrtc.dli_fname, folder.path() / "lib/libnvrtc.so.13");
  const testing::ScopedEnvironment toolkit("CUDA_HOME", folder.path());
  folder.write("pick.cu", R"cuda(
__global__ void pick(const int* in, int* out) {
  volatile int kept[8];
  kept[in[0] % 8] = 1;
  out[0] = kept[in[0] % 8];
})cuda");
  const std::string spec = folder.write("pick.toml", R"toml(format = 1
source = "pick.cu"
buffers = { a = { type = "i32", shape = [1], role = "in" }, b = { type = "i32", shape = [1], role = "out" } }
launch = [{ kernel = "pick", grid = [1], block = [1], args = ["a", "b"] }])toml");

  const testing::Finished finished = testing::run_program("ridgeline", "explain --json " + spec);
  ASSERT_EQ(finished.status, 0) << finished.out << finished.err;
  const json result = finished.json();
  EXPECT_GT(result.at("time_us"), 0);
  EXPECT_EQ(result.at("counted"), false);
  EXPECT_THAT(result.at("no_counters").get<std::string>(), HasSubstr("set CUDA_HOME"));
  const json& kernel = result.at("kernels").at(0);
  EXPECT_EQ(kernel.at("occupancy"), 0.5);
  EXPECT_EQ(kernel.at("time_us"), nullptr);
  EXPECT_THAT(kernel.at("findings").dump(), HasSubstr("32 bytes of stack"));
}

TEST_F(ExplainSmall, AHostFunctionsKernelsHaveTheirNamesAndShapes) {
  testing::TemporaryFolder folder;
  folder.write("k.cu", R"cuda(template <int kValue> __global__ void put(int* out) { atomicMax(out, kValue); }
void launch(int* out) {
  cudaMemsetAsync(out, 0, sizeof *out);
  put<1><<<dim3(1, 2), dim3(32, 2), 2048>>>(out);
  put<2><<<1, 32>>>(out);
})cuda");
  const std::string spec = folder.write("k.toml", R"toml(format = 1
source = "k.cu"
buffers.b = { type = "i32", shape = [1], role = "out" }
launch = [{ function = "launch", args = ["b"] }])toml");
  const testing::Finished finished = testing::run_program("ridgeline", "explain --json " + spec);
  ASSERT_EQ(finished.status, 0) << finished.out << finished.err;
  std::map<std::string, json> shapes;
  for (const json result = finished.json(); const json& kernel : result.at("kernels"))
    shapes[kernel.at("name")] = {kernel.at("blocks"), kernel.at("threads"), kernel.at("shared_bytes")};
  EXPECT_EQ(json(shapes), json({{"put<1>", {2, 64, 2048}}, {"put<2>", {1, 32, 0}}}));
}

TEST_F(ExplainSmall, ATimelineShowsWhoWaitsForWhomAndEachLaunch) {
  testing::TemporaryFolder folder;
  folder.write("k.cu", R"cuda(#include "sm90/timeline.cuh"
__global__ void hand_over(int* out) {
  RIDGELINE_MARK_KERNEL();
  if (threadIdx.x < 32) RIDGELINE_MARK_ROLE("slow");
  if (threadIdx.x < 32) {
    RIDGELINE_MARK_SPAN("two"); RIDGELINE_MARK_SPAN("on a line");
    for (const long long start = clock64(); clock64() - start < 100000;) out[0] = 1;
  }
  RIDGELINE_MARK_SPAN("waits for the slow one");
  __syncthreads();
}
__global__ void unmarked(int* out) { out[0] = 1; })cuda");
  const auto explain = [&](const std::string& launches) {
    const std::string spec = folder.write("k.toml", R"toml(format = 1
source = "k.cu"
buffers.b = { type = "i32", shape = [1], role = "out" }
launch = [)toml" + launches + "]");
    const std::string trace = folder.path() / "trace.json";
    const testing::Finished finished =
        testing::run_program("ridgeline", "explain --json --perfetto " + trace + ' ' + spec);
    EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
    return finished.json();
  };
  const std::string marked = R"({ kernel = "hand_over", grid = [1], block = [64], args = ["b"] },)";
  const std::string unmarked = R"({ kernel = "unmarked", grid = [1], block = [1], args = ["b"] },)";

  const json timeline = explain(marked + unmarked + marked).at("timeline");
  ASSERT_EQ(timeline.size(), 2U);
  EXPECT_GE(timeline[1].at("begin_us"), timeline[0].at("end_us"));
  const json& warps = timeline[0].at("warps");
  ASSERT_EQ(warps.size(), 2U);
  EXPECT_EQ(warps[0].at("role"), "slow");
  EXPECT_LT(warps[0].at("shares").value("waits for the slow one", 0.0), 0.5);
  EXPECT_THAT(base::read_file(folder.path() / "trace.json").value_or(""), HasSubstr("waits for the slow one"));
  EXPECT_THAT(explain(unmarked).at("no_timeline").get<std::string>(), HasSubstr("RIDGELINE_MARK_KERNEL"));
}

class GpuExplain : public testing::GpuTest {
 protected:
  static json explained(const std::string& arguments) {
    const testing::Finished finished = testing::run_program("ridgeline", "explain --json " + arguments);
    EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
    std::cout << finished.err << finished.json().at("kernels").dump() << '\n';
    return finished.json();
  }

  static bool is_denied(const std::string& reason) { return reason.starts_with(measure::kCountersDenied); }
};

TEST_F(GpuExplain, CountsTheTrafficThatAKernelMustHave) {
  constexpr double kElements = 2048 * 2048;
  const auto result = workbench::explain_op(*open("examples/patterns/transpose_slow.toml", "n=2048"), {}, ignore);
  if (is_denied(result.no_counters)) GTEST_SKIP() << result.no_counters;
  ASSERT_TRUE(result.counted) << result.no_counters << result.run.reason;
  ASSERT_EQ(result.kernels.size(), 1U);
  const explain::Counters& counters = result.kernels.front().typical.counters;
  EXPECT_EQ(result.kernels.front().typical.name, "transpose_direct");
  EXPECT_NEAR(counters[Counter::load_sectors] / kElements, 1.0 / 8, 0.002);
  EXPECT_NEAR(counters[Counter::store_sectors] / kElements, 1, 0.02);
  EXPECT_NEAR(counters[Counter::store_bytes_per_sector], 4, 0.1) << "the patched kernel's metrics are missing";
  // The input would fit in L2, so DRAM sees it only if every pass starts cold.
  EXPECT_GT(counters[Counter::dram_read_bytes] / kElements, 3.9);
  EXPECT_NEAR(counters[Counter::dram_bytes_per_us] / counters[Counter::dram_busy] * 1e6 / card().datasheet.memory_bytes,
              1, 0.1);
}

TEST_F(GpuExplain, GivesIntensitiesAndTheLineBehindTheStall) {
  const json result = explained("examples/patterns/matmul_slow.toml --set n=1024");
  if (!result.at("counted") && is_denied(result.at("no_counters"))) GTEST_SKIP() << result.at("no_counters");
  ASSERT_EQ(result.at("counted"), true) << result.at("no_counters");
  const json& kernel = result.at("kernels").at(0);
  EXPECT_NEAR(kernel.at("intensity").at("requested"), 0.25, 0.02);
  EXPECT_NEAR(kernel.at("intensity").at("algorithmic"), 1024.0 / 6, 1);
  EXPECT_THAT(kernel.at("stall").dump(), HasSubstr("sum += a[row * n + k]"));
}

TEST_F(GpuExplain, LeavesMlaDecodeInPeaceAtItsRoof) {
  const json result = explained("mla-decode --batch 128 --context 8192");
  if (!result.at("counted") && is_denied(result.at("no_counters"))) GTEST_SKIP() << result.at("no_counters");
  ASSERT_EQ(result.at("counted"), true) << result.at("no_counters");
  ASSERT_EQ(result.at("kernels").size(), 2U);
  EXPECT_EQ(result.at("kernels").at(0).at("bottleneck"), "dram");
  EXPECT_EQ(result.at("kernels").at(0).at("advice"), json::array());
  EXPECT_THAT(result.at("kernels").at(1).at("name").get<std::string>(), HasSubstr("merge"));
}

TEST_F(GpuExplain, DoesNotTellTheBuiltInKernelsToSpecialiseTheirWarps) {
  for (const char* target : {"mla-sparse --heads 128 --batch 128 --cache v4.1-fp4", "gemm --m 64 --n 1024 --k 8192"}) {
    const json result = explained(target);
    if (!result.at("counted") && is_denied(result.at("no_counters"))) GTEST_SKIP() << result.at("no_counters");
    ASSERT_EQ(result.at("counted"), true) << result.at("no_counters");
    EXPECT_THAT(result.at("kernels").at(0).at("advice").dump(), ::testing::Not(HasSubstr("warp-specialization")));
  }
}

TEST_F(GpuExplain, ProbedRoofsAreStoredAndLieUnderTheHardwares) {
  const testing::TemporaryFolder cache;
  const testing::ScopedEnvironment setting("RIDGELINE_CACHE", cache.path());
  const testing::Finished finished = testing::run_program("ridgeline", "devices --probe --json");
  ASSERT_EQ(finished.status, 0) << finished.err;
  const json probed = finished.json().at("devices").at(0).at("probed");
  std::cout << probed.dump() << '\n';
  EXPECT_LT(probed.at("dram_bytes_per_second"), 1.05 * card().datasheet.memory_bytes);
  EXPECT_LT(probed.at("fp32_flops"), 1.05 * card().datasheet.fp32);
  EXPECT_LT(probed.at("tensor_16_flops"), 1.1 * card().datasheet.tensor_16);
  EXPECT_LT(probed.at("dram_bytes_per_second"), probed.at("l2_bytes_per_second"));
  EXPECT_LT(probed.at("l2_bytes_per_second"), probed.at("shared_bytes_per_second"));
  EXPECT_EQ(testing::run_program("ridgeline", "devices --json").json().at("devices").at(0).at("probed"), probed);
}

class GpuPatterns : public GpuExplain {};

// Leaves its recording in the build folder, however far it gets. EveryPatternIsRight checks the results.
TEST_F(GpuPatterns, EachSlowOneIsToldTheChangeThatItsFastOneMakes) {
  if (card().name != "h100") GTEST_SKIP() << "the patterns are sized for an H100";
  std::vector<explain::Launch> launches;
  for (const Pattern& pattern : kPatterns) {
    for (const char* side : {"slow", "fast"}) {
      const auto op = open(pattern_path(pattern, side));
      const auto result = workbench::explain_op(*op, {.run = {.check = false}}, ignore);
      if (is_denied(result.no_counters)) GTEST_SKIP() << result.no_counters;
      EXPECT_TRUE(result.counted) << op->name() << ": " << result.no_counters << result.run.reason;
      if (result.counted) launches.emplace_back(result.kernels.front().typical).name = op->name();
      base::write_file_atomically(testing::program_path("../patterns.csv"), explain::to_recording(launches));
    }
  }
  std::cout << testing::expect_patterns_hold(explain::to_recording(launches));
}

}  // namespace
}  // namespace ridgeline
