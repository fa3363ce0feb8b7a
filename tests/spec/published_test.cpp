// Sources as people publish them, and what their specs need. The kernels run on the emulator.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <list>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/nvcc.hpp"
#include "support/cards.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::spec {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Published : public ::testing::Test {
 protected:
  /// `rest` follows the spec's `source`. The output b must hold 0, 1, 2 and so on.
  testing::Finished counting(std::string_view source, std::string_view rest, std::string_view command = "check") {
    folder.write("k.cu", source);
    folder.write("count.cu", "__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }");
    const std::string spec = folder.write("k.toml", fmt::format(R"(format = 1
source = "k.cu"
buffers.b = {{ type = "i32", shape = [32], role = "out" }}
{}
[[reference]]
source = "count.cu"
kernel = "count"
grid = [1]
block = [32]
args = ["b"])",
                                                                rest));
    return testing::run_program("ridgeline", fmt::format("{} {}", command, spec));
  }

  static std::string launch(std::string_view arguments) {
    return fmt::format("launch = [{{ kernel = \"k\", grid = [1], block = [32], args = [{}] }}]\n", arguments);
  }

  testing::TemporaryFolder folder;
};

TEST_F(Published, AValueThatTheSourceDefinesCanBeTuned) {
  const std::string kernel = "__global__ void k(int* b) { b[threadIdx.x] = threadIdx.x * N; }\n";
  folder.write("sub/n.h",
               "\xEF\xBB\xBF#ifndef N_H\r\n#define N_H\r\n#define N (2 + \\\r\n 3) /* two\r\nlines */\r\n#endif");
  folder.write("sub/outer.h", "#pragma once\n#include \"../sub/n.h\"");
  // The template's own N comes before the macro. With <iostream>, nvcc compiles the source.
  for (const char* start :
       {"template <int N> struct S {};\n#define N 5 // five\n", "#include <iostream>\n#include <outer.h>\n",
        "#ifdef OTHER\n#define N 4\n#else\n#define N 5\n#endif\n", "/*\n#define N 5\n*/\n",
        "#undef N\n#define N 5\n"}) {
    const std::string rest = launch("\"b\"") + "macros = [\"N\"]\ninclude_dirs = [\"sub\"]\ntiling.N = [1, 2]";
    const testing::Finished right = counting(start + kernel, rest);
    EXPECT_EQ(right.status, 0) << start << right.out << right.err;
    EXPECT_THAT(counting(start + kernel, rest, "check --tiling N=2").out, HasSubstr("b[31] is 62")) << start;
  }
}

TEST_F(Published, ErrorsKeepTheirLinesAndAreShownOnce) {
  const std::string out = counting("#define N \\\n 5\n__global__ void k(int* b) {\n  one;\n  two;\n}",
                                   launch("\"b\"") + "macros = [\"N\"]\ntiling.N = [1, 2]", "plan")
                              .out;
  for (const std::string error : {"/k.cu(4): error: identifier \"one\"", "/k.cu(5): error: identifier \"two\""}) {
    EXPECT_THAT(out, HasSubstr(folder.path().string() + error));
    EXPECT_EQ(out.find(error), out.rfind(error));
  }
}

TEST_F(Published, AStructIsLaidOutAsTheCompilerDoes) {
  const std::string source = R"(struct Inner { short s; double d; };
struct Params { char c; Inner inner; int* out; char tail[3]; };
__global__ void k(bool flag, Params p) { p.out[threadIdx.x] = int(threadIdx.x) + flag + p.c + p.inner.s + p.inner.d + p.tail[2]; })";
  const std::string fields = R"toml("u8(1)", ["i8(2)", ["i16(-300)", "f64(290)"], "b")toml";
  const testing::Finished whole = counting(source, launch(fields + R"toml(, ["i8(0)", "i8(0)", "i8(7)"]])toml"));
  EXPECT_EQ(whole.status, 0) << whole.out << whole.err;
  EXPECT_THAT(counting(source, launch(fields + "]"), "plan").err,
              HasSubstr("argument 2 of k is a value of 40 bytes, and the spec gives a struct of 32 bytes"));
}

