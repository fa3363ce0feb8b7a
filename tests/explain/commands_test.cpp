#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "explain/fixtures.hpp"
#include "report/explain.hpp"
#include "report/record.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline {
namespace {

using testing::Finished;
using ::testing::HasSubstr;
using ::testing::Not;
using testing::profile_path;

constexpr std::string_view kSourcePage = R"csv("File Path","/src/softmax.py"
"Line No","Source","Address","Source","stall_long_sb"
"12","x = load(<b>)","-","-","900"
)csv";

/// The only ncu in reach is the one that a test installs.
class Explain : public ::testing::Test {
 protected:
  [[nodiscard]] std::string path(const std::string& name) const { return folder_.path() / name; }
  [[nodiscard]] std::string contents(const std::string& name) const { return base::read_file(path(name)).value_or(""); }
  std::string write(const std::string& name, std::string_view text) { return folder_.write(name, text); }

  static Finished ridgeline(const std::string& arguments) { return testing::run_program("ridgeline", arguments); }

  static void expect_refusal(const Finished& finished, int status, const std::string& words) {
    EXPECT_EQ(finished.status, status);
    EXPECT_THAT(finished.err, HasSubstr(words));
    EXPECT_EQ(finished.out, "");
  }

  /// It imports any report as the raw fixture. When it profiles, it keeps its arguments and runs `profiling`, in which
  /// `report` writes one.
  void install_ncu(std::string_view profiling) {
    const std::string script =
        fmt::format(R"(#!/bin/sh
case $1 in
  --version) echo 'NVIDIA (R) Nsight Compute Command Line Profiler'; exit;;
  --import) [ $5 = source ] && exec /bin/cat '{}'; exec /bin/cat '{}';;
esac
printf '%s\n' "$@" > '{}'
while [ "$1" != --export ]; do shift; done
target=$2
report() {{ printf 'NVR\0' > "$target"; }}
{}
)",
                    write("source.csv", kSourcePage), profile_path("raw.csv"), path("arguments"), profiling);
    std::filesystem::permissions(write("bin/ncu", script), std::filesystem::perms::owner_all);
  }

  nlohmann::json compare(const std::string& before, const std::string& after) {
    return ridgeline(fmt::format("compare {} {} --json", write("a.json", before), write("b.json", after)))
        .json()
        .at("differences");
  }

 private:
  testing::TemporaryFolder folder_;
  testing::ScopedEnvironment programs_{"PATH", path("none")};
  testing::ScopedEnvironment toolkit_{"CUDA_HOME", folder_.path()};
};

TEST_F(Explain, SavesOnlyATargetsCountersAndSparesOtherProfiles) {
  expect_refusal(ridgeline(fmt::format("explain {} --counters {}", profile_path("raw.csv"), path("new.csv"))), 2,
                 "--counters is for a TARGET");
  expect_refusal(ridgeline("explain gemm --counters " + write("theirs.csv", "ID,Kernel Name\n")), 2,
                 "Ridgeline did not write it");
}

TEST_F(Explain, PrintsAProfileAsTextAndJson) {
  const std::string command = fmt::format("explain '{}'", profile_path("raw.csv"));
  const Finished text = ridgeline(command);
  EXPECT_EQ(text.status, 0);
  EXPECT_THAT(text.out, HasSubstr("the grid has 8 blocks for 132 SMs"));
  const nlohmann::json kernel = ridgeline(command + " --json").json().at("kernels").at(1);
  EXPECT_EQ(kernel.at("name"), "scale_columns");
  EXPECT_EQ(kernel.at("bottleneck"), "l2");
  const nlohmann::json& advice = kernel.at("advice").at(0);
  EXPECT_EQ(advice.at("remedy"), "coalescing");
  EXPECT_GT(advice.at("speedup"), 4);
  EXPECT_THAT(advice.at("evidence").get<std::string>(), HasSubstr("8.0 times"));
}

