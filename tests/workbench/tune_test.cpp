#include "workbench/tune.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.hpp"
#include "base/process.hpp"
#include "compile/compiler.hpp"
#include "measure/worker.hpp"
#include "report/report.hpp"
#include "spec/spec_op.hpp"
#include "support/doubling_op.hpp"
#include "support/sandbox.hpp"
#include "workbench/candidates.hpp"

namespace ridgeline::workbench {
namespace {

using ::testing::AllOf;
using testing::doubling_tiling;
using testing::Flaw;
using ::testing::HasSubstr;

/// How a tiling fares in made-up trials.
struct Script {
  std::vector<double> times_us = {50, 100};
  std::vector<double> times_in_turns_us{};  ///< if they differ
  std::uint64_t wrong_from_seed = UINT64_MAX;
  bool too_slow = false;
  bool faults = false;
  bool is_disturbed = false;
  int rounds_timed = 0;
};

class ScriptedTrials final : public measure::Trials {
 public:
  Script& script(const plan::Tiling& tiling) { return scripts_[tiling.to_string()]; }

  std::vector<std::string> open(std::uint64_t seed) override {
    seed_ = seed;
    return {"short", "long"};
  }

  void check(const plan::Tiling& tiling) override {
    if (seed_ >= script(tiling).wrong_from_seed) {
      throw measure::WrongResultError("wrong by script");
    }
    if (script(tiling).too_slow) throw measure::TimeLimitError("slow by script");
    if (script(tiling).faults) throw measure::FaultError("fault by script");
    if (script(tiling).is_disturbed) throw Error("out of memory by script");
  }

  std::vector<std::vector<double>> time(std::span<const plan::Tiling> tilings, int rounds) override {
    std::vector<std::vector<double>> times;
    for (const plan::Tiling& tiling : tilings) {
      Script& known = script(tiling);
      known.rounds_timed += tilings.size() == 1 ? rounds : 0;
      times.push_back(tilings.size() > 1 && !known.times_in_turns_us.empty() ? known.times_in_turns_us
                                                                             : known.times_us);
    }
    return times;
  }

 private:
  std::map<std::string, Script> scripts_;
  std::uint64_t seed_ = 0;
};

class Tuning : public ::testing::Test {
 protected:
  Script& usual() { return trials_.script(doubling_tiling(256)); }
  Script& rival() { return trials_.script(doubling_tiling(32)); }

  TuneResult tune(std::size_t budget = tune::kDefaultBudget) { return tune_with({.search = {.budget = budget}}); }

  TuneResult resume(std::size_t budget = tune::kDefaultBudget, int time_limit = 1) {
    return tune_with({{.budget = budget}, journals(), std::chrono::seconds(time_limit)});
  }

  TuneResult tune_with(const TuneOptions& options) {
    plan::Store store(folder_.path() / "tuned", {});
    const auto op = testing::make_doubling_op(1000, {Flaw::does_not_compile});
    return tune_op(*op, {arch::find_card("h100"), Status::ok, ""}, options, trials_, store,
                   [](const std::string& /*line*/) {});
  }

  /// The threads of the stored winner, or 0.
  std::int64_t stored_threads() {
    const auto tiling =
        plan::Store(folder_.path() / "tuned", {}).tiling(arch::find_card("h100"), "doubling", "any size");
    return tiling ? tiling->at("threads") : 0;
  }

  [[nodiscard]] std::filesystem::path journals() const { return folder_.path() / "measurements"; }

  void block_the_store() { folder_.write("tuned", "a file in the folder's place"); }

