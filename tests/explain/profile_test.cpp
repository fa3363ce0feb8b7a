#include "explain/profile.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <random>

#include "explain/diagnosis.hpp"
#include "explain/fixtures.hpp"
#include "explain/quantity.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::HasSubstr;
using testing::profile_text;
using enum Counter;

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string refusal(const std::string& text) {
  return testing::thrown_message([&] { return read_profile(text, "'p'"); });
}

void expect_same(const std::string& text, const std::string& clean) {
  const std::vector<Launch> found = read_profile(text, "");
  const std::vector<Launch> expected = read_profile(clean, "");
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t index = 0; index < found.size(); ++index) {
    EXPECT_EQ(found[index].name, expected[index].name);
    for (const Metric& metric : metrics()) {
      EXPECT_EQ(found[index].counters.find(metric.counter), expected[index].counters.find(metric.counter))
          << metric.name;
    }
  }
}

/// Rewrites the marks that lie between two digits.
std::string with_marks(const std::string& text, std::string_view group, char decimal) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool in_number = at > 0 && std::isdigit(text[at - 1]) != 0 && std::isdigit(text[at + 1]) != 0;
    if (in_number && text[at] == ',') {
      result += group;
    } else {
      result += in_number && text[at] == '.' ? decimal : text[at];
    }
  }
  return result;
}

class Forms : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Profile, Forms, ::testing::Values("raw.csv", "details.csv", "details.txt"));

TEST_P(Forms, GiveTheSameCounters) {
  const std::vector<Launch> launches = read_profile(profile_text(GetParam()), "");
  ASSERT_EQ(launches.size(), 9);
  EXPECT_EQ(launches[4].name, "scale_columns");
  EXPECT_EQ(launches[4].id, 4);
  const Counters& counters = launches[4].counters;
  EXPECT_NEAR(counters[duration_us], 1687, 4);
  EXPECT_NEAR(counters[l2_busy], 0.8722, 1e-4);
  EXPECT_NEAR(counters[dram_bytes_per_us], 510'830, 10);
  EXPECT_NEAR(counters[queue_wait], 522.6, 0.1);
  EXPECT_EQ(counters[blocks], 65'536);
  EXPECT_EQ(counters[sm_version], 90);
  EXPECT_EQ(counters[global_sectors], 134'217'728);
  EXPECT_EQ(counters[ideal_global_sectors], 16'777'216);
  EXPECT_NEAR(launches[0].counters[tensor_busy], 0.9, 1e-3);
  EXPECT_NEAR(launches[0].counters[shared_bytes], 213'190, 10);
}

TEST_P(Forms, SurviveLineEndsAndOtherOutput) {
  const std::string clean = profile_text(GetParam());
  expect_same(replaced(clean, "\n", "\r\n"), clean);
  expect_same(replaced(clean, "\n", "\r"), clean);
  expect_same("==PROF== Connected\nloss, \"1\n1,2,3\n" + replaced(clean, "\n", "\n==PROF== \"k\": 0%\n") + "7,8\ndone",
              clean);
}

TEST_P(Forms, SurviveAnyLocale) {
  const std::string clean = profile_text(GetParam());
  expect_same(with_marks(clean, "", '.'), clean);
  expect_same(with_marks(clean, "'", '.'), clean);
  expect_same(with_marks(clean, " ", '.'), clean);
  expect_same(with_marks(clean, "\u202F", ','), clean);
  expect_same(with_marks(clean, ".", ','), clean);
}

TEST_P(Forms, AreRefusedOrDiagnosedWhenDamaged) {
  const std::string clean = profile_text(GetParam());
  std::mt19937 random(1);
  int diagnosed = 0;
  for (int round = 0; round < 100; ++round) {
    std::string text = clean;
    constexpr std::string_view kLetters = "\",\n .e09";
    for (int edit = 0; edit < 4; ++edit) text[random() % text.size()] = kLetters[random() % kLetters.size()];
    try {
      for (const Kernel& kernel : diagnose_profile(read_profile(text, ""))) EXPECT_LE(kernel.share, 1);
      ++diagnosed;
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), ::testing::Not(HasSubstr("\n")));
    }
  }
  EXPECT_GT(diagnosed, 0);
}

TEST(Profile, ReadsWhatASpreadsheetSaves) {
  const std::string raw = profile_text("raw.csv");
  for (const char* separator : {";", "\t"}) {
    expect_same("Monday's run\n\n" + replaced(replaced(with_marks(raw, ".", ','), "\",\"", separator), "\"", ""), raw);
  }
}

TEST(Profile, KeepsTablesApartAndQuotesInNames) {
  const std::string table = "ID,Kernel Name,gpu__time_duration.sum\n,,nsecond\n0,\"f<\"\"a, b\"\">\",\"1,500\"\n";
  const std::vector<Launch> launches = read_profile(table + replaced(table, "nsecond", "ms"), "");
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[0].name, "f<\"a, b\">");
  EXPECT_DOUBLE_EQ(launches[0].counters[duration_us], 1.5);
  EXPECT_DOUBLE_EQ(launches[1].counters[duration_us], 1.5e6);
}

