// Reading specs and T1 files, and the launches that they give.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "compile/nvcc.hpp"
#include "spec/node.hpp"
#include "spec/spec_op.hpp"
#include "spec/steps.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::spec {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;

constexpr std::string_view kSpec = R"toml(format = 1
source = "é b.cu"
macros = ["ROWS"]
require = ["TILE % ROWS == 0"]
[problem]
rows = 100
cols = "2 * rows"
[tiling]
TILE = [16, 32]
ROWS = [32, 8]
[buffers]
a = { type = "f32", shape = ["rows", "cols"], role = "in", fill = "normal" }
b = { type = "bf16", shape = ["cols", "rows"], role = "out" }
[[launch]]
kernel = "turn<TILE, Shape::rows, rows - 1>"
grid = ["ceil_div(cols, TILE)", "sm_count"]
block = ["TILE", "ROWS"]
args = ["a", "b", "i32(rows)"]
)toml";

constexpr std::string_view kT1 = R"json({"ConfigurationSpace": {
  "TuningParameters": [
    {"Name": "threads", "Type": "int", "Values": "[2**i for i in range(5, 8)]", "Default": 64},
    {"Name": "loop_unroll_factor_i", "Type": "int", "Values": "[0, 2]", "Default": 7}],
  "Conditions": [{"Expression": "32 < threads <= 128", "Parameters": ["threads"]}]},
"KernelSpecification": {"Language": "CUDA", "KernelName": "sum", "KernelFile": "sum.cu", "Stream": null,
  "CompilerOptions": ["-std=c++11"], "LocalSize": {"X": "threads"}, "GlobalSizeType": "OpenCL", "GlobalSize": {"X": "640"},
  "ProblemSize": [1000], "GridDivX": ["threads", "2"],
  "Arguments": [
    {"Name": "out", "Type": "float", "MemoryType": "Vector", "Size": "ProblemSize[0] + max(threads)"},
    {"Name": "taps", "Type": "float2", "MemoryType": "Symbol", "FillType": "Random", "Size": 4},
    {"Type": "int32", "MemoryType": "Scalar", "FillValue": 8}]}})json";

std::string edited(std::string_view text, std::string_view from, std::string_view to) {
  return std::string(text).replace(text.find(from), from.size(), to);
}

class Specs : public ::testing::Test {
 protected:
  Specs() {
    folder.write("é b.cu", "#include \"part.h\"\n");
    folder.write("part.h", "");
    folder.write("sum.cu", R"cuda(
      #include <math.h>
      #include <stdint.h>
      __constant__ float taps[8];
      __global__ void sum(float* out, int32_t count) {
        static_assert(kernel_tuner == 1 && block_size_x == threads, "");
        #pragma unroll loop_unroll_factor_i
        for (int i = 0; i < count; ++i) out[threadIdx.x] += taps[i];
      })cuda");
  }

  std::unique_ptr<plan::Op> open(std::string_view text, std::string_view settings = "") {
    return make_op(read_spec(folder.write(text.starts_with('{') ? "a.json" : "a.toml", text), settings));
  }
  std::string complaint(std::string_view text, std::string_view settings = "") {
    return testing::thrown_message([&] { return open(text, settings); });
  }
  plan::Launch first_launch(std::string_view text) {
    const auto op = open(text);
    return op->plan(op->default_tiling(h100), h100).launches.front();
  }
  std::optional<std::string> refusal(std::string_view text, int sm = 90) {
    const auto op = open(text);
    const plan::Tiling tiling{{"TILE", 32}, {"ROWS", 8}};
    std::optional<std::string> reason = op->refusal(tiling, arch::find_architecture(sm));
    EXPECT_EQ(op->accepts(tiling, arch::find_architecture(sm)), !reason) << text;
    return reason;
  }

  const arch::Card& h100 = arch::find_card("h100");
  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
};

