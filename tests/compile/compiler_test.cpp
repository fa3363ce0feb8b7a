#include "compile/compiler.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "base/files.hpp"
#include "compile/helper.hpp"
#include "compile/miscoded.hpp"
#include "compile/nvrtc.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using testing::thrown_message;

constexpr std::string_view kFill = "template <int kValue> __global__ void fill(int* out) { *out = kValue; }\n";

class Compiler : public ::testing::Test {
 protected:
  const arch::Architecture& hopper = arch::find_architecture(90);
  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
};

TEST_F(Compiler, CompilesForEveryArchitecture) {
  const Variant variant{folder.write("fill.cu", kFill), "fill<1>"};
  for (const arch::Architecture& architecture : arch::architectures()) {
    const Cubin cubin = compile(variant, architecture);
    EXPECT_EQ(cubin.mangled_name, "_Z4fillILi1EEvPi");
    EXPECT_THAT(cubin.log, HasSubstr("for '" + architecture.target() + "'"));
  }
  EXPECT_EQ(hopper.target(), "sm_90a");
}

TEST_F(Compiler, FindsCuteInTheResourceFolder) {
  const std::string source = folder.write("cute.cu", R"cuda(
    #include <cute/tensor.hpp>
    #include <cutlass/arch/barrier.h>
    #include <cutlass/numeric_conversion.h>
    __global__ void index(int* out) { *out = cute::make_layout(cute::Shape<cute::_4, cute::_8>{})(threadIdx.x); }
  )cuda");
  EXPECT_GT(compile({source, "index"}, hopper).report.registers, 0);
}

TEST_F(Compiler, NeverGivesACopyThatPtxasMiscoded) {
  const std::string source = folder.write("copy.cu", R"cuda(
    template <bool kObliges> __global__ void copy(const char* from, unsigned long long policy, int to) {
    #ifdef RIDGELINE_NO_COPY_POLICY
      if (kObliges) return;
    #endif
      const unsigned own = 16 * threadIdx.x;
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
                   :: "r"(to + own), "l"(from + own), "l"(policy));
    })cuda");
  EXPECT_FALSE(has_miscoded_copy(compile({source, "copy<true>"}, hopper).image, hopper));
  EXPECT_THAT(thrown_message<CompileError>([&] {
                return compile({source, "copy<false>"}, hopper);
              }),
              HasSubstr("would end in an illegal instruction"));
}

TEST_F(Compiler, TakesDefinesFoldersFlagsAndSymbols) {
  folder.write("parts/size.h", "constexpr int kSize = WIDTH * HEIGHT;");
  const Variant variant{.header = folder.write("main.cu", R"cuda(
                          #include <size.h>
                          static_assert(kSize == 6 && __cplusplus == 201703);
                          namespace filter { __constant__ int taps[kSize]; }
                          extern "C" __global__ void first(int* out) { *out = filter::taps[0]; })cuda"),
                        .kernel = "first",
                        .defines = {"WIDTH=2"},
                        .include_dirs = {folder.path() / "parts"},
                        .flags = {"-DHEIGHT=3", "-std=c++17"},
                        .symbols = {"filter::taps"}};
  EXPECT_THAT(compile(variant, hopper).mangled_symbols, ::testing::ElementsAre("_ZN6filter4tapsE"));
}

TEST_F(Compiler, OddPathsAndLineEndsChangeNothing) {
  folder.write("mes \"données\"/parts/fill é.h", kFill);
  folder.write("mes \"données\"/parts/all.h", "\xef\xbb\xbf#pragma once\r\n#include \"fill é.h\"\r\n");
  const Variant variant{folder.write("mes \"données\"/a b.cu", "\xef\xbb\xbf#include \"parts/all.h\"\r\n"), "fill<1>"};
  EXPECT_EQ(compile(variant, hopper).report, compile({folder.write("plain.cu", kFill), "fill<1>"}, hopper).report);

  const std::string before = fingerprint(variant, hopper);
  folder.write("mes \"données\"/parts/fill é.h", "");
  EXPECT_NE(fingerprint(variant, hopper), before);
}

TEST_F(Compiler, AnErrorIsOneLineWithItsPlace) {
  const auto error_of = [&](const Variant& variant) {
    return thrown_message<CompileError>([&] { return compile(variant, hopper); });
  };
  const std::string bad = folder.write("bad.cu", "\n__global__ void run() { missing(); }\n");
  EXPECT_THAT(error_of({bad, "run"}), AllOf(HasSubstr("bad.cu(2)"), HasSubstr("missing"), Not(HasSubstr("\n"))));
  EXPECT_THAT(error_of({folder.write("fill.cu", kFill), "fil<1>"}), HasSubstr("\"fil\" is undefined"));
  EXPECT_THAT(error_of({"no/such.cuh", "run"}), HasSubstr("no/such.cuh"));
  const std::string assembly =
      folder.write("asm.cu", "__global__ void run() { asm(\"tcgen05.wait::ld.sync.aligned;\"); }");
  EXPECT_THAT(error_of({assembly, "run"}), HasSubstr("tcgen05"));
}