TEST(Profile, ReadsFiguresFromNotes) {
  const Counters counters =
      read_profile(
          "ID,Kernel Name,Metric Name,Metric Unit,Metric Value,Rule Description\n"
          "0,k,,,,\"shared accesses resulting in a\ntotal of 31 excessive wavefronts (97% of the total 32 "
          "wavefronts).\"\n"
          "0,k,,,,\"The pattern for local loads is poor. On average, only\u00A04.0 of the 32 bytes are used.\"\n"
          "0,k,,,,FP64 is the highest-utilized pipeline (86.0%)\n",
          "")
          .at(0)
          .counters;
  EXPECT_EQ(counters[shared_wavefronts], 32);
  EXPECT_EQ(counters[ideal_shared_wavefronts], 1);
  EXPECT_EQ(counters[local_bytes_per_sector], 4);
  EXPECT_THAT(diagnose(counters).findings, ::testing::Contains(HasSubstr("fp64")));
}

TEST(Profile, OfOlderVersionsIsReadAlike) {
  const std::vector<Kernel> of_2022 = diagnose_profile(read_profile(profile_text("older/ncu2022.txt"), ""));
  ASSERT_EQ(of_2022.size(), 1);
  EXPECT_EQ(of_2022[0].typical.name, "copy_rows(float *, const float *)");
  EXPECT_EQ(of_2022[0].ids.size(), 3);
  EXPECT_EQ(of_2022[0].diagnosis.bottleneck, Bottleneck::arithmetic);

  const std::string of_2020 = profile_text("older/ncu2020.txt");
  EXPECT_EQ(diagnose(read_profile(of_2020, "").at(0).counters).bottleneck, Bottleneck::dram);
  expect_same(replaced(replaced(replaced(of_2020, "SOL DRAM", "SOL FB"), "L1/TEX Cache", "TEX"), "L2 Cache", "L2"),
              of_2020);
  for (const char* form : {"details.txt", "details.csv"}) {
    std::string older = profile_text(form);
    for (const auto& [today, then] : {std::pair("DRAM Throughput", "SOL DRAM"),
                                      {"L1/TEX Cache Throughput", "SOL L1/TEX Cache"},
                                      {"L2 Cache Throughput", "SOL L2 Cache"},
                                      {"Compute (SM) Throughput", "SM [%]"}}) {
      older = replaced(older, today, then);
    }
    expect_same(older, profile_text(form));
  }
}

TEST(Profile, AddsUpTheNotesThatOlderVersionsHaveForEachInstruction) {
  const std::string heading = "k(int, int), 2021-Okt-05 09:00:00, Context 1, Stream 7\n";
  const std::string notes =
      "WRN   Uncoalesced global access, expected 100 sectors, got 800 (8.00x) at PC 0x10\n"
      "WRN   Uncoalesced global access, expected 50 sectors, got 100 (2.00x) at PC 0x20\n"
      "WRN   Uncoalesced shared access, expected 1 sectors, got 32 (32.00x) at PC 0x30\n";
  const Launch launch = read_profile(heading + notes, "").at(0);
  EXPECT_EQ(launch.name, "k(int, int)");
  EXPECT_EQ(launch.counters[global_sectors], 900);
  EXPECT_EQ(launch.counters[ideal_global_sectors], 150);
  EXPECT_EQ(launch.counters[shared_wavefronts], 32);
  EXPECT_EQ(read_profile(heading + "memory_l2_sectors_global sector 2000\n" + notes, "").at(0).counters[global_sectors],
            2000);
}

