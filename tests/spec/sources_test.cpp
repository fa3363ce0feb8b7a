// What `plan` makes of sources as people write them, and of arguments that do not fit them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include <fmt/format.h>

#include "compile/compiler.hpp"
#include "plan/store.hpp"
#include "spec/spec_op.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"
#include "workbench/kernels.hpp"

namespace ridgeline::spec {
namespace {

using ::testing::HasSubstr;

class Sources : public ::testing::Test {
 protected:
  std::string write(std::string_view source, std::string_view arguments = "'x'", std::string_view keys = "",
                    std::string_view launch = "kernel = 'k', grid = [1], block = [32]") {
    folder.write("k.cu", source);
    return folder.write("k.toml", fmt::format(R"toml(format = 1
      source = "k.cu"
      {}
      buffers.x = {{ type = "f32", shape = [32], role = "out" }}
      launch = [{{ {}, args = [{}] }}])toml",
                                              keys, launch, arguments));
  }

  static testing::Finished planned(const std::string& spec, const std::string& flags = "") {
    return testing::run_program("ridgeline", fmt::format("plan '{}' {}", spec, flags));
  }

  /// Empty if the arguments fit.
  std::string misfit(std::string_view parameters, std::string_view arguments) {
    const std::string source = fmt::format(R"cuda(
      struct Pair {{ float* x; int n; }};
      struct __half {{ unsigned short bits; }};
      enum class Mode {{ on }};
      extern "C" __global__ void k({}) {{}})cuda",
                                           parameters);
    const auto op = make_op(read_spec(write(source, arguments)));
    const plan::Launch launch = op->plan({}, h100).launches.front();
    return plan::argument_mismatch(launch, compile::compile(launch.variant, *h100.architecture)).value_or("");
  }

  const arch::Card& h100 = arch::find_card("h100");
  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
  testing::ScopedEnvironment no_gpu{"CUDA_VISIBLE_DEVICES", ""};
};

TEST_F(Sources, ArgumentsMustFitInNumberSizeAndKind) {
  EXPECT_THAT(misfit("Pair", "'x', 'i32(1)'"), HasSubstr("k.toml:5: k takes 1 argument, and the spec gives 2"));
  EXPECT_THAT(misfit("", "'x'"), HasSubstr("takes 0 arguments"));
  EXPECT_THAT(misfit("Pair", "'x'"), HasSubstr("is a value of 16 bytes, and the spec gives the f32 buffer x"));
  EXPECT_THAT(misfit("float*, float", "'x', 'i32(1)'"), HasSubstr("argument 2 of k is f32, and the spec gives i32(1)"));
  for (const auto& [parameter, argument] :
       std::initializer_list<std::pair<const char*, const char*>>{{"int", "'f32(1)'"},
                                                                  {"int", "'i64(1)'"},
                                                                  {"float", "'f64(1)'"},
                                                                  {"Mode", "'f32(1)'"},
                                                                  {"__half", "'bf16(1)'"},
                                                                  {"__half", "'i16(1)'"},
                                                                  {"long long", "'x'"},
                                                                  {"double", "'x'"},
                                                                  {"float*", "'i64(1)'"},
                                                                  {"float*", "'f64(0)'"},
                                                                  {"const double* __restrict__", "'x'"},
                                                                  {"__half*", "'x'"}}) {
    EXPECT_THAT(misfit(parameter, argument), HasSubstr("argument 1 of k is")) << parameter << " " << argument;
  }
  EXPECT_EQ(misfit("const float* __restrict__, void*, float4*, int*, float&, float*, unsigned, Mode, bool, __half",
                   "'x', 'x', 'x', 'x', 'x', 'u64(0)', 'i32(0)', 'i32(0)', 'u8(1)', 'f16(1)'"),
            "");
}

TEST_F(Sources, PlanRefusesArgumentsThatFitNoTiling) {
  const std::string source = "template <class T> __global__ void k(float*, T) {}";
  const std::string launch = "kernel = 'k<T>', grid = [1], block = [32]";
  const std::string spec = write(source, "'x', 'i32(1)'", R"(tiling.T = ["'float'", "'int'"])", launch);
  EXPECT_EQ(planned(spec, "--all --json").json().at("valid_tilings"), 1);
  const testing::Finished refused = planned(spec, "--set T=float");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("argument 2 of k<float> is f32, and the spec gives i32(1)"));

  EXPECT_THAT(
      planned(write("void go(float*, const float&, cudaStream_t) {}", "'x', 'i32(1)'", "", "function = 'go'")).err,
      HasSubstr("argument 2 of go is f32"));
}