TEST_F(Published, AMapMayViewItsBufferAndGoByAddressOrInAStruct) {
  const std::string source = R"(#include <cuda.h>
#include <iostream>
struct Both { int pad; CUtensorMap map; };
__device__ void load(const CUtensorMap* map, int* out) {
  __shared__ __align__(128) int tile[32];
  __shared__ unsigned long long barrier;
  const unsigned at = __cvta_generic_to_shared(&barrier);
  if (threadIdx.x == 0) {
    asm("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(at));
    asm("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0, 0}], [%2];" ::
        "r"(unsigned(__cvta_generic_to_shared(tile))), "l"(map), "r"(at));
  }
  __syncthreads();
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again;}" ::"r"(at) : "memory");
  out[threadIdx.x] = tile[threadIdx.x % 8 / 4 * 16 + threadIdx.x / 8 * 4 + threadIdx.x % 4];
}
#ifdef IN_STRUCT
__global__ void k(const __grid_constant__ Both both, int* out) { load(&both.map, out); }
#else
__global__ void k(const CUtensorMap* map, int* out) { load(map, out); }
#endif)";
  const auto map = [](std::string_view strides) {
    return fmt::format(R"(buffers.a = {{ type = "i32", shape = [32], role = "in", fill = "iota" }}
maps.m = {{ buffer = "a", shape = [2, 4, 4], strides = {}, box = [2, 4, 4] }}
)",
                       strides);
  };
  for (const std::string& form :
       {launch(R"("&m", "b")"), launch(R"toml(["i32(0)", "m"], "b")toml") + "flags = [\"-DIN_STRUCT\"]"}) {
    const testing::Finished finished = counting(source, map("[4, 8, 1]") + form);
    EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
  }
  for (const auto& [rest, words] : {std::pair(map("[8, 8, 1]"), "reaches past the 32 elements of a"),
                                    {map("[2, 8, 1]"), "has 8 bytes; TMA needs a multiple of 16"},
                                    {map("[4, 8]"), "one stride for each extent"},
                                    {launch(R"("&b")"), "not the address of a map"}}) {
    EXPECT_THAT(counting(source, rest + (rest.starts_with("launch") ? "" : launch("")), "plan").err, HasSubstr(words));
  }
}

TEST_F(Published, AReferenceThatFailsIsNeverTheKernelsFault) {
  folder.write("k.cu", "__global__ void k(float* b) { b[threadIdx.x] = 1; }");
  const std::string spec = folder.write("k.toml", R"(format = 1
source = "k.cu"
buffers.b = { type = "f32", shape = [32], role = "out" }
reference = [{ source = "r.cu", kernel = "r", grid = [1], block = [32], args = ["b"] }]
)" + launch("\"b\""));
  for (const auto& [body, words] : {std::pair("oops;", "r.cu(1): error"),
                                    {"b[threadIdx.x + 1] = 1;", "out of bounds"},
                                    {"if (threadIdx.x != 7) b[threadIdx.x] = 1;", "leaves element 7 of b unwritten"},
                                    {"b[threadIdx.x] += 1;", "adds to the garbage"}}) {
    folder.write("r.cu", fmt::format("__global__ void r(float* b) {{ {} }}", body));
    const testing::Finished finished = testing::run_program("ridgeline", "check " + spec);
    EXPECT_EQ(finished.status, 2) << body;
    EXPECT_THAT(finished.err, AllOf(HasSubstr("the reference failed"), HasSubstr(words)));
    EXPECT_THAT(finished.out, Not(HasSubstr("WRONG")));
  }
}

TEST_F(Published, FlopsAreUnknownUnlessTheSpecGivesThem) {
  const auto planned = [&](std::string_view work, std::string_view command) {
    return counting("__global__ void k(int*) {}", launch("\"b\"").append(work), command);
  };
  EXPECT_EQ(planned("work.bytes = 9", "plan --json").json().at("flops"), nullptr);
  EXPECT_EQ(planned("work.flops = 0", "plan --json").json().at("flops"), 0);
  EXPECT_THAT(planned("", "plan").out, AllOf(HasSubstr("FLOPs that are unknown"), Not(HasSubstr("memory-bound"))));
}