TEST_F(Explain, RefusesWhatIsNotAProfile) {
  expect_refusal(ridgeline("explain"), 2, "one of TARGET, PROFILE and -- COMMAND");
  expect_refusal(ridgeline("explain a.csv -- b"), 2, "one of TARGET, PROFILE and -- COMMAND");
  expect_refusal(ridgeline("explain mla-decod"), 2, "merge-states, mla-decode");
  expect_refusal(ridgeline("explain a.csv --heads 3"), 2, "--heads is for a TARGET");
  expect_refusal(ridgeline("explain " + path("absent.csv")), 2, "cannot read");
  expect_refusal(ridgeline("explain " + write("other.csv", "a,b\n1,2\n")), 2, "holds no launch");
}

TEST_F(Explain, PrintsARemedy) {
  EXPECT_THAT(ridgeline("explain --remedy warp-specialization").out, HasSubstr("cuTile cannot express"));
  expect_refusal(ridgeline("explain --remedy luck"), 2, "occupancy, coalescing");
}

TEST_F(Explain, ReadsABinaryReportThroughNcu) {
  const std::string command = "explain --json " + write("a.ncu-rep", std::string_view("NVR\0", 4));
  EXPECT_THAT(ridgeline(command).json().at("reason").get<std::string>(), HasSubstr("only ncu reads"));
  install_ncu("");
  const nlohmann::json kernels = ridgeline(command).json().at("kernels");
  ASSERT_EQ(kernels.size(), 9);
  EXPECT_EQ(kernels[0].at("stall").at("lines").at(0).at("line"), 12);
  EXPECT_EQ(kernels[3].at("at_roof"), true);
  EXPECT_EQ(kernels[3].at("stall"), nullptr);
  EXPECT_THAT(ridgeline("explain " + path("a.ncu-rep")).out, HasSubstr("softmax.py:12 (100%): x = load(<b>)\n"));
}

TEST_F(Explain, PassesACommandToNcuWordForWord) {
  install_ncu(R"(echo 'the program speaks'; echo '==PROF== Profiling "add" - 0: 0%....100% - 38 passes'; report)");
  const Finished finished = ridgeline("explain --json -- train 'two words; $HOME' --help -- '*'");
  EXPECT_EQ(finished.json().at("kernels").size(), 9);
  EXPECT_THAT(finished.err, HasSubstr("  [1] add\nthe program speaks\n"));
  EXPECT_THAT(contents("arguments"), HasSubstr("--clock-control\nnone\n"));
  EXPECT_THAT(contents("arguments"), ::testing::EndsWith("\n--\ntrain\ntwo words; $HOME\n--help\n--\n*\n"));
}

TEST_F(Explain, CompareCanFailAJob) {
  const auto saved = [&](const char* name, const char* times) {
    return write(name, fmt::format(R"({{"op": "k", "status": "ok"{}}})", times));
  };
  const std::string before = saved("a.json", R"(, "time_us": 100, "min_us": 99, "max_us": 101)");
  for (const auto& [times, status] : {std::pair(R"(, "time_us": 106, "min_us": 105, "max_us": 107)", 1),
                                      {R"(, "time_us": 104, "min_us": 103, "max_us": 105)", 0},
                                      {R"(, "time_us": 106, "min_us": 100, "max_us": 107)", 0},
                                      {R"(, "time_us": 106)", 1},
                                      {R"(, "time_us": 50)", 0},
                                      {"", 1}}) {
    const std::string command = fmt::format("compare {} {}", before, saved("b.json", times));
    EXPECT_EQ(ridgeline(command + " --max-slowdown 5").status, status) << times;
    EXPECT_EQ(ridgeline(command).status, 0);
  }
}

TEST_F(Explain, FiltersACommandsKernelsByName) {
  install_ncu("");
  expect_refusal(ridgeline("explain --kernel 'gemm|soft max' -- train"), 2, "no kernel that matches 'gemm|soft max'");
  EXPECT_THAT(contents("arguments"), ::testing::EndsWith("\n--kernel-name\nregex:gemm|soft max\n--\ntrain\n"));
  expect_refusal(ridgeline("explain gemm --kernel k"), 2, "--kernel is for -- COMMAND");
}

