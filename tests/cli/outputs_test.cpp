#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "report/record.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;
using testing::Finished;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class OutputPaths : public ::testing::Test {
 protected:
  [[nodiscard]] std::string path(const std::string& name) const { return folder_.path() / name; }
  [[nodiscard]] std::string contents(const std::string& name) const { return base::read_file(path(name)).value(); }
  std::string write(const std::string& name, std::string_view text) { return folder_.write(name, text); }
  [[nodiscard]] std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  static Finished explain(const std::string& flags) {
    return testing::run_program("ridgeline", "explain tests/explain/profiles/raw.csv " + flags);
  }
  static Finished tune(const std::string& flags) {
    return testing::run_program("emulate", fmt::format("'{}' tune tests/released/9c05108/mine.toml --budget 1 {}",
                                                       testing::program_path("ridgeline"), flags));
  }

  /// One line on standard error shows that no work had started.
  static void expect_refusal(const Finished& finished, const std::string& cause) {
    EXPECT_EQ(finished.status, 2) << cause;
    EXPECT_THAT(finished.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(finished.err, '\n'), 1) << finished.err;
  }

 private:
  testing::TemporaryFolder folder_;
  testing::TemporaryFolder cache_;
  testing::ScopedEnvironment cache_setting_{"RIDGELINE_CACHE", cache_.path()};
};

TEST_F(OutputPaths, NoOtherFileIsReplaced) {
  const std::string t4 = base::read_file("tests/released/9c05108/t4.json").value();
  nlohmann::ordered_json other_tuners = nlohmann::ordered_json::parse(t4);
  nlohmann::ordered_json annotated = other_tuners;
  other_tuners["results"][0].erase("checked");
  annotated["notes"] = "mine";
  for (const std::string& text :
       {std::string("{\n  \"schema_version\": 3,\n  \"notes\": \"my own experiments, not T4\"\n}\n"),
        other_tuners.dump(2), annotated.dump(2), t4 + "notes", std::string("// Tuned by Ridgeline, then by me\n")}) {
    const std::string file = write("mine.html", text);
    for (const char* flag : {"--results ", "--export ", "--report "})
      expect_refusal(tune(flag + file), "Ridgeline did not write it");
    EXPECT_EQ(contents("mine.html"), text);
  }
  fs::resize_file(write("huge.json", t4), std::uintmax_t{64} << 30U);
  expect_refusal(tune("--results " + path("huge.json")), "did not write it");
  expect_refusal(explain("--log " + write("wide.md", std::string_view("\xFF\xFEm\0", 4))), "not UTF-8");
}

TEST_F(OutputPaths, AreAllTriedBeforeTheWork) {
  fs::create_directory(path("folder.html"));
  fs::create_symlink("loop.html", path("loop.html"));
  fs::permissions(write("kept.html", report::kPageStart), fs::perms::owner_read);
  const std::vector<std::pair<std::string, std::string>> cases = {{path("folder.html"), "it is a folder"},
                                                                  {path("loop.html"), "symbolic links"},
                                                                  {path("kept.html"), "read-only"},
                                                                  {path("kept.html/a.html"), "Not a directory"},
                                                                  {path(std::string(300, 'a') + ".html"), "too long"},
                                                                  {"/proc/a.html", "cannot write"},
                                                                  {"/dev/fd/99", "not open"},
                                                                  {"/dev/stdin </dev/null", "not open for writing"},
                                                                  {"''", "not a file's name"}};
  for (const auto& [file, cause] : cases) {
    for (const char* flag : {"--log", "--report", "--results", "--export"})
      expect_refusal(tune(fmt::format("{} {}", flag, file)), cause);
  }
  expect_refusal(tune(fmt::format("--log {} --export {}", path("log.md"), path("folder.html"))), "a folder");
  EXPECT_EQ(file_count(), 3);
}

