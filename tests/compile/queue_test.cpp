#include "compile/queue.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <latch>
#include <semaphore>

#include "base/process.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Variant named(const std::string& kernel) { return {"a.cu", kernel}; }

void await(const std::stop_token& stop) {
  std::binary_semaphore asked(0);
  const std::stop_callback wake(stop, [&] { asked.release(); });
  asked.acquire();
}

TEST(Queue, CompilesOnEveryJobBeforeAnythingIsTaken) {
  std::latch all_started(3);
  Queue queue(
      [&](const Variant& variant, const std::stop_token& /*stop*/) {
        all_started.arrive_and_wait();
        return Outcome{std::nullopt, variant.kernel, ""};
      },
      2);
  queue.expect(std::array{named("a"), named("b"), named("a")});
  all_started.arrive_and_wait();
  queue.expect(std::array{named("b"), named("a")});
  EXPECT_EQ(queue.take(named("b")).error, "b");
  EXPECT_EQ(queue.take(named("a")).error, "a");
}

TEST(Queue, AGuessGivesWayToWhatIsNeededAndEndsWithTheQueue) {
  std::vector<std::string> started;
  std::counting_semaphore<> guessing(0);
  {
    Queue queue(
        [&](const Variant& variant, const std::stop_token& stop) {
          started.push_back(variant.kernel);
          if (variant.kernel != "needed") {
            guessing.release();
            await(stop);
          }
          return Outcome{std::nullopt, variant.kernel, ""};
        },
        1);
    queue.expect(std::array{named("guess"), named("dropped")});
    guessing.acquire();
    queue.expect({});
    EXPECT_EQ(queue.take(named("needed")).error, "needed");
    queue.expect(std::array{named("guess"), named("dropped")});
    guessing.acquire();
  }
  EXPECT_THAT(started, ElementsAre("guess", "needed", "guess"));
}

TEST(Process, EndsWhenItIsAskedTo) {
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(base::run_process({"sleep", "600"}, {}, {.stop = stop.get_token()}).signal, SIGTERM);
}

TEST(Process, ShowsItsWholeLinesWhileItRuns) {
  std::stop_source stop;
  std::string seen;
  const base::Exit exit = base::run_process({"sh", "-c", "printf 'one\\ntw'; exec sleep 20"}, {},
                                            {.stop = stop.get_token()}, [&](std::string_view lines) {
                                              seen += lines;
                                              stop.request_stop();
                                            });
  EXPECT_EQ(exit.signal, SIGTERM);
  EXPECT_EQ(seen, "one\n");
}

TEST(Process, ACompilerIsEndedAtItsLimit) {
  testing::TemporaryFolder folder;
  const testing::ScopedEnvironment cache("RIDGELINE_CACHE", folder.path());
  // Each condition has 2^28 terms, which are made one by one.
  std::string source = "#define A0 0+\n";
  for (int level = 1; level <= 28; ++level) {
    const std::string below = " A" + std::to_string(level - 1);
    source.append("#define A").append(std::to_string(level)).append(below).append(below).append("\n");
  }
  const std::string file = folder.write("a.cu", source + "#if A28 0\n#endif\n");
  for (const bool on_host : {false, true}) {
    const Outcome outcome =
        try_to_obtain({.header = file, .kernel = "f", .is_host_function = on_host}, arch::find_architecture(90), {}, 1);
    EXPECT_THAT(outcome.error, HasSubstr("does not compile within the limit of 1 s")) << outcome.log;
    EXPECT_TRUE(outcome.would_fail_again());
  }
}

}  // namespace
}  // namespace ridgeline::compile
