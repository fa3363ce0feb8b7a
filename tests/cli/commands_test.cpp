#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "arch/card.hpp"
#include "plan/store.hpp"
#include "support/doubling_op.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using testing::Finished;
using ::testing::HasSubstr;

/// Runs the commands as on a machine without a GPU, with an empty cache.
class Commands : public ::testing::Test {
 protected:
  static Finished run(std::string_view arguments) { return testing::run_program("ridgeline-doubling", arguments); }
  testing::TemporaryFolder& cache() { return cache_; }

  void store_winner(const plan::Tiling& tiling) {
    plan::Store(cache_.path() / "tuned", {}).save(arch::find_card("h100"), {"doubling", "any size", tiling, {}}, {});
  }

 private:
  testing::TemporaryFolder cache_;
  testing::ScopedEnvironment cache_setting_{"RIDGELINE_CACHE", cache_.path()};
  testing::ScopedEnvironment no_gpu_{"CUDA_VISIBLE_DEVICES", ""};
};

TEST_F(Commands, PlanGivesTheRooflineAndCompilesTheDefault) {
  const Finished finished = run("plan doubling --elements 1000000000 --json");
  ASSERT_EQ(finished.status, 0) << finished.err;
  const json result = finished.json();
  EXPECT_EQ(result.at("flops"), 1e9);
  EXPECT_EQ(result.at("bytes"), 8e9);
  EXPECT_EQ(result.at("intensity"), 0.125);
  EXPECT_EQ(result.at("bound"), "memory");
  EXPECT_NEAR(result.at("floor_us"), 2500, 100);
  const json& tilings = result.at("tilings");
  EXPECT_EQ(tilings.at(0).at("valid"), true);
  EXPECT_FALSE(tilings.at(0).contains("registers"));
  EXPECT_EQ(tilings.at(1).at("params"), json({{"threads", 256}, {"flaw", 0}}));
  EXPECT_GT(tilings.at(1).at("registers"), 0);
  EXPECT_EQ(tilings.at(1).at("shared_bytes"), 0);
  EXPECT_EQ(tilings.at(1).at("spill_bytes"), 0);
  EXPECT_EQ(tilings.at(1).at("blocks_per_sm"), 8);
  EXPECT_EQ(tilings.at(2).at("valid"), false);
  EXPECT_THAT(tilings.at(2).at("reason").dump(), HasSubstr("threads"));
}

TEST_F(Commands, PlanAllCompilesEveryTilingAndLaterPlansKnowThem) {
  const json tilings = run("plan doubling --flawed --all --json").json().at("tilings");
  EXPECT_EQ(tilings.at(0).at("blocks_per_sm"), 32);
  EXPECT_EQ(tilings.at(4).at("valid"), false);
  EXPECT_THAT(tilings.at(4).at("reason").dump(), HasSubstr("broken on purpose"));

  const Finished later = run("plan doubling");
  EXPECT_THAT(later.out, AllOf(HasSubstr("2 of 3 tilings"), HasSubstr("32 (blocks)"), HasSubstr("refused: ")));
  EXPECT_EQ(later.err, "");
}

TEST_F(Commands, PlanGivesTheRooflineOfEveryCardEvenWithoutAValidTiling) {
  for (const arch::Card& card : arch::cards()) {
    const Finished finished = run("plan doubling --json --device " + card.name);
    const bool hopper = card.architecture->has(arch::Feature::wgmma);
    EXPECT_EQ(finished.status, hopper ? 0 : 1) << card.name;
    EXPECT_GT(finished.json().at("floor_us"), 0) << card.name;
    EXPECT_EQ(finished.json().at("tilings").at(0).at("valid"), hopper) << card.name;
  }
  EXPECT_THAT(run("plan doubling --device b200").out, AllOf(HasSubstr("memory-bound"), HasSubstr("needs wgmma")));
}

TEST_F(Commands, RunWithoutAGpuPlansAndSaysWhatItSkipped) {
  const Finished text = run("run doubling");
  EXPECT_EQ(text.status, 3);
  EXPECT_THAT(text.out, AllOf(HasSubstr("skipped   checking and timing: no "), HasSubstr("floor"),
                              HasSubstr("threads=256,flaw=0 (default)")));

  const Finished finished = run("run doubling --tiling threads=64 --json");
  EXPECT_EQ(finished.status, 3);
  const json result = finished.json();
  EXPECT_EQ(result.at("status"), "skipped");
  EXPECT_TRUE(result.at("reason").is_string());
  EXPECT_EQ(result.at("time_us"), nullptr);
  EXPECT_EQ(result.at("error"), nullptr);
  EXPECT_GT(result.at("floor_us"), 0);
  EXPECT_EQ(result.at("tiling").at("params"), json({{"threads", 64}, {"flaw", 0}}));
}

TEST_F(Commands, RunFailsOnAKernelThatDoesNotCompileEvenWithoutAGpu) {
  const Finished finished = run("run doubling --tiling flaw=10");
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.out, HasSubstr("broken on purpose"));
}

TEST_F(Commands, RunTakesTheStoredWinnerUnlessItIsInvalid) {
  store_winner(testing::doubling_tiling(32));
  EXPECT_THAT(run("run doubling").out, HasSubstr("threads=32,flaw=0 (tuned)"));
  EXPECT_THAT(run("run doubling --tiling flaw=1").out, HasSubstr("threads=256,flaw=1 (given)"));

  for (const plan::Tiling& stale : {testing::doubling_tiling(2048), plan::Tiling{{"warps", 4}}}) {
    store_winner(stale);
    const Finished finished = run("run doubling");
    EXPECT_THAT(finished.out, HasSubstr("threads=256,flaw=0 (default)"));
    EXPECT_THAT(finished.err, HasSubstr("is not used"));
  }
}

