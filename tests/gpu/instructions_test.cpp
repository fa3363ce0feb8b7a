// Instructions give what the PTX manual, CuTe and the host's libraries say. On the emulator this checks the emulator;
// on a GPU it checks these expectations.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "gpu/tensor_map.hpp"
#include "gpu/test_kernels.hpp"
#include "support/gpu.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {
namespace {

using gpu::DeviceBuffer;
using ::testing::ElementsAre;

/// Operands 1 to 3 are in h1, r1 and d1 and so on, at 16, 32 and 64 bits. The result is lane 5's h0, r0, d0 or p.
struct Case {
  const char* ptx;
  std::array<std::uint64_t, 3> operands;
  std::uint64_t result;
};

constexpr std::uint64_t kMinusOne = ~0ULL;
constexpr std::uint64_t kNan = 0x7fffffff;
constexpr std::uint64_t f32(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr std::uint64_t f64(double value) { return std::bit_cast<std::uint64_t>(value); }

constexpr Case kCases[] = {
    {"mul.hi.s32 r0, r1, r2", {0xfffffffe, 0x7fffffff}, 0xffffffff},
    {"mul.hi.u64 d0, d1, d2", {kMinusOne, 3}, 2},
    {"mul.wide.s16 r0, h1, h2", {0xfffe, 3}, 0xfffffffa},
    {"mad.wide.u32 d0, r1, r2, d3", {0xffffffff, 2, 3}, 0x200000001},
    {"mul24.lo.s32 r0, r1, r2", {0x01ffffff, 5}, 0xfffffffb},
    {"add.sat.s32 r0, r1, r2", {0x7ffffff0, 0x100}, 0x7fffffff},
    {"add.cc.u32 r1, r1, r2; addc.u32 r0, r3, r3", {0xffffffff, 1, 4}, 9},
    {"sub.cc.u64 d1, d1, d2; subc.u64 d0, d3, 1", {0, 1, 4}, 2},
    {"div.s32 r0, r1, r2", {0xfffffff9, 2}, 0xfffffffd},
    {"rem.s64 d0, d1, d2", {kMinusOne - 6, 4}, kMinusOne - 2},
    {"min.s16 h0, h1, h2", {0x8000, 1}, 0x8000},
    {"abs.s16 h0, h1", {0xfffb}, 5},
    {"shr.s16 h0, h1, r2", {0x8000, 40}, 0xffff},
    {"shr.u32 r0, r1, r2", {kMinusOne, 32}, 0},
    {"shl.b16 h1, h1, 8; shr.u16 h0, h1, 4", {0x1234}, 0x340},
    {"setp.lt.s16 p, h1, h2", {0xffff, 0}, 1},
    {"setp.hi.u64 p, d1, d2", {kMinusOne, 1}, 1},
    {"setp.eq.u32 q, r1, 0; setp.lt.and.s32 _|p, r2, r3, !q", {1, 5, 4}, 1},
    {"set.ge.u32.s32 r0, r1, r2", {2, 2}, 0xffffffff},
    {"dp4a.s32.u32 r0, r1, r2, r3", {0xff020304, 0x80010101, 1000}, 881},
    {"lop3.b32 r0, r1, r2, r3, 0x1a", {0xf0, 0xcc, 0xaa}, 0x1a},
    {"prmt.b32 r0, r1, r2, r3", {0x03028100, 0x07060504, 0x9714}, 0xff078104},
    {"bfe.s32 r0, r1, r2, r3", {0x00000a00, 8, 4}, 0xfffffffa},
    {"bfe.u64 d0, d1, r2, r3", {0xfULL << 60, 62, 9}, 3},
    {"bfi.b32 r0, r1, r2, r3, 8", {0x1ab, 0xffffffff, 28}, 0xbfffffff},
    {"bmsk.clamp.b32 r0, r1, r2", {4, 8}, 0xff0},
    {"shf.l.wrap.b32 r0, r1, r2, r3", {0xa0000000, 1, 36}, 0x1a},
    {"shf.r.clamp.b32 r0, r1, r2, r3", {1, 7, 40}, 7},
    {"brev.b32 r0, r1", {6}, 0x60000000},
    {"popc.b64 r0, d1", {0xf00000001}, 5},
    {"clz.b32 r0, r1", {0x100}, 23},
    {"bfind.s32 r0, r1", {0xfffffef0}, 8},
    {"bfind.shiftamt.u32 r0, r1", {0}, 0xffffffff},
    {"fns.b32 r0, r1, r2, r3", {0xaaaaaaaa, 3, 2}, 5},
    {"mov.b64 {h1, h2, h3, _}, d1; mov.b32 r0, {h3, h2}", {0x4444333322221111}, 0x22223333},
    {"cvt.s32.s8 r0, r1", {0x180}, 0xffffff80},
    {"cvt.s64.s32 d0, d1", {0x180000000}, 0xffffffff80000000},
    {"cvt.sat.u8.s32 r0, r1", {300}, 255},
    {"cvt.rn.f32.u64 r0, d1", {0x8000008000000001}, 0x5f000001},
    {"cvt.rz.f32.s32 r0, r1", {0x1ffffff}, 0x4bffffff},
    {"cvt.rni.s32.f32 r0, r1", {f32(-2.5F)}, 0xfffffffe},
    {"cvt.rzi.u32.f32 r0, r1", {f32(1e20F)}, 0xffffffff},
    {"cvt.rzi.s32.f32 r0, r1; add.s32 r0, r0, 1", {kNan}, 1},
    {"cvt.rmi.f64.f64 d0, d1", {f64(-0.5)}, f64(-1)},
    {"cvt.sat.f32.f32 r0, r1", {f32(3)}, f32(1)},
    {"cvt.rna.tf32.f32 r0, r1", {0x3f801000}, 0x3f802000},
    {"cvt.rn.relu.f16x2.f32 r0, r1, r2", {f32(2), f32(-1)}, 0x40000000},
    {"cvt.rn.f16x2.e4m3x2 r0, h1", {0xfe01}, 0xdf001800},
    {"cvt.rn.satfinite.e4m3x2.f16x2 h0, r1", {0x7c003c00}, 0x7e38},
    {"fma.rm.f32 r0, r1, r2, r3", {f32(1), f32(1), f32(-1e-30F)}, 0x3f7fffff},
    {"add.rp.f64 d0, d1, d2", {f64(1), f64(1e-30)}, f64(1) + 1},
    {"add.ftz.f32 r0, r1, r2", {0x00800000, 0x00400000}, 0x00800000},
    {"max.f32 r0, r1, r2", {kNan, f32(-3)}, f32(-3)},
    {"max.xorsign.abs.f32 r0, r1, r2", {f32(-3), f32(-2)}, f32(3)},
    {"max.xorsign.abs.bf16x2 r0, r1, r2", {0xbf804000, 0x4040bf80}, 0xc040c000},
    {"max.NaN.f32 r0, r1, r2", {f32(1), kNan}, kNan},
    {"min.f32 r0, r1, r2", {0, f32(-0.0F)}, f32(-0.0F)},
    {"abs.f64 d0, d1", {f64(-2)}, f64(2)},
    {"copysign.f32 r0, r1, r2", {f32(-1), f32(5)}, f32(-5)},
    {"setp.ltu.f32 p, r1, r2", {kNan, 0}, 1},
    {"setp.ne.f32 q, r1, r2; not.pred p, q", {kNan, 0}, 1},
    {"testp.subnormal.f32 p, r1", {1}, 1},
    {"ex2.approx.ftz.f32 r0, r1", {f32(-130)}, 0},
    {"fma.rn.bf16x2 r0, r1, r2, r3", {0x40003f80, 0x4040bf80, 0x3f804000}, 0x40e03f80},
    {"sub.f16x2 r0, r1, r2", {0x64056400, 0x64086408}, 0xc200c800},
    {"mul.f16 h0, h1, h2", {0x7bff, 0x4000}, 0x7c00},
    {"set.gt.f16x2.f16x2 r0, r1, r2", {0x40000000, 0x3c003c00}, 0x3c000000},
    {"shfl.sync.up.b32 r0|p, lane, r1, r2, -1; shl.b32 r0, r0, 1", {2, 0x1c00}, 10},
    {"shfl.sync.down.b32 r0, lane, r1, r2, -1", {2, 0x181f}, 7},
    {"shfl.sync.idx.b32 r0, lane, r1, r2, -1", {6, 0x1c1f}, 6},
    {"setp.lt.u32 q, lane, r1; vote.sync.ballot.b32 r0, !q, -1", {28}, 0xf0000000},
    {"and.b32 r1, lane, r1; match.any.sync.b32 r0, r1, -1", {3}, 0x22222222},
    {"redux.sync.add.u32 r0, lane, -1", {}, 496},
    {"sub.s32 r1, r1, lane; redux.sync.min.s32 r0, r1, -1", {1}, 0xffffffe2},
    {"setp.lt.u32 q, lane, r1; bar.red.popc.u32 r0, 1, q", {9}, 9},
    {"mad.lo.u32 r1, lane, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 r0, r1", {}, 0x00190011},
    {"st.shared.u32 [cell], r1; bar.sync 0; atom.shared.inc.u32 r1, [cell], r2; bar.sync 0; ld.shared.u32 r0, [cell]",
     {0, 9},
     2},
    {"st.shared.u32 [cell], r1; bar.sync 0; red.shared.add.f32 [cell], r1; bar.sync 0; ld.shared.u32 r0, [cell]",
     {f32(2)},
     f32(66)},
    {"st.shared.u32 [cell], r1; bar.sync 0; ld.shared.s8 d0, [cell + 1]", {0xfe00}, kMinusOne - 1},
};

constexpr const char* kBeforeCase = R"(asm volatile("{"
  ".reg .b16 h<4>; .reg .b32 r<4>, lane; .reg .b64 d<4>; .reg .pred p, q; .shared .b32 cell; mov.u32 lane, %%laneid;"
  "mov.b64 d1, %1; cvt.u32.u64 r1, d1; cvt.u16.u64 h1, d1; mov.b64 d2, %2; cvt.u32.u64 r2, d2; cvt.u16.u64 h2, d2;"
  "mov.b64 d3, %3; cvt.u32.u64 r3, d3; cvt.u16.u64 h3, d3; mov.b64 d0, 0; mov.b32 r0, 0; mov.b16 h0, 0; mov.pred p, 0;)";
constexpr const char* kAfterCase = R"(;"
  "cvt.u64.u32 d1, r0; cvt.u64.u16 d2, h0; selp.b64 d3, 1, 0, p; or.b64 d1, d1, d2; or.b64 d0, d0, d3; or.b64 %0, d0, d1;"
  "}" : "=l"(result) : "l"(in[0]), "l"(in[1]), "l"(in[2]));
  if (threadIdx.x == 5) *out = result;
  in += 3, ++out;
)";

class Instructions : public GpuTest {
 protected:
  template <class... Arguments>
  void run(const std::string& name, const gpu::LaunchShape& shape, const Arguments&... arguments) const {
    const gpu::Module module = load_test_kernels("features.cu", "print");
    gpu::launch(module.kernel(name), shape, stream(), arguments...);
    gpu::synchronize(stream());
  }
};

TEST_F(Instructions, GiveTheManualsValues) {
  std::string source = R"(extern "C" __global__ void cases(const long long* in, long long* out) { long long result;)";
  std::vector<std::uint64_t> operands;
  for (const Case& each : kCases) {
    source.append(kBeforeCase).append(each.ptx).append(kAfterCase);
    operands.insert(operands.end(), each.operands.begin(), each.operands.end());
  }
  TemporaryFolder folder;
  const gpu::Module module = load_test_kernels(folder.write("cases.cu", source + "}"), "cases");
  const auto in = DeviceBuffer::from(operands, stream());
  const DeviceBuffer out(std::size(kCases) * sizeof(std::uint64_t));
  gpu::launch(module.kernel("cases"), {.block = {32}}, stream(), in.data(), out.data());
  const auto results = out.download<std::uint64_t>(stream());
  for (std::size_t index = 0; index < results.size(); ++index)
    EXPECT_EQ(results[index], kCases[index].result) << kCases[index].ptx;
}

TEST_F(Instructions, NarrowFloatsAsTheToolkitsHostCodeDoes) {
  // Every pattern of the upper 16 bits, above lower bits that are at, beside or far from a tie.
  constexpr std::array<std::uint32_t, 8> kLower{0, 0, 1, 0x1000, 0x3000, 0x7fff, 0x8000, 0xffff};
  std::mt19937 random(1);
  std::vector<float> values;
  for (std::uint32_t upper = 0; upper <= 0xffff; ++upper) {
    const auto value = std::bit_cast<float>(upper << 16 | kLower.at(random() % kLower.size()));
    values.push_back(std::isnan(value) ? std::copysign(INFINITY, value) : value);
  }
  using Row = std::array<std::uint16_t, 8>;
  const DeviceBuffer out(values.size() * sizeof(Row));
  run("narrow", {.grid = {256}, .block = {256}}, DeviceBuffer::from(values, stream()).data(), out.data());
  const auto results = out.download<Row>(stream());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const float x = values[index];
    const Row wanted{__half_raw(__float2half_rn(x)).x,
                     __half_raw(__float2half_rz(x)).x,
                     __half_raw(__float2half_rd(x)).x,
                     __half_raw(__float2half_ru(x)).x,
                     __nv_bfloat16_raw(__float2bfloat16_rn(x)).x,
                     __nv_bfloat16_raw(__float2bfloat16_rz(x)).x,
                     __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3),
                     __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2)};
    ASSERT_EQ(results[index], wanted) << x;
  }
}

