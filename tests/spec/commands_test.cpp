// The commands on specs, as on a machine without a GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using testing::Finished;
using ::testing::HasSubstr;

class SpecCommands : public ::testing::Test {
 protected:
  static Finished run(const std::string& arguments) { return testing::run_program("ridgeline", arguments); }

  /// The quoted path of a new spec.
  std::string scaffold() {
    EXPECT_EQ(run("new '" + stem + "'").status, 0);
    return "'" + stem + ".toml'";
  }

  testing::TemporaryFolder folder;
  std::string stem = folder.path() / "mes données/my kernel";
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
  testing::ScopedEnvironment no_gpu{"CUDA_VISIBLE_DEVICES", ""};
};

TEST_F(SpecCommands, ANewSpecCompilesForEveryKindOfCard) {
  const std::string spec = scaffold();
  for (const char* card : {"a100", "rtx4090", "h100", "b200", "rtx5090"}) {
    const Finished planned = run("plan " + spec + " --set n=1000 --set ITEMS=8 --json --device " + card);
    ASSERT_EQ(planned.status, 0) << planned.err;
    const json result = planned.json();
    EXPECT_EQ(result.at("flops"), 2000);
    EXPECT_EQ(result.at("valid_tilings"), 2);
    EXPECT_GT(result.at("tiling").at("registers"), 0);
  }
  EXPECT_EQ(run("run " + spec).status, 3);
  EXPECT_EQ(run("tune " + spec).status, 3);
  EXPECT_THAT(run("plan " + spec + " --heads 2").err, HasSubstr("takes no --heads"));
}

TEST_F(SpecCommands, PlanTellsABrokenTilingFromABrokenSource) {
  const std::string spec = scaffold();
  const std::string source = base::read_file(stem + ".cu").value();
  const auto plan_with = [&](const std::string& line) {
    base::write_file_atomically(stem + ".cu", std::string(source).insert(source.find("  const long long first"), line));
    return run("plan " + spec);
  };
  EXPECT_EQ(plan_with("static_assert(ITEMS != 1);").status, 0);
  const Finished broken = plan_with("oops;");
  EXPECT_EQ(broken.status, 1);
  EXPECT_THAT(broken.out, HasSubstr("my kernel.cu(5): error: identifier \"oops\" is undefined"));
}

TEST_F(SpecCommands, NoFileOfTheUsersIsReplaced) {
  const std::string spec = scaffold();
  const std::string before = base::read_file(stem + ".toml").value();
  const std::array commands{"new " + spec, "tune " + spec + " --export " + spec, "tune " + spec + " --results " + spec};
  for (const std::string& command : commands) {
    const Finished finished = run(command);
    EXPECT_EQ(finished.status, 2);
    EXPECT_THAT(finished.err, HasSubstr("exists"));
  }
  EXPECT_EQ(base::read_file(stem + ".toml"), before);
}

TEST_F(SpecCommands, AMillionTilingsAreCountedAndSomeListed) {
  const std::string spec = scaffold();
  std::string text = base::read_file(stem + ".toml").value();
  text.insert(text.find("[buffers]"), "A = 'range(100)'\nB = 'range(100)'\nC = 'range(10)'\n");
  base::write_file_atomically(stem + ".toml", text);
  const json result = run("plan " + spec + " --json").json();
  EXPECT_EQ(result.at("valid_tilings"), 1'100'000);
  EXPECT_EQ(result.at("tilings").size(), 20'000U);
  EXPECT_THAT(run("plan " + spec + " --all").err, HasSubstr("the limit is 20,000"));
}

TEST_F(SpecCommands, TheExamplesCompileCleanly) {
  for (const std::string name : {"transpose", "gemm"}) {
    const Finished planned = run("plan examples/specs/" + name + ".toml --json");
    ASSERT_EQ(planned.status, 0) << planned.err;
    EXPECT_EQ(planned.json().at("tiling").at("flaws"), json::array()) << name;
  }
  const Finished elsewhere = run("plan examples/specs/gemm.toml --device b200");
  EXPECT_EQ(elsewhere.status, 1);
  EXPECT_THAT(elsewhere.out, HasSubstr("needs wgmma"));
}

}  // namespace
}  // namespace ridgeline::cli