TEST_F(Explain, SaysWhyACommandGaveNoProfile) {
  const std::string command = "explain -- train --json";
  expect_refusal(ridgeline(command), 3, "needs ncu");
  install_ncu("echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1");
  expect_refusal(ridgeline(command), 3, "denies this user the GPU's counters");
  install_ncu("echo '==WARNING== No kernels were profiled.'");
  expect_refusal(ridgeline(command), 2, "launched no kernel");
  install_ncu("echo '==ERROR== The application returned an error code (9).'; exit 9");
  expect_refusal(ridgeline(command), 1, "error code (9)");
  install_ncu("report; exit 9");
  EXPECT_THAT(ridgeline(command).err, HasSubstr("only the launches before that"));
}

TEST_F(Explain, KeepsNamesAsTextInLogsAndPages) {
  const std::string profile = write("p.csv", "ID,Kernel Name,gpu__time_duration.sum\n,,us\n0,<b>[k](x)&\x1B,9\n");
  write("log.md", "My notes");
  const std::string command = fmt::format("explain {} --log {} --report {}", profile, path("log.md"), path("p.html"));
  EXPECT_THAT(ridgeline(command).out, HasSubstr("<b>[k](x)& \n"));
  EXPECT_EQ(ridgeline(command).status, 0);
  EXPECT_THAT(contents("p.html"), HasSubstr("&#60;b&#62;[k](x)&#38;"));
  EXPECT_THAT(contents("p.html"), Not(HasSubstr("<b>")));
  EXPECT_THAT(contents("log.md"), HasSubstr(R"(\<b\>\[k\](x)\&)"));
  EXPECT_THAT(contents("log.md"), ::testing::MatchesRegex("My notes\n## .*\n## .*"));
}

TEST_F(Explain, NeverWritesOverAnotherFile) {
  const std::string command = fmt::format("explain '{}' ", profile_path("raw.csv"));
  expect_refusal(ridgeline(command + "--report " + write("mine.html", "mine")), 2, "did not write it");
  expect_refusal(ridgeline(command + "--log " + write("k.cu", "mine")), 2, "ends in .md");
  expect_refusal(ridgeline(command + "--log " + path("no/log.md")), 2, "folder does not exist");
  EXPECT_EQ(contents("mine.html") + contents("k.cu"), "minemine");
}

TEST_F(Explain, ComparesRunsAgainstTheirNoise) {
  const auto run = [](double time_us, double spread_us, int stages) {
    return fmt::format(
        R"({{"op": "k", "status": "ok", "time_us": {}, "min_us": {}, "max_us": {}, "tiling": {{"params": {{"stages": {}}}}}}})",
        time_us, time_us - spread_us, time_us + spread_us, stages);
  };
  const nlohmann::json faster = compare(run(100, 1, 2), run(80, 1, 3)).at(0);
  EXPECT_EQ(faster.at("trend"), "faster");
  EXPECT_EQ(faster.at("speedup"), 1.25);
  EXPECT_EQ(faster.at("changes"), nlohmann::json({"tiling stages: 2 -> 3"}));
  EXPECT_THAT(ridgeline(fmt::format("compare {} {}", path("b.json"), path("a.json"))).out,
              HasSubstr("1.25x slower, by more than the noise"));
  const auto explained = [&](double time_us, const char* bound) {
    return run(time_us, 1, 2).insert(1, fmt::format(R"("kernels": [{{"bottleneck": "{}"}}], )", bound));
  };
  EXPECT_EQ(compare(explained(100, "l2"), explained(80, "dram")).at(0).at("changes").at(0), "bottleneck: l2 -> dram");
  EXPECT_EQ(compare(explained(100, "l2"), run(80, 1, 2)).at(0).at("trend"), "faster");
  EXPECT_EQ(compare(run(100, 15, 2), run(80, 15, 2)).at(0).at("trend"), "within-noise");
  EXPECT_EQ(compare(run(100, 0, 2), run(99, 0, 2)).at(0).at("trend"), "within-noise");
  EXPECT_EQ(compare(run(100, 1, 2), R"({"op": "k", "status": "ok", "best": {"time_us": 80}})").at(0).at("trend"),
            "noise-unknown");
  EXPECT_EQ(compare(run(100, 1, 2), R"({"op": "k", "status": "skipped", "time_us": null})").at(0).at("trend"),
            "untimed");
}