TEST_F(OutputPaths, NameNeitherTheInputNorEachOther) {
  fs::create_symlink("a.html", path("link"));
  fs::create_hard_link(write("empty", ""), path("twin"));
  expect_refusal(tune(fmt::format("--report {} --results {}", path("a.html"), path("link"))), "--report goes there");
  expect_refusal(tune(fmt::format("--results {} --export {}", path("b"), path("./b"))), "--results goes there");
  expect_refusal(tune(fmt::format("--results {} --export {}", path("empty"), path("twin"))), "--results goes there");
  expect_refusal(tune("--results /dev/stdout --export /dev/fd/1"), "--results goes there");
  expect_refusal(tune("--results /dev/stdout --json"), "--json goes there");
  const std::string notes = write("notes.md", base::read_file("tests/explain/profiles/details.txt").value());
  expect_refusal(testing::run_program("ridgeline", fmt::format("explain {0} --log {0}", notes)), "the command's input");
  expect_refusal(testing::run_program("ridgeline", "tune --replay a.csv --results " + path("b")), "takes no");
}

TEST_F(OutputPaths, KeepTheirModeAndLinks) {
  const std::string page = write("page.html", std::string(report::kPageStart) + std::string(100'000, '~'));
  fs::permissions(page, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("page.html", path("link.html"));
  fs::create_hard_link(page, path("twin.html"));
  fs::create_symlink("new.md", path("log.md"));
  EXPECT_EQ(explain(fmt::format("--report {} --log {}", path("link.html"), path("log.md"))).status, 0);
  EXPECT_TRUE(fs::is_symlink(path("link.html")) && fs::is_symlink(path("log.md")));
  EXPECT_EQ(fs::status(page).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(contents("twin.html"), ::testing::AllOf(HasSubstr("scale_columns"), ::testing::Not(HasSubstr("~~"))));
  EXPECT_THAT(contents("new.md"), HasSubstr("coalescing"));
}

TEST_F(OutputPaths, MayBeStreams) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), S_IRUSR | S_IWUSR), 0);
  const int reader = open(path("pipe").c_str(), O_RDONLY | O_NONBLOCK);
  const Finished finished =
      tune(fmt::format("--results /dev/stdout --export {} --log /dev/null --report /dev/null", path("pipe")));
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(finished.json().at("results").size(), 1);
  EXPECT_THAT(finished.err, HasSubstr("of the floor"));
  std::string header(100, ' ');
  EXPECT_EQ(read(reader, header.data(), header.size()), 100);
  close(reader);
  EXPECT_THAT(header, StartsWith("// Tuned by Ridgeline"));
  EXPECT_TRUE(fs::is_fifo(path("pipe")));
}

TEST_F(OutputPaths, ASecondSearchReplacesTheFirstsFiles) {
  const std::string flags = fmt::format("--results {} --export {}", path("new/t4.json"), path("new/tuned.h"));
  ASSERT_EQ(tune(flags).status, 0);
  const std::string first = contents("new/t4.json");
  EXPECT_EQ(tune(flags + " --fresh").status, 0);
  EXPECT_NE(contents("new/t4.json"), first);
}

TEST_F(OutputPaths, AFailureCostsNeitherTheResultNorOtherOutputs) {
  const Finished finished = explain("--log /dev/full --json --report " + path("page.html"));
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.err, HasSubstr("No space left"));
  EXPECT_EQ(finished.json().at("kernels").size(), 9);
  EXPECT_THAT(contents("page.html"), StartsWith(std::string(report::kPageStart)));
}

TEST_F(OutputPaths, StayAsTheyWereWithoutRoom) {
  const std::string flags =
      fmt::format("--report {} --log {}", write("page.html", report::kPageStart), write("log.md", "My notes"));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Finished finished = explain(flags);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(contents("page.html"), report::kPageStart);
  EXPECT_EQ(contents("log.md"), "My notes");
}

TEST_F(OutputPaths, NewWritesBothFilesOrNeither) {
  // Only the shorter of the two names fits.
  expect_refusal(testing::run_program("ridgeline", "new " + path(std::string(252, 'a'))), "too long");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(OutputPaths, InputsPastTheirLimitAreNotRead) {
  const std::string huge = write("huge.csv", "");
  fs::resize_file(huge, std::uintmax_t{64} << 30U);
  for (const char* command : {"explain {0}", "compare {0} {0}", "tune --replay {0}", "plan mla-decode --model {0}"})
    expect_refusal(testing::run_program("ridgeline", fmt::format(fmt::runtime(command), huge)),
                   "larger than the limit");
}

}  // namespace
}  // namespace ridgeline::cli
