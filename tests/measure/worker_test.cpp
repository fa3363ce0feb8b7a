#include "measure/worker.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <nlohmann/json.hpp>

#include "measure/trials.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::measure {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::thrown_message;

/// A worker that runs `script` for each request, which is in $line.
std::vector<std::string> shell(const std::string& script) {
  return {"/bin/sh", "-c", "while read -r line <&3; do " + script + "; done"};
}

TEST(Worker, AnswersLinesOfAnyLength) {
  Worker worker(shell(R"(echo "{\"result\":$line}" >&3)"));
  EXPECT_EQ(worker.ask("one"), "one");
  const std::string long_line(50'000, 'x');
  EXPECT_EQ(worker.ask(long_line), long_line);
}

TEST(Worker, SaysHowItEnded) {
  EXPECT_EQ(thrown_message<Error>([] { return Worker(shell("exit 7")).ask(""); }),
            "the worker process exited with status 7");
  EXPECT_EQ(thrown_message<Error>([] { return Worker(shell("kill -TERM $$")).ask(""); }),
            "the worker process died of signal 15");
  EXPECT_THAT(thrown_message<Error>([] { return Worker({"/no/such/program"}).ask(""); }), HasSubstr("cannot start"));
}

TEST(IsolatedTrials, StartAgainAfterEachKindOfFailure) {
  // After an error this worker would refuse everything, as one with a spoilt context does.
  const auto trials = isolated_trials(shell(R"(case "$spoilt$line" in
      '["open",5]') opened=1; echo '{"result":["p"]}';;
      '["class"]') echo '{"result":"c"}';;
      '["check","a=1"]') exit 1;;
      '["check","a=2"]') exec sleep 600;;
      '["check","a=3"]' | spoilt*) spoilt=spoilt; echo '{"error":"a fault","kind":"other"}';;
      *) echo "{\"result\":[[$opened]]}";;
    esac >&3)"),
                                      std::chrono::seconds(2));
  EXPECT_THAT(trials->open(5), ElementsAre("p"));
  const std::vector<plan::Tiling> good = {{{"a", 0}}};
  int value = 0;
  for (const char* reason : {"exited with status 1", "ran past the time limit of 2 s", "a fault"}) {
    EXPECT_THAT(thrown_message<Error>([&] { trials->check({{"a", ++value}}); }), HasSubstr(reason));
    EXPECT_THAT(trials->time(good, 1), ElementsAre(ElementsAre(1)));
  }
}

TEST(IsolatedTrials, TellACrashFromAKill) {
  const auto trials = isolated_trials(shell(R"(case "$line" in
      '["check","a=1"]') ulimit -c 0; kill -SEGV $$;;
      '["check","a=2"]') kill -KILL $$;;
      *) echo '{"result":[]}';;
    esac >&3)"),
                                      std::chrono::seconds(60));
  EXPECT_THROW(trials->check({{"a", 1}}), FaultError);
  EXPECT_THAT(
      [&] {
        trials->check({{"a", 2}});
      },
      ::testing::Throws<Error>(::testing::Not(::testing::WhenDynamicCastTo<const FaultError&>(::testing::_))));
}

TEST(IsolatedTrials, EndTheSearchIfANewWorkerReadsAnotherSpec) {
  const auto trials = isolated_trials(shell(R"(case "$line" in
      '["class"]') echo "{\"result\":$$}";;
      '["check",'*) exit 1;;
      *) echo '{"result":[]}';;
    esac >&3)"),
                                      std::chrono::seconds(60));
  EXPECT_THROW(trials->check({{"a", 1}}), Error);
  EXPECT_THAT(thrown_message<std::runtime_error>([&] { trials->check({{"a", 1}}); }), HasSubstr("was edited"));
}

TEST(IsolatedTrials, CarryTheRealWorkersErrors) {
  const testing::ScopedEnvironment no_gpu("CUDA_VISIBLE_DEVICES", "");
  const auto trials = isolated_trials({testing::program_path("ridgeline-doubling"), "tune", "--worker", "doubling"},
                                      std::chrono::seconds(1));
  EXPECT_THAT(thrown_message<Error>([&] { return trials->open(0); }),
              ::testing::AnyOf(HasSubstr("driver"), HasSubstr("GPU")));
}

TEST(IsolatedTrials, ThoseThatShareALockTakeTurns) {
  const testing::TemporaryFolder folder;
  // The worker fails if it finds the other at work.
  const std::string script = R"sh(while read -r request <&3; do
      if mkdir "$0/busy"; then sleep 0.05; rmdir "$0/busy"; echo '{"result":[]}'; else exit 1; fi >&3
    done)sh";
  const auto work = [&] {
    const auto trials = isolated_trials({"/bin/sh", "-c", script, folder.path()}, std::chrono::seconds(60),
                                        folder.path() / "locks/gpu");
    trials->open(0);
    trials->check({{"a", 1}});
  };
  auto other = std::async(std::launch::async, work);
  EXPECT_NO_THROW(work());
  EXPECT_NO_THROW(other.get());
}

}  // namespace
}  // namespace ridgeline::measure