TEST_F(Specs, TheDefaultIsTheFirstValidTiling) {
  const auto op = open(kSpec);
  EXPECT_EQ(op->describe(), "rows=100, cols=200");
  EXPECT_EQ(op->work().bytes, 100 * 200 * (4 + 2));
  EXPECT_THAT(op->refusal(op->tilings().front(), *h100.architecture),
              Optional(HasSubstr("a.toml:4: 'TILE % ROWS == 0'")));
  const plan::Launch launch = first_launch(kSpec);
  const compile::Variant& variant = launch.variant;
  const gpu::LaunchShape& shape = launch.shape;
  EXPECT_EQ(variant.kernel, "turn<16, Shape::rows, 100 - 1>");
  EXPECT_THAT(variant.defines, ElementsAre("ROWS=8"));
  EXPECT_EQ(shape.grid, (gpu::Dim3{13, 132}));
  EXPECT_EQ(shape.block, (gpu::Dim3{16, 8}));
  EXPECT_EQ(first_launch(std::string(kSpec) + "[default]\nTILE = 32").shape.block, (gpu::Dim3{32, 32}));
  EXPECT_EQ(first_launch(std::string(kSpec) + "[default]\nTILE = 16\nROWS = 32").shape.block, (gpu::Dim3{16, 8}))
      << "the wish cannot be granted whole";
}

TEST_F(Specs, SetChangesTheProblemAndPinsTheTiling) {
  const auto op = open(kSpec, "rows=2**3, TILE=64");
  EXPECT_EQ(op->describe(), "rows=8, cols=16");
  EXPECT_EQ(op->tilings().size(), 2U);
  EXPECT_THAT(complaint(kSpec, "row=8"), HasSubstr("did you mean 'rows'?"));
  EXPECT_THAT(complaint(kSpec, "rows"), HasSubstr("NAME=VALUE"));
  EXPECT_THAT(complaint(kSpec, "rows=0"), HasSubstr("a.toml:12: 'a' has the shape [0, 0]"));
}

TEST_F(Specs, ATilingMayHoldWordsRealsAndTruthValues) {
  std::string spec = edited(kSpec, "[buffers]", R"toml(T = ["'float'", "'unsigned int'", "''"]
GAIN = [0.5, 2.0]
FAST = [false, true]
[default]
T = "'unsigned int'"
[buffers])toml");
  spec = edited(spec, "macros = [", "macros = ['T', 'GAIN', 'FAST', ");
  spec = edited(spec, "require = [", R"(require = ["T == 'float' or FAST and GAIN > 1", )");
  spec = edited(spec, "turn<", "turn<T, FAST, ");
  const compile::Variant variant = first_launch(spec).variant;
  EXPECT_THAT(variant.defines, ElementsAre("T=unsigned int", "GAIN=2.0", "FAST=true", "ROWS=8"));
  EXPECT_THAT(variant.kernel, HasSubstr("turn<unsigned int, true, 16"));
  EXPECT_EQ(open(spec, "TILE=[64, 128], T=half, GAIN=1.5")->default_tiling(h100).to_string(),
            "TILE=64,ROWS=8,T=half,GAIN=1.5,FAST=true");
}

// toml++ 3.3 has undefined behaviour for many of these, in one place or another.
TEST_F(Specs, AnyLetterIsTextInQuotesAndAComplaintOutside) {
  for (char32_t point = 0x80; point < 0x10000; point += 37) {
    if (point >= 0xD800 && point < 0xE000) continue;  // Surrogates are not characters.
    const auto byte = [&](unsigned mark, unsigned shift) { return static_cast<char>(mark | (point >> shift & 0x3F)); };
    const std::string letter = point < 0x800 ? std::string{byte(0xC0, 6), byte(0x80, 0)}
                                             : std::string{byte(0xE0, 12), byte(0x80, 6), byte(0x80, 0)};
    const Node root = parse_toml(fmt::format("'{0}' = \"\"\"\\\n  {0}\\u00e9\"\"\" # {0} \xe9", letter), "a");
    ASSERT_EQ(root.at(letter).text(), letter + "é");
    for (const char* place : {"{}", "a{} = 1", "a = {}", "a = 1{}", "a = [1, {}]", "[a] {}", "a = true{}"}) {
      ASSERT_THAT(testing::thrown_message([&] { return parse_toml(fmt::format(fmt::runtime(place), letter), "a"); }),
                  HasSubstr("a:1: this is not TOML"))
          << place;
    }
  }
}