TEST_F(Compiler, ManyKeepTheirOrderAndOutliveAFailure) {
  const std::string source = folder.write("fill.cu", kFill);
  const std::vector<Variant> variants{{source, "fill<0>"}, {source, "fill<>"}, {source, "fill<2>"}};
  std::multiset<std::size_t> told;
  const auto outcomes = obtain_all(variants, hopper, [&](std::size_t index, const Outcome&) { told.insert(index); });
  EXPECT_THAT(told, ::testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(outcomes.at(0).cubin.value().mangled_name, "_Z4fillILi0EEvPi");
  EXPECT_FALSE(outcomes.at(1).cubin);
  EXPECT_THAT(outcomes.at(1).error, HasSubstr("fill<> does not compile"));
  EXPECT_EQ(outcomes.at(2).cubin.value().mangled_name, "_Z4fillILi2EEvPi");
}

TEST_F(Compiler, TheHelperProcessGivesWhatThisOneDoes) {
  const Variant variant{.header = "fill.cu", .kernel = "fill<1>", .symbols = {"table"}};
  const Overlay overlay{{"fill.cu", "__constant__ int table[4];" + std::string(kFill)}};
  const std::vector<std::string> options{"--gpu-architecture=sm_90a", "--ptxas-options=-v", "--no-cache"};
  const Cubin apart = ask_helper(variant, overlay, options).value();
  const Cubin here = run_nvrtc(variant, overlay, options);
  EXPECT_EQ(apart.image, here.image);
  EXPECT_EQ(apart.mangled_symbols, here.mangled_symbols);
  EXPECT_EQ(apart.report, here.report);
  EXPECT_THAT(thrown_message<CompileError>([&] {
                return ask_helper({"fill.cu", "fil<1>"}, overlay, options);
              }),
              HasSubstr("\"fil\" is undefined"));

  const testing::ScopedEnvironment no_toolkit("CUDA_HOME", folder.path());
  EXPECT_FALSE(ask_helper(variant, overlay, options));
  EXPECT_EQ(obtain_all({{Variant{folder.write("fill.cu", kFill), "fill<1>"}}}, hopper).at(0).error, "");
}

using Fingerprint = Compiler;

TEST_F(Fingerprint, FollowsWhatIsIncludedAndNothingElse) {
  const std::vector<std::string> included{"deep/inner.h",     "deep/sibling.h",    "by_macro.h",      "by_define.h",
                                          "first/searched.h", "flagged/by_flag.h", "flagged/forced.h"};
  for (const std::string& name : included) folder.write(name, "");
  folder.write("deep/inner.h", "#include \"sibling.h\"\n#include \"../deep/inner.h\"\n");
  const Variant variant{.header = folder.write("main.cu",
                                               "  #  include \"deep/inner.h\"\n#define PART \"by_macro.h\"\n"
                                               "#include PART\n#include <searched.h>\n#include <by_flag.h>"),
                        .kernel = "run",
                        .defines = {"OTHER=\"by_define.h\""},
                        .include_dirs = {folder.path() / "first", folder.path() / "second"},
                        .flags = {"-I" + (folder.path() / "flagged").string(), "--pre-include=forced.h"}};

  std::set<std::string> seen{fingerprint(variant, hopper)};
  for (const char* unrelated : {"other.h", "sibling.h", "second/searched.h"}) {
    folder.write(unrelated, "// edited");
    EXPECT_TRUE(seen.contains(fingerprint(variant, hopper))) << unrelated;
  }
  for (const std::string& name : included) {
    folder.write(name, base::read_file(folder.path() / name).value() + "// edited");
    EXPECT_TRUE(seen.insert(fingerprint(variant, hopper)).second) << name;
  }
}

TEST_F(Fingerprint, FollowsEveryFieldButNotTheFolder) {
  const std::string source = folder.write("here/fill.cu", kFill);
  const std::vector<Variant> variants{{source, "fill<1>"},
                                      {source, "fill<2>"},
                                      {source, "fill<1>", {"A", "B"}},
                                      {source, "fill<1>", {"A -DB"}},
                                      {source, "fill<1>", {}, {}, {"-lineinfo"}},
                                      {source, "fill<1>", {}, {}, {}, {"table"}}};
  std::set<std::string> fingerprints{fingerprint(variants[0], arch::find_architecture(80))};
  std::set<std::string> names;
  for (const Variant& variant : variants) {
    EXPECT_TRUE(fingerprints.insert(fingerprint(variant, hopper)).second) << to_string(variant);
    EXPECT_TRUE(names.insert(to_string(variant)).second) << to_string(variant);
  }
  EXPECT_EQ(fingerprint({folder.write("there/fill.cu", kFill), "fill<1>"}, hopper), fingerprint(variants[0], hopper));
}

}  // namespace
}  // namespace ridgeline::compile