TEST_F(Published, NewWritesASpecThatFitsTheKernel) {
  folder.write("headers/types.h", "#ifdef NARROW\ntypedef __half real;\n#else\ntypedef float real;\n#endif");
  const std::string source = folder.write("odd \"name\".cu", R"(#include <cuda.h>
#include <cuda_fp16.h>
#include <iostream>
#include <types.h>
// __global__ void commented(int x) {}
struct Pair { int* p; int n; };
namespace a { namespace b {
template <class T, int ROWS, bool EVEN, int SPARE = (3 > 2)>
__global__ void __launch_bounds__(ROWS * 8) scale(const real* __restrict__ in, T* out, const unsigned short* ids, Pair pair,
    const __grid_constant__ CUtensorMap map, const CUtensorMap* other, double alpha /* , int gone */, size_t, bool elements = {}) {}
} }
extern "C" __global__ void plain(void) {}
int main() { std::cout << "__global__ void quoted() {}" << '{' << INFINITY << uint{1'0}; })");
  const auto run = [&](std::string_view more) {
    return testing::run_program("ridgeline",
                                fmt::format("new {0}/s --from '{1}' {2}", folder.path().string(), source, more));
  };
  EXPECT_THAT(run("").err, HasSubstr("has a::b::scale, plain; name one with --kernel"));
  EXPECT_THAT(run("--kernel scale").err, HasSubstr("--include DIR"));
  const std::string flags = fmt::format("--kernel scale --define NARROW --include {}/headers", folder.path().string());
  ASSERT_EQ(run(flags).status, 0);
  const std::string spec = folder.path() / "s.toml";
  EXPECT_THAT(base::read_file(spec).value_or(""),
              AllOf(HasSubstr(R"(in_ = { type = "f16", shape = ["elements"], role = "in" })"),
                    HasSubstr(R"(out = { type = "f32", shape = ["elements"], role = "inout" })"),
                    HasSubstr(R"(ids = { type = "u16")"), HasSubstr("a::b::scale<float, ROWS, EVEN>"),
                    HasSubstr(R"toml("map", "&other", "f64(alpha)", "i64(unnamed1)", "i8(elements_)"])toml")));
  const testing::Finished planned = testing::run_program("ridgeline", "plan " + spec);
  EXPECT_EQ(planned.status, 0) << planned.out << planned.err;
  EXPECT_THAT(run(flags).err, HasSubstr("exists already"));
}

TEST_F(Published, NewTakesATemplatesArgumentsFromTheSource) {
  const std::string source = folder.write("k.cu", R"(#include <cuda_fp16.h>
enum class Order { rows, columns };
namespace {
template <class T, unsigned TILE, short DEPTH, bool EVEN, Order ORDER>
__global__ void k(T* x) { static_assert(TILE > 32); *x = [] __device__(T y) { return y; }(*x); }
}
void launch(__half* x, double* y) {
  k<__half, 128, -2, true, Order::columns><<<1, 1>>>(x);
  k<__half, 64, 3, true, Order::columns><<<1, 1>>>(x);
  k<long long, 256, 4, true, Order::rows><<<1, 1>>>(nullptr);
  auto extended = [] __device__() {};
})");
  const auto spec_from = [&](const std::string& name, std::string_view more) {
    const std::string spec = folder.path() / (name + ".toml");
    const testing::Finished made =
        testing::run_program("ridgeline", fmt::format("new {} --from {} {}", spec, source, more));
    const testing::Finished planned = testing::run_program("ridgeline", "plan " + spec);
    EXPECT_EQ(planned.status, 0) << made.err << planned.out << planned.err;
    return base::read_file(spec).value_or("");
  };
  EXPECT_THAT(spec_from("own", ""), AllOf(HasSubstr("TILE = [64, 128]\nDEPTH = [3, -2]\nEVEN = [true]\n"),
                                          HasSubstr("k<__half, TILE, DEPTH, EVEN, (Order)1>"), HasSubstr("f16")));
  EXPECT_THAT(
      spec_from("given", "--kernel 'k<double, 96, 1, false, Order::rows>'"),
      AllOf(HasSubstr("TILE = [96]"), HasSubstr("k<double, TILE, DEPTH, EVEN, Order::rows>"), HasSubstr("f64")));
}

TEST_F(Published, NewWritesASpecForALauncher) {
  const std::string source = folder.write("k.cu", R"(void check_launch();
__global__ void fill(int* b, float alpha) { b[blockIdx.x * 256 + threadIdx.x] = alpha; }
void fill(const float* alpha, int* b, const int& blocks, cudaStream_t stream) {
  fill<<<blocks, 256, 0, stream>>>(b, *alpha);
  check_launch();
})");
  const std::string spec = folder.path() / "s.toml";
  const testing::Finished made =
      testing::run_program("ridgeline", fmt::format("new {} --from {} --function fill", spec, source));
  const std::string text = base::read_file(spec).value_or("");
  ASSERT_THAT(text, HasSubstr(R"toml(args = ["&f32(alpha)", "b", "i32(blocks)"])toml")) << made.err;
  const auto check = [&] { return testing::run_program("ridgeline", "check --schedules 1 --set blocks=256 " + spec); };
  const testing::Finished alone = check();
  EXPECT_EQ(alone.status, 1);
  EXPECT_THAT(alone.out, AllOf(HasSubstr("needs check_launch, which"), HasSubstr("-include")));
  folder.write("errors.cu", "void check_launch() {}");
  folder.write("s.toml", "flags = ['-include', 'errors.cu']\n" + text);
  EXPECT_EQ(check().status, 0);

  EXPECT_THAT(counting("__global__ void k(int*) {}", launch(R"toml("&i32(1)")toml"), "plan").err,
              HasSubstr("only a host function's own argument"));
}

// The emulator's build is another, so these load the one for a GPU.
TEST_F(Published, ALauncherGetsTheLibrariesThatItReachesAndNoOthers) {
  const std::string source = folder.write("k.cu", R"(#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>
void elsewhere();
void set_up() { cublasSetMathMode(nullptr, CUBLAS_DEFAULT_MATH), elsewhere(); }
__global__ void k() {}
void plain() { k<<<1, 1>>>(); }
int with_libraries() {
  int version = 0;
  return cublasGetProperty(MAJOR_VERSION, &version) + curandGetVersion(&version) + (cublasLtGetVersion() == 0);
}
int main() { set_up(); })");
  static std::list<compile::HostFunction> loaded;  // for good, or a later library would get the same path
  for (const std::string function : {"plain", "with_libraries"}) {
    const compile::Cubin library = compile::compile({.header = source, .kernel = function, .is_host_function = true},
                                                    *testing::h100().architecture);
    EXPECT_NO_THROW(loaded.emplace_back(library.image)) << function;
    EXPECT_EQ(base::contains(compile::image_of(library), "libcublas.so"), function != "plain");
  }
}

TEST_F(Published, PlanNamesWhatALauncherLacks) {
  const testing::Finished planned =
      counting("#include <cuda.h>\nvoid elsewhere(int);\nvoid f(int*) { cuInit(0), elsewhere(1); }",
               R"(launch = [{ function = "f", args = ["b"] }])", "plan");
  EXPECT_NE(planned.status, 0);
  EXPECT_THAT(planned.out + planned.err, HasSubstr("needs elsewhere, which"));
}

TEST_F(Published, NewCompilesForTheCardThatIsNamed) {
  const std::string source =
      folder.write("k.cu", R"(__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }
int main() { k<<<1, 1>>>(); })");
  const std::string command = fmt::format("new {}/s --from {}", folder.path().string(), source);
  EXPECT_THAT(testing::run_program("ridgeline", command).err, HasSubstr("--device names"));
  EXPECT_EQ(testing::run_program("ridgeline", command + " --device b200").status, 0);
}

TEST_F(Published, AKernelMayShareItsNameWithItsLauncher) {
  const std::string source = folder.write("k.cu", R"(#include <cstddef>
struct Other { void scale() {} };
__global__ void scale(float* __restrict__ x, const __grid_constant__ unsigned int n, std::size_t) {}
void scale(float* x, int n) { scale<<<1, 1>>>(x, n, 0); })");
  const testing::Finished made =
      testing::run_program("ridgeline", fmt::format("new {}/s --from '{}'", folder.path().string(), source));
  ASSERT_EQ(made.status, 0) << made.err;
  const std::string spec = folder.write("k.toml", R"toml(format = 1
source = "k.cu"
buffers.x = { type = "f32", shape = [1], role = "inout" }
launch = [{ kernel = "scale", grid = [1], block = [1], args = ["x", "u32(1)", "u64(0)"] }])toml");
  for (const std::string& path : {spec, (folder.path() / "s.toml").string()}) {
    const testing::Finished planned = testing::run_program("ridgeline", "plan " + path);
    EXPECT_EQ(planned.status, 0) << planned.out << planned.err;
  }
}

}  // namespace
}  // namespace ridgeline::spec