TEST_F(Specs, AMistakeHasItsFileLineAndCause) {
  const std::vector<std::array<std::string_view, 3>> mistakes{
      {"format = 1", "format = 2", ":1: the format is 2"},
      {"é b.cu", "c.cu", ":2: cannot find 'c.cu'"},
      {"require", "requires", ":4: unknown key 'requires'; did you mean 'require'?"},
      {"TILE % ROWS", "TILE % RWOS", ":4: in 'TILE % RWOS == 0': unknown name 'RWOS'; did you mean 'ROWS'?"},
      {"rows = 100", "rows = = 100", ":6: this is not TOML"},
      {"[16, 32]", "[]", ":9: TILE has no values"},
      {"[16, 32]", "['half']", ":9: in 'half': unknown name 'half'; use one of cols, rows. A word needs quotes"},
      {"rows = 100", "rows = 100\xc2\xa0", ":6: this is not TOML"},
      {"ROWS = [32, 8]", "rows = [1]", ":10: the name rows is taken"},
      {"ROWS = [32, 8]", "ROWS = 'range(9999)'\nA = 'range(9999)'", ":11: with A there are 199,960,002 combinations"},
      {"\"f32\"", "\"fp32\"", ":12: unknown type 'fp32'; did you mean 'f32'?"},
      {"\"f32\"", "\"u8\"", ":12: the fill of 'a' runs from -6 to 6"},
      {"\"normal\"", "\"iota(3)\"", ":12: write iota(START, STEP)"},
      {"\"normal\"", "\"nromal\"", ":12: unknown fill 'nromal'; did you mean 'normal'?"},
      {"role = \"out\"", "role = \"out\", fill = 0", ":13: b cannot have 'fill'"},
      {"role = \"out\"", "role = \"in\"", ":11: no buffer has the role out"},
      {"TILE, Shape", "TILE,\xc2\xa0Shape", ":15: kernel is 'turn<TILE,"},
      {"é b.cu", ".", ":2: '/"},
      {"[buffers]", "[default]\nTILE = 64\n[buffers]", ":12: the default of TILE is 64, which [tiling] does not list"},
      {"grid", "gird", ":16: unknown key 'gird'; did you mean 'grid'?"},
      {"block = [\"TILE\", \"ROWS\"]", "", ":14: 'launch' lacks the key 'block'"},
      {"\"i32(rows)\"", "\"rows\"", ":18: the argument 'rows' needs its type"},
      {"\"a\", \"b\"", "\"a\", \"c\"", ":18: unknown buffer 'c'"}};
  for (const auto& [from, to, message] : mistakes) {
    EXPECT_THAT(complaint(edited(kSpec, from, to)), HasSubstr("a.toml" + std::string(message)));
  }
}

TEST_F(Specs, AKernelIsLookedForInASourceThatStandsAlone) {
  const auto with_source = [&](const std::string& text) {
    folder.write("é b.cu", text);
    return complaint(kSpec);
  };
  EXPECT_THAT(with_source("#include <cmath>\nvoid trun();"),
              HasSubstr(":15: unknown kernel 'turn'; did you mean 'trun'?"));
  EXPECT_THAT(with_source("void overturn();"), HasSubstr(":15: 'é b.cu' has nothing named 'turn'"));
  EXPECT_THAT(with_source("\xff\xfe"), HasSubstr("save it as UTF-8"));
  for (const char* text : {"void turn();", " # include \"part.h\"", "#include PART", "#define NAME(a) a##urn"}) {
    EXPECT_EQ(with_source(text), "nothing was thrown") << text;
  }
}

