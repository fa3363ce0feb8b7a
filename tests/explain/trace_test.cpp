#include "explain/trace.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::HasSubstr;

// The second kernel is a dependent launch, the third is on another stream, and the last step launches nothing.
constexpr std::string_view kStepTrace = R"({"deviceProperties": [{"ph": "X", "cat": "kernel"}], "traceEvents": [
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 77, "ts": 0, "dur": 90},
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#2", "pid": 77, "ts": 90, "dur": 1},
  {"ph": "X", "cat": "gpu_user_annotation", "name": "ProfilerStep#1", "pid": 0, "ts": 100, "dur": 100},
  {"ph": "X", "cat": "cuda_runtime", "name": "cudaGraphLaunch", "pid": 77, "ts": 5, "dur": 9},
  {"ph": "X", "cat": "kernel", "name": "first", "pid": 0, "tid": 7, "ts": 100, "dur": 30, "args": {"grid": [1, 1, 1]}},
  {"ph": "X", "cat": "kernel", "name": "second<b>", "pid": 0, "tid": 7, "ts": 110, "dur": 50},
  {"ph": "X", "cat": "Kernel", "name": "beside", "pid": 0, "tid": 8, "ts": 140, "dur": 30},
  {"ph": "X", "cat": "gpu_memset", "name": "Memset", "pid": 0, "tid": 7, "ts": 197.5, "dur": 2.5},
  {"ph": "X", "cat": "kernel", "name": "first", "pid": 1, "tid": 7, "ts": 100, "dur": 8},
  {"ph": "f", "cat": "kernel", "name": "flow"}]})";

TEST(Trace, CountsOverlapOnce) {
  const Trace trace = read_trace(kStepTrace, "");
  EXPECT_EQ(trace.steps, 1);
  ASSERT_EQ(trace.gpus.size(), 2);
  const GpuTime& time = trace.gpus[0];
  EXPECT_EQ(time.span_us, 100);
  EXPECT_EQ(time.busy_us, 72.5);
  EXPECT_EQ(time.short_us, 2.5);
  using ::testing::FieldsAre;
  EXPECT_THAT(time.kernels, ElementsAre(FieldsAre("first", 1, 30, 30), FieldsAre("beside", 1, 30, 20),
                                        FieldsAre("second<b>", 1, 50, 20), FieldsAre("Memset", 1, 2.5, 2.5)));
}

TEST(Trace, TheChargesAddUpToTheTimeInWhichAnythingRan) {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 500; ++round) {
    std::vector<Activity> activities(1 + random() % 12);
    std::vector<bool> busy(130);
    for (Activity& activity : activities) {
      const auto start = random() % 100;
      const auto end = start + random() % 30;
      activity = {std::to_string(random() % 4), std::to_string(random() % 3), static_cast<double>(start),
                  static_cast<double>(end)};
      for (auto at = start; at < end; ++at) busy[at] = true;
    }
    const GpuTime time = charge(activities);
    ASSERT_NEAR(time.busy_us, static_cast<double>(std::count(busy.begin(), busy.end(), true)), 1e-9);
    for (const TracedKernel& kernel : time.kernels)
      ASSERT_NEAR(kernel.charged_us, kernel.own_us / 2, kernel.own_us / 2 + 1e-9);
  }
}

TEST(Trace, SaysWhatIsWrongWithAFile) {
  const auto refusal = [](std::string_view text) {
    return testing::thrown_message<InputError>([&] { return read_trace(text, "t.json"); });
  };
  EXPECT_THAT(refusal(kStepTrace.substr(0, 500)), HasSubstr("t.json is cut short"));
  EXPECT_THAT(refusal(R"({"traceEvents": [1, [], {}]})"), HasSubstr("no work on a GPU"));
  EXPECT_THAT(refusal(R"({"traceEvents": [{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": -1}]})"),
              HasSubstr("the dur of 'k' is '-1'"));
  EXPECT_THAT(refusal(R"({"traceEvents": [{"args": )" + std::string(1'000'000, '[')), HasSubstr("nests deeper"));
}

TEST(Trace, TheCommandReadsItPlainOrPacked) {
  testing::TemporaryFolder folder;
  const std::string packed = base::run_process({"gzip"}, kStepTrace).out;
  const std::string page = folder.path() / "t.html";
  for (const std::string& file : {folder.write("t.json", kStepTrace), folder.write("t.json.gz", packed)}) {
    EXPECT_THAT(testing::run_program("ridgeline", fmt::format("explain {} --report {}", file, page)).out,
                ::testing::ContainsRegex("idle +27.5 us, 28% of the span.*41% +30.0 us +1 +30.0 us +first"));
    EXPECT_THAT(base::read_file(page).value_or(""), HasSubstr("<td>second&#60;b&#62;"));
    EXPECT_EQ(testing::run_program("ridgeline", "explain --json " + file).json().at("gpus").at(1).at("busy_us"), 8);
  }
  const auto unpacking = [&](std::string_view bytes) {
    return testing::thrown_message<InputError>([&] { return base::read_gzip_file(folder.write("x.gz", bytes), 1); });
  };
  EXPECT_THAT(unpacking(packed.substr(0, 100)), HasSubstr("cannot unpack"));
  EXPECT_THAT(unpacking(base::run_process({"gzip"}, std::string(8 << 20, ' ')).out), HasSubstr("limit of 1 MiB"));
}

}  // namespace
}  // namespace ridgeline::explain