TEST_F(Explain, ComparesProfilesKernelByKernel) {
  const Finished before = ridgeline(fmt::format("explain '{}' --json", profile_path("raw.csv")));
  nlohmann::json after = before.json();
  after["kernels"][0]["name"] = "renamed";
  after["kernels"][1].update({{"time_us", 200}, {"advice", nlohmann::json::array()}});
  const nlohmann::json differences = compare(before.out, after.dump());
  ASSERT_EQ(differences.size(), 10);
  EXPECT_EQ(differences[0].at("changes"), nlohmann::json({"gone"}));
  EXPECT_EQ(differences[1].at("changes"), nlohmann::json({"first remedy: coalescing -> none"}));
  EXPECT_EQ(differences[1].at("trend"), "noise-unknown");
  EXPECT_EQ(differences[9].at("changes"), nlohmann::json({"new"}));

  const auto against = [&](const std::string& text) {
    return ridgeline(fmt::format("compare {} {}", path("a.json"), write("c.json", text)));
  };
  expect_refusal(against(R"({"op": "k", "status": "ok"})"), 2, "another profile");
  expect_refusal(against(R"({"format": 2})"), 2, "format 2");
  expect_refusal(against(std::string(100'000, '[') + std::string(100'000, ']')), 2, "not a result");
}

TEST_F(Explain, ComparesEachLaunchOfAKernelWithItself) {
  const auto explained = [](const std::string& form) { return ridgeline("explain --json " + profile_path(form)).out; };
  const nlohmann::json differences = compare(explained("before.csv"), explained("after.csv"));
  ASSERT_EQ(differences.size(), 2);
  EXPECT_EQ(differences[0].at("blocks"), 1024);
  EXPECT_EQ(differences[0].at("speedup"), 2);
  EXPECT_EQ(differences[0].at("trend"), "faster");
  EXPECT_EQ(differences[1].at("blocks"), 64);
  EXPECT_EQ(differences[1].at("speedup"), 1);

  const nlohmann::json dated = compare(explained("older/ncu2022.txt"), explained("older/ncu2022_after.txt"));
  ASSERT_EQ(dated.size(), 1);
  EXPECT_EQ(dated[0].at("speedup"), 2);
  EXPECT_EQ(dated[0].at("changes"), nlohmann::json::array());
}

workbench::Subject small_product() {
  const arch::Card& card = arch::find_card("h100");
  const arch::Work work{.flops = 8e10, .bytes = 1e8};
  return {"product", "small", card, work, arch::roofline(work, card)};
}

TEST(Record, OfASearchHasTheRooflineAndEachTiling) {
  const workbench::Trial best{.tiling = plan::Tiling::parse("tile=64"), .times_us = {125}};
  const workbench::Trial failed{.tiling = plan::Tiling::parse("tile=8"), .failure = "out[3] < 0"};
  const report::Record record = report::to_record(
      workbench::TuneResult{.subject = small_product(), .trials = {failed, best}, .finalists = {best}});
  EXPECT_DOUBLE_EQ(record.plot.points.at(0).intensity, 800);
  EXPECT_DOUBLE_EQ(record.plot.points.at(0).flops, 640e12);
  EXPECT_THAT(report::to_html(record),
              ::testing::ContainsRegex("<circle.*<td>tile=64<td>125 us.*<td>tile=8.*out.3. &#60; 0"));
  EXPECT_THAT(report::to_log_entry(record, "today"), HasSubstr("- time: 125 us\n- verdict: 80% of the floor"));
}

TEST(Record, OfASearchSaysWhichParameterMattered) {
  const auto trial = [](const char* tiling, double time_us) {
    return workbench::Trial{.tiling = plan::Tiling::parse(tiling), .times_us = {time_us}};
  };
  const workbench::Trial usual = trial("a=1,b=1", 400);
  const workbench::Trial best = trial("a=2,b=2", 100);
  const report::Record record = report::to_record(workbench::TuneResult{
      .subject = small_product(),
      .trials = {usual, trial("a=2,b=1", 300), trial("a=1,b=2", 125), best},
      .finalists = {best, usual},
      .resources = {{"a=2,b=2", {.block = {.threads = 384}, .occupancy = {}, .report = {.spill_store_bytes = 8}}}},
      .default_tiling = usual.tiling});
  EXPECT_THAT(report::to_html(record),
              ::testing::ContainsRegex("4.00x over the default.*b from 1 to 2[^<]*3.00x.*a from 1 to 2[^<]*1.25x.*"
                                       "<td>384.*8 bytes of spills.*b = 1</text>\n[^\n]*>33%<"));
}

TEST(Record, OfAProfileLinksItsSummaryToEachKernelAndRemedy) {
  const report::Record record = report::to_record(workbench::explain_file(profile_path("raw.csv")));
  const std::string page = report::to_html(record);
  EXPECT_THAT(page, ::testing::ContainsRegex("#section2\">2. scale_columns</a>[^\n]*href=\"#coalescing\""));
  int links = 0;
  for (std::size_t at = page.find("href=\"#"); at != std::string::npos; at = page.find("href=\"#", at + 1), ++links) {
    EXPECT_THAT(page, HasSubstr("id=\"" + page.substr(at + 7, page.find('>', at) - at - 7)));
  }
  EXPECT_GT(links, 9);
  EXPECT_THAT(page, ::testing::AllOf(HasSubstr("<b>Helps when</b>"), Not(HasSubstr("](")), HasSubstr("L2, ")));
  for (const report::Plot::Point& point : record.plot.points) {
    EXPECT_LE(point.flops, point.l2_intensity * record.plot.l2_bytes_per_second);
  }
}

TEST(Record, OfAnOpHasItsTrueTimeAndNeverTheProfilers) {
  explain::Launch launch = explain::read_profile(testing::profile_text("raw.csv"), "").at(4);
  launch.counters.set(explain::Counter::call_us, 1500);
  const workbench::OpExplanation result{.run = {.plan = {.subject = small_product()}, .timing = {{1500, 1490, 1510}}},
                                        .kernels = explain::diagnose_profile({launch}),
                                        .counted = true,
                                        .probed = {{.dram_bytes = 3e12}}};
  for (const std::string& text : {report::to_text(result), report::to_html(report::to_record(result))}) {
    EXPECT_THAT(text, ::testing::AllOf(HasSubstr("1.50 ms"), Not(HasSubstr("1.69 ms")), HasSubstr("coalescing"),
                                       HasSubstr("DRAM 862 MB (19% of its measured roof)")));
  }
  const nlohmann::json object = nlohmann::json::parse(report::to_json(result));
  EXPECT_EQ(object.at("time_us"), 1500);
  EXPECT_EQ(object.at("kernels").at(0).at("time_us"), nullptr);
}

TEST(Record, OfASkippedRunSaysWhy) {
  const report::Record record = report::to_record(workbench::RunResult{
      .plan = {.subject = small_product()}, .status = workbench::Status::skipped, .reason = "no GPU"});
  EXPECT_THAT(report::to_log_entry(record, "today"), HasSubstr("- skipped: no GPU\n"));
  EXPECT_THAT(report::to_html(record), ::testing::AllOf(Not(HasSubstr("<circle")), HasSubstr("class=\"problem\"")));
}

TEST(Record, WithoutFlopsShowsEachKernelsBusiestUnit) {
  const report::Record record = report::to_record(workbench::explain_file(profile_path("details.txt")));
  EXPECT_THAT(report::to_html(record), ::testing::ContainsRegex(">2. L2</text>\n[^\n]*>87%<"));
}

}  // namespace
}  // namespace ridgeline
