#include "tune/recording.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/sandbox.hpp"
#include "tune/random.hpp"

namespace ridgeline::tune {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::thrown_message;

TEST(Recording, IsTheSameHoweverItIsSaved) {
  testing::TemporaryFolder folder;
  for (const char* text : {"tile,mode,time_ms\n128,row,1.5\n16,col,\n",
                           "\xEF\xBB\xBFtile,mode,time_ms\r\n128,row,1.5\r\n\r\n16,col,NaN\r\n,,\r\n",
                           "sep=;\rA title\r\rtile;mode;Time_ms;\r-;-;ms\r128;row;1,5;\r16;col",
                           "\"tile\", \"mode\", \"time_ms\"\n\"128.0\", row, +15e-1\n16 , \"col\" , failed\n",
                           "\ttime_ms\ttile\tmode\n0\t1.5\t128\trow\n1\t\t16\tcol\n"}) {
    SCOPED_TRACE(text);
    const Recording recording = read_recording(folder.write("space.csv", text));
    EXPECT_THAT(recording.columns, ElementsAre(ElementsAre(128, 16), ElementsAre(1, 0)));
    EXPECT_THAT(recording.times_us, ElementsAre(1500, std::nullopt));
    EXPECT_EQ(recording.parameters.at(0).name, "tile");
    EXPECT_THAT(recording.parameters.at(1).words, ElementsAre("col", "row"));
  }
}

TEST(Recording, LeavesOutResults) {
  for (const char* text : {"tile,unroll,time_ms,GFLOP/s\n16,1,2.0,50\n16,2,1.0,100\n32,1,4.0,25\n32,2,0.5,200\n",
                           "x,tile,unroll,time_ms\n50,16,1,2.0\n100,16,2,1.0\n25,32,1,4.0\n200,32,2,0.5\n",
                           "time_ms,x,tile,unroll\n2,0.31,16,1\n1,0.12,16,2\n4,0.2,32,1\n3,0.47,32,2\n",
                           "tile,unroll,time_ms,note\n16,1,2,\n16,2,,\"too few\nregisters\"\n32,1,4,\n32,2,3,\n",
                           "tile,Registers count,unroll,time_ms\n16,32,1,2\n16,40,2,1\n32,32,1,4\n32,64,2,3\n",
                           "status,tile,unroll,time_ms\nok,16,1,2\nfailed,16,2,\nok,32,1,4\nok,32,2,3\n"}) {
    SCOPED_TRACE(text);
    const Recording recording = parse_recording(text, "f.csv");
    EXPECT_THAT(recording.columns, ElementsAre(ElementsAre(16, 16, 32, 32), ElementsAre(1, 2, 1, 2)));
    EXPECT_EQ(recording.left_out.size(), 1);
  }
}

TEST(Recording, KeepsParametersThatLookLikeResults) {
  for (const char* text : {"rank,power_limit,time_ms\n1,200,4\n2,200,3\n1,300,2\n2,300,1\n",
                           "tile,time_ms,unroll\n16,4,1\n16,3,2\n32,2,1\n32,1,2\n",
                           "tile,unroll,time_ms\n16,1,8\n32,2,4\n64,4,2\n128,8,1\n",
                           "gain,time_tile,time_ms\n0.1,1,4\n0.2,1,3\n0.3,1,2\n0.4,1,1\n"}) {
    EXPECT_EQ(parse_recording(text, "f.csv").parameters.size(), 2) << text;
  }
}

TEST(Recording, KeepsEveryParameterOfASmallSample) {
  std::string text = "width,unroll,temperature,time_ms\n";
  for (int row = 0; row < 12; ++row)
    text += fmt::format("{},{},{},{}\n", 96 + 32 * row, 1 + row, 45 + row % 3, 1 + row % 5);
  EXPECT_THAT(parse_recording(text, "f.csv").left_out, ElementsAre("temperature"));
}

TEST(Recording, FindsTheParametersOfAnyGridAmongUnnamedResults) {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    const std::size_t first = 3 + random.below(4);
    const std::size_t second = 3 + random.below(4);
    std::string text = "p,a,q,b,time_ms\n";
    for (std::size_t row = 0; row < first * second; ++row) {
      const std::size_t time = 1 + random.below(1000);
      text += fmt::format("{},{},{},{},{}\n", 100'000 / time, 24 * (1 + row / second),
                          static_cast<double>(random.below(10'000)) / 7, row % second, time);
    }
    EXPECT_THAT(parse_recording(text, "f.csv").left_out, ElementsAre("p", "q")) << text;
  }
}

TEST(Recording, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "has no header"},
      {"a,time\n1,2\n", "one named time_ms"},
      {"time_ms\n1\n", "line 1: the header names no parameter"},
      {"a,time_ms\n", "no row follows"},
      {"a,a,time_ms\n", "two columns are named 'a'"},
      {"a,time_ms\n1,2\n2,3,5\n", "line 3: there are more cells"},
      {"a,time_ms\n,2\n", "line 2: 'a' has no value"},
      {"a,time_ms\n1,-2\n", "line 2: time_ms is '-2'"},
      {"a,time_ms\n1,\uFF12\n", "line 2: time_ms is"},
      {"a,time_ms\n1,2 ms\n", "line 2: time_ms is '2 ms'"},
      {"a,time_ms\n1,2\n2,2\n1.0,3\n", "line 4: this tiling is on line 2 too"},
      {"a,time_ms,GB/s\n1,2,50\n1,4,25\n", "line 3: this tiling is on line 2 too"},
      {"a,b,time_ms\n1,0.1,2\n2,0.2,2\n1,0.3,3\n", "line 4: this tiling is on line 2 too"},
      {"GB/s,time_ms\n1,2\n", "has no parameter"},
      {"a,time_ms\n\"1,2\n", "a quote is not closed"},
      {std::string(100, ',') + "time_ms\n", "limit of 64 columns"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(thrown_message([&] { return parse_recording(bad.first, "f.csv"); }), HasSubstr(bad.second));
  }
}

TEST(Recording, RandomTextIsRefusedOrGivesWholeColumns) {
  constexpr std::string_view kLetters = "1122x.,,,\n\r\" e-";
  Random random(1);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = "a,time_ms\n";
    for (std::size_t left = random.below(16); left > 0; --left) text += kLetters[random.below(kLetters.size())];
    Recording recording;
    if (thrown_message([&] { recording = parse_recording(text, "f.csv"); }) != "nothing was thrown") continue;
    ++accepted;
    EXPECT_EQ(recording.columns.at(0).size(), recording.times_us.size()) << text;
    for (const auto& time : recording.times_us) EXPECT_GT(time.value_or(1), 0) << text;
  }
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace ridgeline::tune
