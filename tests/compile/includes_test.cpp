// However a source reaches a header, an edit of it gives a new cubin.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

using ::testing::HasSubstr;

struct Way {
  const char* name;
  std::string text;  ///< that brings in N
  std::vector<std::string> flags{};
  std::string edited = "n.h";  ///< is written last
  std::string before = "n.h";  ///< is written first
  bool also_by_nvcc = false;
};

const std::string kStringify = "#define STR2(x) #x\n#define STR(x) STR2(x)\n";

class Included : public ::testing::Test {
 protected:
  /// The kernel has N floats of shared memory.
  Variant variant_with(const std::string& text, std::vector<std::string> flags = {}, bool on_host = false) {
    const std::string source = folder.write("k.cu", text + R"cuda(
      __global__ void k(float* out) { __shared__ volatile float held[N]; *out = held[threadIdx.x]; }
      #ifndef __CUDACC_RTC__
      void go(float* out, cudaStream_t stream) { k<<<1, 1, 0, stream>>>(out); }
      #endif)cuda");
    return {.header = source,
            .kernel = on_host ? "go" : "k",
            .flags = std::move(flags),
            .is_host_function = on_host,
            .folder = folder.path()};
  }

  void define(const std::string& file, int value) { folder.write(file, fmt::format("#define N {}\n", value)); }
  std::size_t value_in(const Variant& variant) { return compile(variant, hopper).report.static_shared_bytes / 4; }

  void expect_followed(const Way& way, bool on_host) {
    const Variant variant = variant_with(way.text, way.flags, on_host);
    define(way.before, 16);
    EXPECT_EQ(value_in(variant), 16U);
    const std::string measured_under = digest_variant(variant, hopper) + digest_unlisted(variant, hopper);
    folder.write("unrelated.h", "");
    EXPECT_TRUE(find(variant, hopper));

    define(way.edited, 32);
    EXPECT_FALSE(find(variant, hopper));
    EXPECT_NE(digest_variant(variant, hopper) + digest_unlisted(variant, hopper), measured_under);
    EXPECT_EQ(value_in(variant), 32U);
  }

  const arch::Architecture& hopper = arch::find_architecture(90);
  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
};

const std::vector<Way> kWays{
    {"Plain", "#include \"n.h\""},
    {"Stringified", kStringify + "#include STR(n.h)"},
    {"Pasted", kStringify + "#define JOIN(a, b) a##b\n#include STR(JOIN(na, me).h)", {}, "name.h", "name.h"},
    {"NamedByAFlag", kStringify + "#include STR(PART)", {"--define-macro=PART=n.h"}},
    {"AfterAComment", "# /* \"other.h\" */ include /* <no.h> */ \"n.h\""},
    {"OverLines", "#inc\\\nlude \\\n\"n.h\""},
    {"Digraph", "%:include \"n.h\""},
    {"PreIncluded", "", {"--pre-include=n.h"}},
    {"PreIncludedInTwoWords", "", {"-include", "n.h", "-I", "."}, "n.h", "n.h", true},
    {"OnASystemPath", "#include <n.h>", {"-isystem", "a b"}, "a b/n.h", "a b/n.h", true},
    {"Shadowed", kStringify + "#include STR(in/n.h)", {"-Ia", "--include-path=b"}, "a/in/n.h", "b/in/n.h", true},
    {"ShadowedBesideTheSource", kStringify + "#include STR(n.h)", {"-Ib"}, "n.h", "b/n.h"},
    {"Next", "#include <old.h>\n#undef N\n#include_next <n.h>", {"-Ia"}, "a/n.h", "a/n.h"},
    {"OnlyAskedFor",
     kStringify + "#if __has_include(STR(in/mark.h))\n#define N 32\n#else\n#define N 16\n#endif",
     {},
     "in/mark.h",
     "n.h",
     true},
};

class EachWay : public Included, public ::testing::WithParamInterface<std::pair<std::size_t, bool>> {};

TEST_P(EachWay, AnEditIsSeen) {
  folder.write("a/old.h", "");
  expect_followed(kWays.at(GetParam().first), GetParam().second);
}

std::vector<EachWay::ParamType> ways_and_compilers() {
  std::vector<EachWay::ParamType> all;
  for (std::size_t way = 0; way < kWays.size(); ++way) {
    all.emplace_back(way, false);
    if (kWays[way].also_by_nvcc) all.emplace_back(way, true);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Included, EachWay, ::testing::ValuesIn(ways_and_compilers()), [](const auto& test) {
  return std::string(kWays.at(test.param.first).name) + (test.param.second ? "UnderNvcc" : "");
});

TEST_F(Included, ALinkThatIsTurnedElsewhereIsSeen) {
  const Variant variant = variant_with(kStringify + "#include STR(link/n.h)");
  for (const int value : {16, 32}) define(fmt::format("{}/n.h", value), value);
  for (const std::size_t value : {16U, 32U, 16U}) {
    std::filesystem::remove(folder.path() / "link");
    std::filesystem::create_directory_symlink(std::to_string(value), folder.path() / "link");
    EXPECT_EQ(value_in(variant), value);
  }
}

TEST_F(Included, AHeaderThatIsGoneIsMissed) {
  const Variant variant = variant_with(kStringify + "#include STR(n.h)");
  define("n.h", 16);
  EXPECT_EQ(value_in(variant), 16U);
  std::filesystem::remove(folder.path() / "n.h");
  EXPECT_THROW(value_in(variant), CompileError);
}

TEST_F(Included, WhatTheScanListsAddsNothingToStoredKeys) {
  define("n.h", 16);
  for (const bool on_host : {false, true}) {
    EXPECT_EQ(digest_unlisted(variant_with("#include <cuda_fp16.h>\n#include \"n.h\"", {}, on_host), hopper), "");
  }
}

TEST_F(Included, AFileThatIsTooLargeIsRefused) {
  std::filesystem::resize_file(folder.write("n.h", ""), std::uintmax_t{1} << 36U);
  for (const std::string& text : {std::string("#include \"n.h\""), kStringify + "#include STR(n.h)"}) {
    EXPECT_THAT(testing::thrown_message([&] { return value_in(variant_with(text)); }),
                HasSubstr("n.h' is larger than the limit of 64 MiB"));
  }
}

TEST_F(Included, AWatchSeesEditsAndNewFilesAlone) {
  const Variant variant = variant_with(kStringify + "#include STR(n.h)", {"-Ib"});
  define("b/n.h", 16);
  for (const char* const file : {"b/n.h", "n.h"}) {
    const Watch watch(inputs_of(variant, hopper, base::Bounds{}).own);
    folder.write("unrelated.h", file);
    EXPECT_FALSE(watch.has_changed());
    define(file, 32);
    EXPECT_TRUE(watch.has_changed()) << file;
  }
}

TEST_F(Included, ADefineMustHoldToTheEnd) {
  const auto outcome = [&](const std::string& text, std::vector<std::string> flags = {}, bool on_host = false) {
    Variant variant = variant_with(text, std::move(flags), on_host);
    variant.defines = {"N=16"};
    return testing::thrown_message<CompileError>([&] { EXPECT_EQ(value_in(variant), 16U) << text; });
  };
  EXPECT_THAT(outcome("\n#ifdef N\n#define N 32\n#endif"),
              HasSubstr("k.cu(3): error: this defines N anew, in place of the spec's N=16"));
  EXPECT_THAT(outcome("\n#ifdef N\n#define N 32\n#endif", {"-w"}, true),
              HasSubstr("k.cu(3): error: this defines N anew"));
  EXPECT_THAT(outcome("#undef N\nconstexpr int N = 32;"), HasSubstr("k.cu(1): error: this undefines"));
  EXPECT_THAT(outcome("#ifdef N\n#define N 32\n#endif", {"--diag-suppress=47"}), HasSubstr("replaces the spec's N=16"));
  EXPECT_THAT(outcome("", {"-DN=32"}), HasSubstr("replaces the spec's N=16"));
  for (const char* const text : {"#ifndef N\n#define N 32\n#endif", "#if 0\n#undef N\n#define N 32\n#endif",
                                 "// #define N 32", "#define N 16", "#define NN 1\n#undef NN"}) {
    EXPECT_EQ(outcome(text), "nothing was thrown") << text;
  }
  const std::string tidy = folder.write("tidy.cu", "__global__ void k(int* out) { *out = N; }\n#undef N\n");
  EXPECT_NO_THROW(compile({tidy, "k", {"N=16"}}, hopper));
}

}  // namespace
}  // namespace ridgeline::compile