TEST_F(Sources, KernelsAmongHostCodeCompile) {
  const std::string kernel = "template <int N> __global__ void k(float* x) { uint i = threadIdx.x; x[i] = N; }\n";
  const std::string host = "#include <vector>\nint main() { k<1><<<1, 32>>>(std::vector<float>(1).data()); }";
  const std::string spec = write(kernel + host, "'x'", "", "kernel = 'k<2>', grid = [1], block = [32]");
  const testing::Finished finished = planned(spec, "--json");
  ASSERT_EQ(finished.status, 0) << finished.out;
  EXPECT_GT(finished.json().at("tiling").at("registers"), 0);
  EXPECT_THAT(planned(spec).err, ::testing::Not(HasSubstr("compiling")));
  EXPECT_THAT(planned(write("#include <vector>\n__global__ void k(float* x) { *x = oops; }")).out,
              HasSubstr("\"oops\""));
}

TEST_F(Sources, EachErrorIsShownOnce) {
  const testing::Finished finished = planned(write("__global__ void k(float* x) {\nx[0] = a;\nx[1] = b;\nx[2] = c; }"));
  const std::string all = finished.out + finished.err;
  for (const char* const error :
       {"k.cu(2): error: identifier \"a\"", "k.cu(3): error: identifier \"b\"", "k.cu(4): error: identifier \"c\""}) {
    EXPECT_THAT(all, HasSubstr(error));
    EXPECT_EQ(all.find(error), all.rfind(error)) << all;
  }
}

TEST_F(Sources, AWinnerAndItsMeasurementsFollowAHeaderThatOnlyTheCompilerFinds) {
  folder.write("n.h", "#define N 1");
  const auto op = make_op(read_spec(
      write("__global__ void k(float* x) { *x = N; }", "'x'", "flags = ['--pre-include=n.h']\ntiling.T = [1, 2]")));
  const plan::Tiling winner{{"T", 2}};
  workbench::Kernels kernels(*op, h100);
  const std::string key = kernels.key_of(winner);
  ASSERT_EQ(kernels.build(winner).failure, "");
  plan::Store saved(folder.path() / "tuned", {});
  kernels.save(winner, op->problem_class(), saved);

  plan::Store store(folder.path() / "tuned", {});
  std::filesystem::remove_all(folder.path() / "cache");
  EXPECT_EQ(store.tiling(h100, *op, false), winner);
  EXPECT_EQ(kernels.key_of(winner), key);
  folder.write("n.h", "#define N 2");
  EXPECT_EQ(store.tiling(h100, *op, false), std::nullopt);
  EXPECT_NE(kernels.key_of(winner), key);
  EXPECT_THROW(kernels.save(winner, op->problem_class(), saved), Error);
}

TEST_F(Sources, ATilingThatCannotReachTheSourcesMacroIsRefused) {
  const auto complaint = [&](const char* keys) {
    const std::string spec = write("#ifndef T\n # define T 32\n#endif\n__global__ void k(float*) {}", "'x'", keys);
    return testing::thrown_message([&] { return read_spec(spec); });
  };
  EXPECT_THAT(complaint("tiling.T = [32, 64]"), HasSubstr("k.cu(2) defines its own T"));
  EXPECT_EQ(complaint("tiling.T = [32, 64]\nmacros = ['T']"), "nothing was thrown");
}

TEST_F(Sources, EverySourceThatDeclaresASymbolGetsIt) {
  folder.write("taps.h", "__constant__ float\n  taps[2];");
  folder.write("with.cu", "#include \"taps.h\"");
  folder.write("without.cu", "__constant__ int other; __global__ void k(float* taps) {}");
  const Spec spec = read_spec(write("#include \"taps.h\"", "'x'", R"toml(
    buffers.t = { type = "f32", shape = [2], role = "in", symbol = "taps" }
    reference = [{ kernel = "k", source = "with.cu", grid = [1], block = [1] },
                 { kernel = "k", source = "without.cu", grid = [1], block = [1] }])toml"));
  EXPECT_EQ(spec.references.at(0).constants, spec.launches.at(0).constants);
  EXPECT_EQ(spec.references.at(0).constants.size(), 1U);
  EXPECT_TRUE(spec.references.at(1).constants.empty());
}

TEST_F(Sources, FilesPastTheirLimitsAreNotRead) {
  const auto complaint = [&](const std::string& spec, const char* huge) {
    std::filesystem::resize_file(folder.path() / huge, std::uintmax_t{1} << 36U);
    return testing::thrown_message([&] { return read_spec(spec); });
  };
  folder.write("y.npy", "");
  EXPECT_THAT(
      complaint(write("k", "", "buffers.y = { type = 'f32', shape = [1], role = 'in', file = 'y.npy' }"), "y.npy"),
      HasSubstr("limit of 2 GiB"));
  EXPECT_THAT(complaint(write("k"), "k.cu"), HasSubstr("limit of 64 MiB"));
  EXPECT_THAT(complaint(write("k"), "k.toml"), HasSubstr("limit of 1 MiB"));
}

}  // namespace
}  // namespace ridgeline::spec