TEST_F(Instructions, DivergentCallsToTheMathsLibraryAgreeWithTheHosts) {
  std::vector<double> inputs;
  inputs.reserve(64);
  for (int index = 1; index <= 64; ++index) inputs.push_back(index / 16.0);
  const auto doubles = DeviceBuffer::from(inputs, stream());
  const auto floats = DeviceBuffer::from(std::vector<float>(inputs.begin(), inputs.end()), stream());
  run("functions", {.block = {64}}, doubles.data(), floats.data());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const double x = inputs[index];
    const double wanted = std::array{std::exp(x),      std::log(x),  std::sin(x * 1e6), std::erf(x),
                                     std::pow(x, 2.5), std::tanh(x), 1 / std::sqrt(x),  std::fmod(x * 64, 0.75)}
                              .at(index % 8);
    EXPECT_DOUBLE_EQ(doubles.download<double>(stream())[index], wanted) << index;
    EXPECT_FLOAT_EQ(floats.download<float>(stream())[index], static_cast<float>(wanted)) << index;
  }
}

TEST_F(Instructions, PrintfFormats) {
  ::testing::internal::CaptureStdout();
  run("print", {});
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "text -3 1.50 10000000000     7%\n");
}

TEST_F(Instructions, TmaSwizzlesMulticastsAndClipsAStore) {
  constexpr int kRows = 8;
  for (const auto& [swizzle, columns] :
       {std::pair{gpu::Swizzle::bytes_32, 8U}, {gpu::Swizzle::bytes_64, 16U}, {gpu::Swizzle::bytes_128, 32U}}) {
    std::vector<int> matrix(kRows * columns);
    std::iota(matrix.begin(), matrix.end(), 0);
    const auto from = DeviceBuffer::from(matrix, stream());
    const auto to = DeviceBuffer::from(std::vector<int>(matrix.size(), -1), stream());
    const DeviceBuffer seen(from.bytes());
    gpu::TensorMapSpec spec{from.data(),         DataType::int32,  2,      {columns, kRows},
                            {0, 4ULL * columns}, {columns, kRows}, swizzle};
    const gpu::TensorMap source = gpu::encode_tensor_map(spec);
    spec.base = to.data();
    run("pass_box", {{2}, {32}, {2}}, source, gpu::encode_tensor_map(spec), seen.data(),
        static_cast<int>(matrix.size()));

    std::vector<int> swizzled;
    std::vector<int> shifted;
    for (const int word : matrix) {
      const int width = static_cast<int>(columns);
      swizzled.push_back(word ^ word / 32 % (width / 4) * 4);  // chunks of 16 bytes trade places by their line of 128
      shifted.push_back(word >= width && word % width >= 4 ? word - width - 4 : -1);
    }
    EXPECT_EQ(seen.download<int>(stream()), swizzled);
    EXPECT_EQ(to.download<int>(stream()), shifted);
  }
}

TEST_F(Instructions, BlocksOfAClusterReachEachOthersMemory) {
  const auto sums = DeviceBuffer::from(std::vector<int>(16), stream());
  run("pass_round", {{3}, {4}, {3}}, sums.data());
  EXPECT_THAT(sums.download<int>(stream()),
              ElementsAre(666, 666, 666, 666, 222, 222, 222, 222, 333, 333, 333, 333, 111, 111, 111, 111));
}

TEST_F(Instructions, TensorCoresFollowCutesLayouts) {
  const gpu::Module module = load_test_kernels("products.cu", "products");
  std::vector<int> wrong_and_right;
  for (const int columns : {16, 16, 32, 128, 16, 16, 16, 16})
    wrong_and_right.insert(wrong_and_right.end(), {0, 64 * columns});
  const auto counts = DeviceBuffer::from(std::vector<int>(wrong_and_right.size()), stream());
  gpu::launch(module.kernel("products"), {.block = {128}, .shared_bytes = 24 << 10}, stream(), counts.data());
  EXPECT_EQ(counts.download<int>(stream()), wrong_and_right);
}

}  // namespace
}  // namespace ridgeline::testing
