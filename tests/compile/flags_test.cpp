#include "compile/flags.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include <fmt/format.h>

#include "compile/compiler.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Flags sorted(std::vector<std::string> flags) {
  return sort_flags({.header = "/k.cu", .kernel = "k", .flags = std::move(flags), .folder = "/spec"});
}

TEST(Flags, AreSortedInEverySpelling) {
  const Flags flags = sorted({"-Ia", "-I", "b", "-I=c", "--include-path /d", "-isystem", "e", "-include=f.h", "-D", "A",
                              "-DB=x y", "--undefine-macro=C", "-lm", "-lineinfo", "-Xcompiler", "-DD", "-w"});
  EXPECT_THAT(flags.include_dirs, ElementsAre("/spec/a", "/spec/b", "/spec/c", "/d"));
  EXPECT_THAT(flags.system_dirs, ElementsAre("/spec/e"));
  EXPECT_THAT(flags.pre_includes, ElementsAre("f.h"));
  EXPECT_THAT(flags.macros, ElementsAre("-DA", "-DB=x y", "-UC"));
  EXPECT_THAT(nvcc_options(flags), ElementsAre("--library=m", "-lineinfo", "-Xcompiler=-DD"));
}

TEST(Flags, NvccGetsThoseThatSteerTheCode) {
  EXPECT_THAT(nvcc_options(sorted({"-O3", "--use_fast_math", "-std", "c++20", "-Xptxas", "-v -dlcm=cg",
                                   "-Xcompiler=-Wall,-march=native", "-gencode", "arch=compute_90a,code=sm_90a"})),
              ElementsAre("-O3", "--use_fast_math", "-std=c++20", "-Xptxas=-v,-dlcm=cg",
                          "-Xcompiler=-Wall,-march=native", "-gencode=arch=compute_90a,code=sm_90a"));
}

TEST(Flags, ThoseThatRunProgramsOrWriteFilesAreRefused) {
  for (const char* const flag :
       {"-ccbin=cc", "--run", "-optf=more", "-o=out", "other.cu", "-Xcompiler=-wrapper,cc", "-Xcompiler=-fplugin=a.so",
        "-Xcompiler=-B.", "-Xcompiler=@more", "-Xcompiler=-Wl,-plugin,a.so", "-Xcompiler=-specs=a",
        "-Xlinker=-plugin=a", "-Xlinker=-rpath=a,-o,out", "-Xptxas=-o,out", "-std=$(a)", "-Xcompiler=-O2;a", "-l`a`",
        "-DA=1\n#include <b>"}) {
    EXPECT_THAT(testing::thrown_message([&] { return nvcc_options(sorted({flag})); }), HasSubstr("is refused")) << flag;
  }
  for (const char* const flag :
       {"--time=out", "--create-pch=out", "-Xptxas=--options-file=more", "-Xcudafe=--list=a"}) {
    EXPECT_THAT(testing::thrown_message([&] { return nvrtc_options(sorted({flag})); }), HasSubstr("is refused"))
        << flag;
  }
}

TEST(Flags, NoOptionOfNvccsMeansAnythingToAShell) {
  constexpr std::array kPieces{"-Xcompiler", "-Xptxas", "-std", "-O", "-l", "-D", "-f", "-G", "=", "=", " ",  ",",
                               "a",          "3",       "$",    "`",  ";",  "'",  "\"", "\n", "*", "|", "\\", "("};
  std::mt19937 random(1);
  int passed = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::vector<std::string> flags(1 + random() % 2);
    for (std::string& flag : flags) {
      for (auto count = 1 + random() % 4; count > 0; --count) flag += kPieces.at(random() % kPieces.size());
    }
    testing::thrown_message([&] {
      for (const std::string& option : nvcc_options(sorted(flags))) {
        ++passed;
        EXPECT_EQ(option.find_first_of(" $`;'\"\n*|\\("), std::string::npos) << option;
      }
    });
  }
  EXPECT_GT(passed, 100);
}

TEST(Flags, MacrosAndPathsReachNvccAsText) {
  testing::TemporaryFolder folder;
  const testing::ScopedEnvironment cache("RIDGELINE_CACHE", folder.path() / "cache");
  const std::string marker = folder.path() / "marker";
  const std::string text = fmt::format("$(touch {}), `b`", marker);
  folder.write("$(a) `b`/first.h", "#define STR2(...) #__VA_ARGS__\n#define STR(...) STR2(__VA_ARGS__)\n");
  const std::string source = folder.write("$(c).cu", fmt::format(R"cuda(
    #include <string_view>
    static_assert(std::string_view(STR(FLAG)) == "{0}" && std::string_view(STR(WORD)) == "{0}" && PLAIN == 2);
    void go(cudaStream_t) {{}})cuda",
                                                                 text));
  EXPECT_NO_THROW(compile({.header = source,
                           .kernel = "go",
                           .defines = {"WORD=" + text},
                           .flags = {"-DFLAG=" + text, "-DPLAIN=2", "-isystem", "$(a) `b`", "-include", "first.h"},
                           .is_host_function = true,
                           .folder = folder.path()},
                          arch::find_architecture(90)));
  EXPECT_FALSE(std::filesystem::exists(marker));
}

}  // namespace
}  // namespace ridgeline::compile