TEST_F(Specs, LimitsAreRefusals) {
  const std::string spec(kSpec);
  EXPECT_EQ(refusal(spec), std::nullopt);
  EXPECT_THAT(refusal(spec + "shared = 120_000", 120), Optional(HasSubstr("sm_120 allows 99 KiB")));
  EXPECT_THAT(refusal(spec + "cluster = [2]"), Optional(HasSubstr("must divide the grid")));
  EXPECT_THAT(refusal(spec + "cluster = [1, 2]", 80), Optional(HasSubstr("needs clusters")));
  EXPECT_THAT(refusal("features = ['wgmma']\n" + spec, 100), Optional(HasSubstr("needs wgmma, which sm_100 lacks")));
  EXPECT_THAT(refusal(edited(spec, "\"sm_count\"", "70_000")), Optional(HasSubstr("the grid's y is 70000")));
  EXPECT_THAT(refusal(edited(spec, "ceil_div(cols, TILE)", "cols / TILE")), Optional(HasSubstr("6.25")));
  EXPECT_THAT(refusal(edited(spec, "TILE % ROWS", "0 % (ROWS - 8)")), Optional(HasSubstr("it divides by zero")));
  EXPECT_THAT(refusal(spec + "shared = 'round_up(4, ROWS - 8)'"), Optional(HasSubstr("it divides by zero")));
  EXPECT_THAT(refusal(edited(spec, "i32(rows)", "i8(cols)")), Optional(HasSubstr("which i8 cannot hold")));
  const std::string mapped =
      edited(spec, "[\"a\",", "[\"m\",") + "[maps]\nm = {buffer = 'a', box = [8, 'TILE'], swizzle = 64}";
  EXPECT_THAT(refusal(mapped), Optional(HasSubstr("fits the swizzle")));
  EXPECT_THAT(refusal(mapped, 89), Optional(HasSubstr("needs tma")));
  EXPECT_THAT(refusal(edited(mapped, "[8,", "['TILE / 5',")), Optional(HasSubstr("6.4 stands where")));
  EXPECT_THAT(refusal(edited(mapped, "= 64", "= '64 // (ROWS - 8)'")), Optional(HasSubstr("it divides by zero")));
  EXPECT_THAT(refusal(edited(spec, "i32(rows)", "i32(1 % (ROWS - 8))")), Optional(HasSubstr("it divides by zero")));
  EXPECT_THAT(refusal(spec + "shared = '[TILE]'"), Optional(HasSubstr("a list stands where a number is needed")));
}

TEST_F(Specs, TheClassFollowsEveryInputButLineEnds) {
  const std::string before = open(kSpec)->problem_class();
  std::string windows = "\xef\xbb\xbf";
  for (const char letter : kSpec) windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  EXPECT_EQ(open(windows)->problem_class(), before);
  EXPECT_NE(open(kSpec, "ROWS=8")->problem_class(), before);
  EXPECT_NE(open(edited(kSpec, "normal", "ones"))->problem_class(), before);
  folder.write("part.h", "// edited");
  EXPECT_NE(open(kSpec)->problem_class(), before);
}

TEST_F(Specs, OnlyOutputsMustBeTouchedUnlessTheSpecGivesItsBytes) {
  EXPECT_EQ(open(kSpec)->least_work().bytes, 100 * 200 * 2);
  EXPECT_EQ(open(std::string(kSpec) + "[work]\nbytes = 7")->least_work().bytes, 7);
  const arch::Work with_flops = open(std::string(kSpec) + "[work]\nflops = 9")->least_work();
  EXPECT_EQ(with_flops.flops, 9);
  EXPECT_EQ(with_flops.bytes, 100 * 200 * 2);
  EXPECT_GT(open(kT1)->work().bytes, 0);
  EXPECT_EQ(open(kT1)->least_work().bytes, 0) << "a T1 kernel may leave any part of an output as it was";
}

TEST_F(Specs, AToleranceMayBoundEachRow) {
  const auto op = open(edited(kSpec, R"(role = "out")", R"(role = "out", tolerance = { row_l2 = 0.25 })"));
  EXPECT_EQ(op->buffers().back().tolerance.row_relative_l2, 0.25);
}