 private:
  testing::TemporaryFolder folder_;
  testing::ScopedEnvironment cache_{"RIDGELINE_CACHE", folder_.path()};
  ScriptedTrials trials_;
};

TEST_F(Tuning, StoresTheBestGeometricMeanAndReportsFailures) {
  rival().times_us = {10, 200};
  const TuneResult result = tune();
  EXPECT_EQ(stored_threads(), 32);
  EXPECT_THAT(report::to_text(result),
              AllOf(HasSubstr("threads=32,flaw=0 (1.58x the default's speed over 2 problems)"),
                    HasSubstr("3 of 3 valid tilings; 1 failed"), HasSubstr("broken on purpose")));
  EXPECT_THAT(report::to_json(result), AllOf(HasSubstr("\"evaluations\": 3"), HasSubstr("\"time_us\": 10.0")));
}

TEST_F(Tuning, AFastButWrongTilingNeverWins) {
  for (const std::uint64_t seed : {0, 1, 3}) {
    rival() = {.times_us = {1, 1}, .wrong_from_seed = seed};
    EXPECT_THAT(report::to_text(tune()), HasSubstr("wrong by script"));
    EXPECT_EQ(stored_threads(), 256);
  }
}

TEST_F(Tuning, ATimeFarUnderTheFloorNeverWins) {
  for (const Script& script : {Script{{0.1, 0.1}}, Script{{1, 1}, {0.1, 0.1}}}) {
    rival() = script;
    EXPECT_THAT(report::to_text(tune()), HasSubstr("0.1 us is far under the floor"));
    EXPECT_EQ(stored_threads(), 256);
  }
}

TEST_F(Tuning, ALuckyTimeIsNotBelieved) {
  rival() = {.times_us = {1, 1}, .times_in_turns_us = {60, 100}};
  tune();
  EXPECT_EQ(stored_threads(), 256);
}

TEST_F(Tuning, TheDefaultKeepsATie) {
  rival().times_us = {49.9, 99.9};
  tune();
  EXPECT_EQ(stored_threads(), 256);
}

TEST_F(Tuning, AShortSearchKeepsTheLastWinner) {
  rival().times_us = {25, 50};
  EXPECT_EQ(tune(1).trials.size(), 1U);
  EXPECT_EQ(stored_threads(), 256);
  tune();
  tune(1);
  EXPECT_EQ(stored_threads(), 32);
}

TEST_F(Tuning, NothingIsStoredIfAllFail) {
  usual().wrong_from_seed = 0;
  rival().wrong_from_seed = 1;
  const TuneResult result = tune();
  EXPECT_EQ(result.status, Status::wrong);
  EXPECT_THAT(report::to_text(result), HasSubstr("no tiling passed"));
  EXPECT_EQ(stored_threads(), 0);
}

TEST_F(Tuning, TheResultOutlivesAnUnwritableStore) {
  block_the_store();
  const TuneResult result = tune();
  EXPECT_EQ(result.status, Status::ok);
  EXPECT_EQ(result.stored_in, "");
}

TEST_F(Tuning, AHopelessTilingGetsOneRound) {
  rival().times_us = {500, 1000};
  tune();
  EXPECT_EQ(rival().rounds_timed, 1);
  EXPECT_GT(usual().rounds_timed, 1);
}

TEST_F(Tuning, ASearchResumesEvenFromATornLine) {
  EXPECT_EQ(resume(1).resumed, 0U);
  const std::filesystem::path file = std::filesystem::directory_iterator(journals())->path();
  const std::string line = base::read_file(file).value();
  base::write_file_atomically(file, line + line.substr(0, line.size() / 2));
  EXPECT_EQ(resume().resumed, 1U);

  const int rounds = rival().rounds_timed;
  rival().times_us = {1, 1};
  const TuneResult again = resume();
  EXPECT_EQ(again.resumed, 3U);
  EXPECT_EQ(rival().rounds_timed, rounds);
  EXPECT_EQ(again.finalists.front().times_us, rival().times_us) << "finalists are always timed again";
}

TEST_F(Tuning, AMeasurementThatDoesNotSayHowItWasCheckedIsCheckedAgain) {
  rival().times_us = {1, 1};
  usual().wrong_from_seed = 0;
  resume();
  const std::filesystem::path file = std::filesystem::directory_iterator(journals())->path();
  std::string older;
  std::istringstream lines(base::read_file(file).value().substr(1));
  for (std::string line; std::getline(lines, line);) {
    nlohmann::json entry = nlohmann::json::parse(line.substr(line.find('{')));
    ASSERT_EQ(entry.erase("checked_against"), 1U);
    older += "\n1 " + base::digest(entry.dump()) + " " + entry.dump();
  }

  base::write_file_atomically(file, older);
  const int rounds = rival().rounds_timed;
  usual() = {};
  const TuneResult kept = resume();
  EXPECT_EQ(kept.resumed, 2U) << "all but the one that was called wrong";
  EXPECT_EQ(kept.trials.front().failure, "");
  EXPECT_EQ(rival().rounds_timed, rounds);

  base::write_file_atomically(file, older);
  rival().wrong_from_seed = 0;
  EXPECT_THAT(resume().trials.at(1).failure, HasSubstr("wrong by script"));
  EXPECT_EQ(stored_threads(), 256);
}

TEST_F(Tuning, ALongerTimeLimitGivesAnotherChance) {
  rival().too_slow = true;
  resume();
  rival().too_slow = false;
  EXPECT_THAT(report::to_text(resume()), HasSubstr("slow by script"));
  EXPECT_THAT(report::to_text(resume(tune::kDefaultBudget, 2)), ::testing::Not(HasSubstr("slow by script")));
}

TEST_F(Tuning, OnlyFailuresThatMayPassAreTriedAgain) {
  rival().is_disturbed = true;
  EXPECT_THAT(report::to_text(resume()), HasSubstr("out of memory by script"));
  rival() = {.faults = true};
  EXPECT_EQ(resume().resumed, 2U) << "the default, and the one that does not compile";
  rival() = {};
  EXPECT_THAT(report::to_text(resume()), HasSubstr("fault by script"));
}

TEST_F(Tuning, CandidatesAreTheValidTilingsWithTheDefaultFirst) {
  testing::TemporaryFolder folder;
  folder.write("a.cu", "__global__ void f() {}");
  const auto op = spec::make_op(spec::read_spec(folder.write("a.toml", R"toml(
    format = 1
    source = "a.cu"
    require = ["N != 2 or T == 'b'"]
    tiling = { N = [8, 2, -1], ONE = [7], T = ["'b'", "'a'"], X = [0.5, 0.25] }
    default = { N = 2, X = 0.25 }
    buffers.out = { type = "f32", shape = [1], role = "out" }
    launch = [{ kernel = "f", grid = [1], block = [1] }])toml")));
  const arch::Card& card = arch::find_card("h100");
  const Candidates candidates(*op, card);
  std::vector<std::string> listed;
  std::vector<std::string> valid;
  for (std::size_t point = 0; point < candidates.size(); ++point) listed.push_back(candidates[point].to_string());
  for (const plan::Tiling& tiling : op->tilings()) {
    if (!op->refusal(tiling, *card.architecture)) valid.push_back(tiling.to_string());
  }
  EXPECT_EQ(listed.front(), "N=2,ONE=7,T=b,X=0.25");
  EXPECT_THAT(listed, ::testing::UnorderedElementsAreArray(valid));
  ASSERT_EQ(candidates.space().axes(), 3U);
  EXPECT_THAT(candidates.space().values(0), ::testing::ElementsAre(-1, 2, 8));
  EXPECT_THAT(candidates.space().values(2), ::testing::ElementsAre(0.25, 0.5));

  const auto complaint = [&](const char* changes) {
    return testing::thrown_message([&] { return choose_tiling(*op, card, plan::Tiling::parse(changes), {}); });
  };
  EXPECT_THAT(complaint("N=8,T=a"), "nothing was thrown");
  EXPECT_THAT(complaint("N=eight"), "--tiling sets N to eight; use an integer");
  EXPECT_THAT(complaint("T=c"), HasSubstr("use one of "));
}

TEST_F(Tuning, AWinnerThatFailsTheLastTestGivesWay) {
  rival().times_us = {1, 1};
  const auto sanitize = [](const plan::Tiling& tiling) {
    return tiling.at("threads") == 32 ? std::optional<std::string>("reads out of bounds") : std::nullopt;
  };
  EXPECT_THAT(report::to_text(tune_with({.sanitize = sanitize})), HasSubstr("reads out of bounds"));
  EXPECT_EQ(stored_threads(), 256);
}

TEST_F(Tuning, T4HasEveryTrialAndItsStatus) {
  rival().wrong_from_seed = 1;
  const std::string text = report::to_t4(tune());
  EXPECT_TRUE(text.starts_with(report::kT4Start));
  const nlohmann::json results = nlohmann::json::parse(text).at("results");
  std::vector<std::string> statuses;
  for (const nlohmann::json& result : results) statuses.push_back(result.at("invalidity"));
  EXPECT_THAT(statuses, ::testing::UnorderedElementsAre("correct", "correctness", "compile"));
  EXPECT_EQ(results.at(0).at("configuration").at("threads"), 256);
  EXPECT_DOUBLE_EQ(results.at(0).at("measurements").at(0).at("value"), 0.05);
}

TEST_F(Tuning, T4KeepsTheTypeOfEachValue) {
  TuneResult result = tune();
  result.trials.front().tiling = plan::Tiling::parse("a=4,b='4',c=0.5,d=true");
  EXPECT_EQ(nlohmann::json::parse(report::to_t4(result)).at("results").at(0).at("configuration").dump(),
            R"({"a":4,"b":"4","c":0.5,"d":true})");
}

TEST_F(Tuning, TheExportedHeaderCompiles) {
  rival().times_us = {1, 1};
  TuneResult result = tune();
  result.subject.problem = "a line\nbreak, and a backslash \\";
  result.best_plan.launches.front().variant.defines = {"flaw=0", "TEST=1 == 1"};
  result.best_plan.tiling = plan::Tiling::parse("threads=32,flaw=0,TEST='1 == 1',word='\"a\"',gain=0.5,fast=true");
  testing::TemporaryFolder folder;
  const std::string source = folder.write("uses.cu", report::to_header(result) + R"(
    static_assert(tuned_doubling::threads == 32 && tuned_doubling::kBlock[0] == 32 && flaw == 0);
    static_assert(TEST && sizeof tuned_doubling::word == 4 && tuned_doubling::gain == 0.5 && tuned_doubling::fast);
    __global__ void run() {})");
  EXPECT_NO_THROW(compile::compile({source, "run"}, arch::find_architecture(90)));
}

TEST_F(Tuning, TheExportedHeaderCompilesWhateverTheNamesAndWords) {
  TuneResult result = tune();
  result.subject.op = "2 na\xc3\xafve";
  result.subject.problem = "*/ ?\?/\n#error\r\\";
  result.checked_against = "default tiling \n#error";
  result.best_plan.launches.front().variant.defines = {"kBlock=9", "unsigned=float",  "OPEN=/*",
                                                       "QUOTE=\"", "LINES=a\n#error", "JOIN=a\\"};
  result.best_plan.tiling = plan::Tiling::parse(
      "kGrid=3,tuned_kGrid=4,kBlock=9,class=5,and=6,linux=7,EOF=8,errno=1,__LINE__=2,_Pragma=3,defined=4,OPEN='/"
      "*',word='?\?/'");
  testing::TemporaryFolder folder;
  folder.write("tuned.h", report::to_header(result));
  const std::string source = folder.write("uses.cpp", R"(
    #include <errno.h>
    #include <stdio.h>
    #include "tuned.h"
    using namespace tuned_2_na__ve;
    static_assert(kGrid[0] == 1024 && tuned_kGrid == 3 && tuned_tuned_kGrid == 4, "");
    static_assert(kBlock == 9 && tuned_kBlock[0] == 256 && tuned_class == 5 && tuned_linux == 7, "");
    static_assert(sizeof word == 4 && sizeof LINES == 9 && sizeof JOIN == 3 && sizeof QUOTE == 2, "");)");
  for (const char* standard : {"-std=c++11", "-std=gnu++20"}) {
    const base::Exit exit = base::run_process({"g++", standard, "-Wall", "-Werror", "-fsyntax-only", source});
    EXPECT_TRUE(exit.succeeded()) << exit.err;
  }
}

}  // namespace
}  // namespace ridgeline::workbench