TEST(Profile, ASummaryStandsForAllItsLaunches) {
  const std::string rows = "\nDuration us 100.00 100.00 100.00\nDRAM Throughput % 90.00 93.00 91.00\n";
  for (const std::string& text :
       {profile_text("summary.csv"), "scale (64, 64, 1)x(256, 1, 1), Device 0, CC 8.0, Invocations 10" + rows,
        "scale, Block Size 256, Grid Size 4096, Device 0, 10 invocations " + rows}) {
    const std::vector<Kernel> kernels =
        diagnose_profile(read_profile(replaced(replaced(text, "us 100.00 100.00", "us 95.00 120.00"),
                                               R"("us","100.00","100.00")", R"("us","95.00","120.00")"),
                                      ""));
    ASSERT_EQ(kernels.size(), 1) << text;
    const Kernel& kernel = kernels[0];
    EXPECT_EQ(kernel.typical.name, "scale");
    EXPECT_EQ(kernel.ids.size(), 10);
    EXPECT_THAT((std::array{kernel.min_us, kernel.max_us, kernel.total_us}), ::testing::ElementsAre(95, 120, 1000));
    EXPECT_EQ(kernel.typical.counters[blocks], 4096);
    EXPECT_EQ(kernel.typical.counters[block_threads], 256);
    EXPECT_DOUBLE_EQ(kernel.typical.counters[dram_busy], 0.91);
  }
  EXPECT_THAT(refusal("k, Device 0, Invocations 4000000000" + rows), HasSubstr("more than 1,000,000 launches"));
}

TEST(Profile, TakesTheShapeFromAHeadingOrItsColumns) {
  for (const char* text : {"k (8, 4, 2)x(32, 4, 1), Context 1, Stream 7\ngpu__time_duration.sum us 9\n",
                           "ID,Kernel Name,Block Size,Grid Size,Metric Name,Metric Unit,Metric Value\n"
                           "0,k,\"(32, 4, 1)\",\"(8, 4, 2)\",Duration,us,9\n"}) {
    const Counters counters = read_profile(text, "").at(0).counters;
    EXPECT_EQ(counters[blocks], 64) << text;
    EXPECT_EQ(counters[block_threads], 128) << text;
  }
}

TEST(Profile, NeverGuessesAtADecimalMark) {
  const std::string header = "ID;Kernel Name;gpu__time_duration.sum\n";
  for (const char* rows :
       {";;ns\n0;k;12.345\n", ";;ns\n0;k;12,345\n", ";;us\n0;k;12.345\n", ";;us\n0;k;12,345\n1;k;1,5\n"})
    EXPECT_DOUBLE_EQ(read_profile(header + rows, "").at(0).counters[duration_us], 12.345) << rows;
  EXPECT_THAT(refusal(header + ";;us\n0;k;12,345\n"), HasSubstr("line 3: nothing shows whether a comma"));
}

TEST(Profile, RefusalsNameTheLineAndTheCause) {
  const std::string header = "ID,Kernel Name,launch__grid_size,gpu__time_duration.sum\n";
  EXPECT_THAT(refusal(""), HasSubstr("'p' holds no launch"));
  EXPECT_THAT(refusal(header + "0,k,1,2\n"), HasSubstr("line 2: the row of units"));
  EXPECT_THAT(refusal(header + ",,,us\n0,k,1,soon\n"), HasSubstr("line 3: gpu__time_duration.sum is 'soon'"));
  EXPECT_THAT(refusal(header + ",,,furlong\n0,k,1,2\n"), HasSubstr("'furlong'"));
  EXPECT_THAT(refusal(header + ",,,us\n0,k,1,\"2"), HasSubstr("line 3: the row is cut short"));
  EXPECT_THAT(refusal(header + ",,,us\n\"0\",\"k\n\"1\",\"k\",\"1\",\"2\"\n"), HasSubstr("cut short"));
  EXPECT_THAT(refusal(header + ",,,us\n0,k,n/a,n/a\n"), HasSubstr("none of the metrics"));
}

TEST(Quantity, NumbersShowTheirDecimalMark) {
  for (const char* text : {"1,234.5", "1.234,5", "1 234,5", "1234.500", "1.2345E+3", "1,2345e3", "1234.5%"}) {
    EXPECT_EQ(parse_number(text)->with_point, 1234.5) << text;
    EXPECT_EQ(parse_number(text)->with_comma, 1234.5) << text;
  }
  EXPECT_EQ(parse_number("1,234")->with_point, 1234);
  EXPECT_EQ(parse_number("1,234")->with_comma, 1.234);
  EXPECT_EQ(parse_number("0,234")->with_point, 0.234);
  for (const char* text : {"", "nan", "-1", "1e99", "12 us"}) EXPECT_FALSE(parse_number(text)) << text;
}

TEST(Quantity, UnitsComeToBytesAndMicroseconds) {
  EXPECT_EQ(unit_scale("Tbyte/s"), 1e6);
  EXPECT_EQ(unit_scale("Gbyte/second"), 1e3);
  EXPECT_EQ(unit_scale("Kbyte/block"), 1e3);
  EXPECT_EQ(unit_scale("MiB"), 1 << 20);
  EXPECT_EQ(unit_scale("msecond"), 1e3);
  for (const char* unit : {"", "SM", "sector", "register/thread", "usecond"}) EXPECT_EQ(unit_scale(unit), 1) << unit;
}

}  // namespace
}  // namespace ridgeline::explain
