// What users stored with a release is still found and used. The cache was made on the emulator, so these tests use it.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "compile/toolkit.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"
#include "workbench/journal.hpp"

namespace ridgeline {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Released : public ::testing::Test {
 protected:
  Released() {
    std::filesystem::copy("tests/released/9c05108", folder_.path(), std::filesystem::copy_options::recursive);
  }

  [[nodiscard]] std::string path(const std::string& name) const { return folder_.path() / name; }
  [[nodiscard]] json stored(const std::string& name) const { return json::parse(base::read_file(path(name)).value()); }

  /// A stored file that cannot be used costs only a warning, so a warning fails the test.
  static json ridgeline(const std::string& arguments) {
    const testing::Finished finished =
        testing::run_program("emulate", fmt::format("'{}' {} --json", testing::program_path("ridgeline"), arguments));
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_THAT(finished.err, Not(HasSubstr("warning")));
    return finished.json();
  }

 private:
  testing::TemporaryFolder folder_;
  testing::ScopedEnvironment cache_{"RIDGELINE_CACHE", path("cache")};
};

TEST_F(Released, TheSpecRunsAsItDidWithItsStoredTiling) {
  const json before = stored("run.json");
  const json now = ridgeline("run " + path("mine.toml"));
  for (const auto& [key, value] : before.items()) EXPECT_TRUE(now.contains(key)) << key;
  for (const char* key : {"status", "op", "problem", "device", "flops", "bytes", "has_reference", "error", "format"})
    EXPECT_EQ(now.at(key), before.at(key)) << key;
  EXPECT_EQ(now.at("tiling").at("origin"), "tuned");
  EXPECT_EQ(now.at("tiling").at("params"), stored("tune.json").at("best").at("params"));
}

TEST_F(Released, TheStoredTilingOfAProductIsUsed) {
  const json tiling = ridgeline("plan gemm --m 8 --n 64 --k 64").at("tiling");
  EXPECT_EQ(tiling.at("origin"), "tuned");
  EXPECT_EQ(tiling.at("params"), json::parse(R"({"features": 64, "tokens": 16, "panels": 1, "slabs": 2, "stages": 9,
                                                 "multicast": 1, "split": 1, "strip": 8})"));
}

TEST_F(Released, ResultsAreCompared) {
  const json difference =
      ridgeline(fmt::format("compare {} {}", path("run.json"), path("tune.json"))).at("differences").at(0);
  EXPECT_EQ(difference.at("name"), "mine");
  EXPECT_EQ(difference.at("before_us"), stored("run.json").at("time_us"));
  EXPECT_EQ(difference.at("after_us"), stored("tune.json").at("best").at("time_us"));
  EXPECT_EQ(difference.at("changes"), json::array());
}

TEST_F(Released, MeasurementsOpenWhole) {
  const auto times_us = [&](const std::string& file, const std::string& key) {
    const workbench::Journal journal(path("cache/measurements/" + file + ".log"), std::chrono::seconds(30),
                                     "reference");
    return journal.find(key, {}).value_or(workbench::Trial{}).times_us;
  };
  const std::string spec = "4737c799fbeabb43e122a3e49240ca20";
  const std::string product = "e6c91508fc78699d2ca6b11b53ff3983";
  EXPECT_THAT(times_us(spec, "3907b149533b2d090303395a1897cc3a"), ElementsAre(30.29305674135685));
  EXPECT_THAT(times_us(spec, "0c39996b7a6a6d5a978bf589ef9a6ccc"), ElementsAre(64.11933153867722));
  EXPECT_THAT(times_us(product, "74b5d80f53d8c87d5c59d1540723b3ab"), ElementsAre(348.84005784988403));
  EXPECT_THAT(times_us(product, "ccfae2cea70b1be6ec4db271ed2c67ee"), ElementsAre(2807.180881500244));
}

TEST_F(Released, ASearchResumesAndReplacesItsResults) {
  const json before = stored("tune.json");
  const json old_t4 = stored("t4.json");
  const json now = ridgeline(fmt::format("tune {} --budget 2 --results {}", path("mine.toml"), path("t4.json")));
  for (const auto& [key, value] : before.items()) EXPECT_TRUE(now.contains(key)) << key;
  EXPECT_EQ(now.at("class"), before.at("class"));
  EXPECT_EQ(now.at("stored_in"), path(before.at("stored_in")));

  // A measurement holds only for the compiler that built its kernel.
  const bool same_compiler = compile::toolkit().version == "13.0+109338064";
  EXPECT_EQ(now.at("resumed"), same_compiler ? 2 : 0);
  EXPECT_EQ(now.at("trials").at(1).at("time_us") == before.at("trials").at(1).at("time_us"), same_compiler);

  const json new_t4 = stored("t4.json");
  EXPECT_NE(new_t4, old_t4);
  for (const char* key : {"configuration", "invalidity", "correctness", "objectives", "checked"})
    EXPECT_EQ(new_t4.at("results").at(1).at(key), old_t4.at("results").at(1).at(key)) << key;
}

TEST_F(Released, MeasuredRoofsSetTheFloor) {
  const json planned = ridgeline("plan --device h100 --set n=1000000 " + path("mine.toml"));
  EXPECT_NEAR(planned.at("floor_us"), 0.79 + 12e6 / 3.17e12 * 1e6, 1e-9);
  const json cards = ridgeline("devices").at("cards");
  const auto h100 = std::ranges::find_if(cards, [](const json& card) { return card.at("name") == "h100"; });
  EXPECT_EQ(h100->at("probed"), json::parse(R"({"dram_bytes_per_second": 3.17e12, "l2_bytes_per_second": 7.2e12,
      "shared_bytes_per_second": 33.6e12, "fp32_flops": 66.8e12, "tensor_16_flops": 970e12, "launch_us": 0.79})"));
}

}  // namespace
}  // namespace ridgeline