TEST_F(Specs, DeepAndLargeFilesAreRefused) {
  std::string dotted;
  for (int level = 0; level < 100'000; ++level) dotted += "a.";
  EXPECT_THAT(complaint(dotted + "a = 1"), HasSubstr("limit of 4,096 dots"));
  EXPECT_THAT(complaint("a = " + std::string(100'000, '[')), HasSubstr("nested"));
  EXPECT_THAT(complaint("{\"a\": " + std::string(100'000, '[')), HasSubstr("nests deeper"));
  EXPECT_THAT(complaint(std::string(2'000'000, ' ')), HasSubstr("limit of 1 MiB"));
}

TEST_F(Specs, DamageGivesASpecOrAComplaint) {
  constexpr std::string_view kLetters = "\"'[]{},=:.0-9a \n";
  std::mt19937 random(5);
  for (int round = 0; round < 1000; ++round) {
    std::string text(round % 2 == 0 ? kSpec : kT1);
    text.replace(1 + random() % (text.size() - 1), random() % 8, random() % 2, kLetters[random() % kLetters.size()]);
    EXPECT_NO_THROW(testing::thrown_message([&] { return open(text)->default_tiling(h100); })) << text;
  }
}

TEST_F(Specs, T1HasTwoDialects) {
  const auto op = open(kT1);
  EXPECT_FALSE(op->has_reference());
  EXPECT_EQ(op->default_tiling(h100).to_string(), "threads=64,loop_unroll_factor_i=0");
  EXPECT_THAT(op->buffers().at(0).shape, ElementsAre(1128));
  EXPECT_THAT(op->buffers().at(1).shape, ElementsAre(4, 2));
  EXPECT_EQ(first_launch(kT1).shape.grid.x, 8U);
  const std::string global = edited(kT1, R"("GridDivX": ["threads", "2"],)", "");
  EXPECT_EQ(first_launch(global).shape.grid.x, 10U);
  EXPECT_EQ(first_launch(edited(global, "OpenCL", "CUDA")).shape.grid.x, 640U);

  const std::string reference = R"("ReferenceArguments": [{"TargetName": "out", "FillType": "Constant"}], "Arguments")";
  EXPECT_TRUE(open(edited(kT1, "\"Arguments\"", reference))->has_reference());
  EXPECT_THAT(complaint(edited(kT1, "32 < threads", "32 < thread")),
              AllOf(HasSubstr("a.json:5: "), HasSubstr("'threads'?")));
  EXPECT_THAT(complaint(edited(kT1, "KernelName", "KernelNmae")), HasSubstr("did you mean 'KernelName'?"));
}

TEST_F(Specs, T1ThresholdsFollowTheirMethod) {
  const auto bounds = [&](std::string_view method, std::string_view type = "float") {
    const std::string reference = fmt::format(R"("ReferenceArguments": [{{"TargetName": "y", "FillType": "Constant",
      "ValidationThreshold": 2, "ValidationMethod": "{}"}}], "Arguments": [{{"Name": "y", "Type": "{}", "Size": 1}},)",
                                              method, type);
    const auto buffers = open(edited(kT1, "\"Arguments\": [", reference))->buffers();
    const plan::Tolerance tolerance = std::ranges::find(buffers, "y", &plan::Buffer::name)->tolerance;
    return std::vector{tolerance.absolute, tolerance.relative, tolerance.summed};
  };
  EXPECT_THAT(bounds("SideBySideComparison"), ElementsAre(2, 0, 0));
  EXPECT_THAT(bounds("SideBySideRelativeComparison"), ElementsAre(0, 2, 0));
  EXPECT_THAT(bounds("AbsoluteDifference"), ElementsAre(0, 0, 2));
  EXPECT_THAT(bounds("SideBySideComparison", "int32"), ElementsAre(0, 0, 0));
}

TEST_F(Specs, T1ParametersHaveFiveTypes) {
  std::string file = edited(kT1, "\"TuningParameters\": [", R"json("TuningParameters": [
    {"Name": "real", "Type": "string", "Values": "['float', 'long double']", "Default": "long double"},
    {"Name": "tag", "Type": "string", "Values": ["1", "a b"]},
    {"Name": "gain", "Type": "float", "Values": "[0.25, 1.0]", "Default": 1.0},
    {"Name": "half", "Type": "uint", "Values": "[8 / 2]"},
    {"Name": "fast", "Type": "bool", "Values": "[False, 1]"},)json");
  file = edited(file, "32 < threads", "fast and tag == '1' and 32 < threads");
  EXPECT_EQ(open(file)->default_tiling(h100).to_string(),
            "real='long double',tag='1',gain=1.0,half=4,fast=true,threads=64,loop_unroll_factor_i=0");
  EXPECT_THAT(first_launch(file).variant.defines, ::testing::IsSupersetOf({"real=long double", "tag=1", "gain=1.0"}));
  EXPECT_THAT(complaint(edited(file, "\"string\"", "\"int\"")), HasSubstr("a.json:3: the word 'float' is no int"));
}

TEST_F(Specs, T1DataIsGeneratedOrRead) {
  folder.write("data/raw.bin", "abcdef");
  const std::string file = edited(kT1, "\"Arguments\": [", R"json(
    "ReferenceArguments": [{"TargetName": "made", "FillType": "BinaryRaw", "DataSource": "data\\raw.bin"},
                           {"TargetName": "read", "FillType": "Generator", "DataSource": "65 + i % 2"}],
    "Arguments": [
      {"Name": "made", "Type": "int16", "Size": 3, "FillType": "Generator", "DataSource": "-1 if i == 0 else i * 128.9"},
      {"Name": "read", "Type": "uint8", "Size": 6, "FillType": "BinaryRaw", "DataSource": "data/raw.bin"},
      {"Type": "float2", "MemoryType": "Local", "Size": "threads"},
      {"Type": "int8", "MemoryType": "Local", "Size": 5},)json");
  const Spec spec = read_spec(folder.write("a.json", file));
  EXPECT_EQ(spec.arrays.at(0).contents, std::string("\xff\xff\x80\x00\x01\x01", 6));
  EXPECT_EQ(spec.arrays.at(0).expected, "abcdef");
  EXPECT_EQ(spec.arrays.at(1).contents, "abcdef");
  EXPECT_EQ(spec.arrays.at(1).expected, "ABABAB");
  EXPECT_EQ(spec.launches.front().arguments.size(), 4U);
  EXPECT_EQ(first_launch(file).shape.shared_bytes, 64U * 8 + 5);

  EXPECT_THAT(complaint(edited(file, "\"Size\": 6", "\"Size\": 7")), HasSubstr("has 6 bytes, and 'read' takes 7"));
  EXPECT_THAT(complaint(edited(file, "128.9", "1e5")), AllOf(HasSubstr("a.json:13: "), HasSubstr("i16 cannot hold")));
  EXPECT_THAT(complaint(edited(file, "128.9", "len(range(999))")), HasSubstr("limit of 256 steps"));
  EXPECT_THAT(complaint(edited(file, "\"Size\": 3", "\"Size\": 1e9")), HasSubstr("the limit is 67,108,864"));
}

TEST_F(Specs, T1FollowsKernelTunersHabits) {
  EXPECT_EQ(first_launch(edited(kT1, R"(["threads", "2"])", "[]")).shape.grid.x, 16U) << "the block divides";
  EXPECT_THAT(first_launch(edited(kT1, "-std=c++11", R"(", "-O3 -DA=1  -arch=sm_70 -use_fast_math)")).variant.flags,
              ElementsAre("-DA=1", "-use_fast_math"));
  EXPECT_THAT(open(kT1, "threads=[96, 512]")->buffers().at(0).shape, ElementsAre(1512));
  EXPECT_EQ(read_spec(folder.write("below/a.json", kT1)).launches.front().source, folder.path() / "sum.cu");
}

TEST_F(Specs, T1UnrollFactorsReachThePragma) {
  const auto op = open(kT1);
  const auto image = [&](int factor) {
    const plan::Plan plan = op->plan({{"threads", 64}, {"loop_unroll_factor_i", factor}}, h100);
    return compile::compile(plan.launches.front().variant, *h100.architecture).image;
  };
  EXPECT_LT(image(1).size(), image(16).size());
  EXPECT_LT(image(1).size(), image(0).size()) << "0 leaves it to the compiler";
}

TEST_F(Specs, StandardHeadersWork) {
  std::string source;
  std::vector<std::string> headers{"cuda.h", "cuda_runtime.h", "cuda_bf16.h", "cute/tensor.hpp"};
  for (const auto& entry : std::filesystem::directory_iterator(base::resource_folder() / "standard")) {
    headers.push_back(entry.path().filename());
  }
  for (const std::string& header : headers) {
    source += "#include <" + header + ">\n";
  }
  folder.write("part.h", source + R"cuda(
    struct Shape { static constexpr int rows = 1; };
    template <int, int, int> __global__ void turn(float* a, uint16_t* b, std::int32_t rows) {
      static_assert(std::is_same_v<std::size_t, size_t> && sizeof(CUtensorMap) == 128 && INT_MAX > 0 && UINT32_MAX > 0);
      const auto [low, high] = std::make_tuple(std::numeric_limits<float>::lowest(), FLT_MAX);
      std::array<float, 2> pair{std::sqrt(a[0]), std::clamp(a[1], low, high)};
      std::swap(pair[0], pair[1]);
      assert(rows > 0);
      printf("%f %f", std::max(pair[0], -INFINITY), sqrtf(std::move(pair[1])) + sqrt(M_PI));
    })cuda");
  EXPECT_NO_THROW(compile::compile(first_launch(kSpec).variant, *h100.architecture));
}

TEST_F(Specs, ACublasReferenceCompilesOrItsMistakeIsNamed) {
  const auto read = [&](const std::string& formula) {
    folder.write("product.cu", "__global__ void k() {}");
    return read_spec(folder.write("product.toml", R"toml(format = 1
source = "product.cu"
buffers.a = { type = "bf16", shape = [2, 3], role = "in" }
buffers.b = { type = "bf16", shape = [4, 3], role = "in" }
buffers.wide = { type = "f32", shape = [4, 3], role = "in" }
buffers.row = { type = "bf16", shape = [3], role = "in" }
buffers.c = { type = "f32", shape = [2, 4], role = "out" }
launch = [{ kernel = "k", grid = [1], block = [1] }]
reference.cublas = ')toml" + formula + "'"),
                     "");
  };
  for (const auto& [formula, cause] : {std::pair("c = a @ b", "2 x 3 times 4 x 3 does not give 2 x 4"),
                                       {"c = a @ b.T + c", "needs the role inout"},
                                       {"c = a @ wide.T", "two of f64"},
                                       {"c = a @ row", "two extents"},
                                       {"c = a @ bb.T", "bb"},
                                       {"c = c @ b", "over one of its factors"},
                                       {"c = gamma * a @ b.T", "gamma"},
                                       {"a @ b.T", "write one product"}}) {
    EXPECT_THAT(testing::thrown_message<InputError>([&, text = formula] { return read(text); }),
                ::testing::HasSubstr(cause));
  }
  const Spec spec = read("c = -2 * a @ b.T");
  const compile::Variant variant = bare_variant(spec, spec.references.at(0));
  EXPECT_EQ(compile::parameters_of(variant, compile::compile(variant, *h100.architecture)).value().size(), 8U);
}

TEST_F(Specs, AHostFunctionIsCompiledAndCalled) {
  folder.write("part.h", R"cuda(
    #include <vector>
    __constant__ float taps[9];
    __global__ void small() {}
    __global__ void large(float* a) { __shared__ volatile float held[64]; *a = held[threadIdx.x] * taps[blockIdx.x]; }
    template <int kTile> void store(float* a, const void*, int rows, cudaStream_t) {
      *a = std::vector<float>(kTile, ROWS * rows).back();
    })cuda");
  const std::string spec = std::string(kSpec.substr(0, kSpec.find("kernel ="))) + "function = 'store<TILE>'";
  const compile::Variant variant = first_launch(edited(spec, "role = \"in\"", "role = 'in', symbol = 'taps'")).variant;
  EXPECT_THAT(variant.symbols, ElementsAre("taps"));
  compile::compile(variant, *h100.architecture);
  const compile::Cubin library = compile::find(variant, *h100.architecture).value();
  EXPECT_EQ(library.report.static_shared_bytes, 256U);
  const compile::HostFunction function(library.image);
  EXPECT_EQ(compile::parameters_of(variant, library).value().size(), 3U);

  float stored = 0;
  const float* const address = &stored;
  const int rows = 3;
  // Without a driver, the runtime reports an error after the call.
  testing::thrown_message<Error>([&] {
    function.call(std::array<const void*, 3>{&address, &address, &rows}, nullptr);
  });
  EXPECT_EQ(stored, 24);
}

}  // namespace
}  // namespace ridgeline::spec