TEST_F(Commands, TuneWithoutAGpuIsSkipped) {
  const Finished finished = run("tune doubling --json");
  EXPECT_EQ(finished.status, 3);
  EXPECT_EQ(finished.json().at("best"), nullptr);
  EXPECT_EQ(finished.json().at("evaluations"), 0);
}

TEST_F(Commands, TuneReplaysARecording) {
  const std::string replay =
      "tune --replay '" + cache().write("a b.csv", "x,mode,time_ms\n1,a,3\n2,b,0.5\n4,a,\n") + "'";
  const json result = run(replay + " --json").json();
  EXPECT_EQ(result.at("best"), json({{"params", {{"x", 2}, {"mode", "b"}}}, {"time_us", 500}}));
  EXPECT_EQ(result.at("evaluations"), 3);
  EXPECT_EQ(run(replay + " --budget 2 --seed 9 --json").json().at("evaluations"), 2);
  EXPECT_THAT(run(replay).out, AllOf(HasSubstr("x=2,mode=b"), HasSubstr("3 of 3 tilings; 1 failed")));
  const std::string rated = "tune --replay " + cache().write("rated.csv", "x,time_ms,GFLOP/s\n1,2,50\n2,1,100\n");
  EXPECT_THAT(run(rated).out, AllOf(HasSubstr(" x=2\n"), HasSubstr("GFLOP/s: results, not parameters")));
  EXPECT_EQ(run(rated + " --json").json().at("left_out"), json({"GFLOP/s"}));
  EXPECT_EQ(run("tune --replay '" + cache().write("failed.csv", "x,time_ms\n1,\n") + "'").status, 1);
}

TEST_F(Commands, PlanKnowsMlaDecode) {
  const Finished finished = testing::run_program("ridgeline", "plan mla-decode --model deepseek-v3 --tp 8 --json");
  ASSERT_EQ(finished.status, 0) << finished.err;
  const json result = finished.json();
  EXPECT_EQ(result.at("flops"), 2.0 * 32 * 4096 * 16 * (576 + 512));
  EXPECT_EQ(result.at("bound"), "memory");
  EXPECT_NEAR(result.at("floor_us"), 49.5, 1.5);
  EXPECT_GE(result.at("tiling").at("blocks_per_sm"), 1);
  EXPECT_EQ(testing::run_program("ridgeline", "plan mla-decode --device b200").status, 1);
  EXPECT_EQ(testing::run_program("ridgeline", "run mla-decode --latent 100").status, 2);
}

TEST_F(Commands, DevicesListsTheCardsWithoutAGpu) {
  const Finished finished = run("devices");
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.out, AllOf(HasSubstr("No GPU"), HasSubstr("rtx5090")));
  EXPECT_EQ(run("devices --json").json().at("devices"), json::array());
}

TEST_F(Commands, HelpNamesTheCommandsAndTheirFlags) {
  EXPECT_THAT(run("--help").out, AllOf(HasSubstr("plan"), HasSubstr("Exit status")));
  const Finished finished = run("tune --help");
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.out, AllOf(HasSubstr("--budget"), HasSubstr("--elements"), Not(HasSubstr("--worker"))));
}

TEST_F(Commands, HelpShowsEachTargetsOwnFlags) {
  const auto help = [](std::string_view words) { return testing::run_program("ridgeline", words).out; };
  EXPECT_THAT(help("plan --help"),
              AllOf(HasSubstr("--no-causal"), HasSubstr("int4"), HasSubstr("v4"), HasSubstr("--set")));
  EXPECT_THAT(help("run gemm --help"), AllOf(HasSubstr("int4"), HasSubstr("--tiling"), Not(HasSubstr("--heads"))));
  EXPECT_THAT(help("devices --help"), Not(HasSubstr("--heads")));
}

TEST_F(Commands, BadInputGetsOneLineAndStatusTwo) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "give a command"},
      {"fly", "'fly' is not a command"},
      {"plan", "TARGET is missing; give one of doubling"},
      {"plan tripling", "TARGET is 'tripling'"},
      {"plan doubling --budget 3", "'--budget'"},
      {"plan doubling extra", "'extra'"},
      {"plan doubling --device", "--device"},
      {"plan doubling --device h1000", "h100"},
      {"plan doubling --device 'two\nlines'", "h100"},
      {"plan doubling --elements -1", "--elements is '-1'"},
      {"run doubling --tiling threads", "threads"},
      {"run doubling --tiling warps=4", "warps"},
      {"run doubling --tiling threads=2048", "--tiling threads=2048,flaw=0 is refused"},
      {"tune doubling --budget 0", "--budget is '0'"},
      {"tune doubling --seed 1e3", "--seed is '1e3'"},
      {"tune doubling --replay a.csv", "no target"},
      {"tune --replay /no/such.csv", "cannot read '/no/such.csv'"}};
  for (const auto& [arguments, cause] : cases) {
    const Finished finished = run(arguments);
    EXPECT_EQ(finished.status, 2) << arguments;
    EXPECT_THAT(finished.err, HasSubstr(cause)) << arguments;
    EXPECT_EQ(finished.err.find('\n'), finished.err.size() - 1) << arguments;
    EXPECT_EQ(finished.out, "") << arguments;
  }
  EXPECT_EQ(run("plan \xff --json").json().at("status"), "error");
}

}  // namespace
}  // namespace ridgeline::cli
