#include "compile/elf.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "compile/compiler.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

constexpr std::string_view kSpilling = R"(
__global__ void other(int* x) { *x = 1; }
__global__ void __launch_bounds__(1024, 1) k(float* p, int n) {
  __shared__ float shared[300];
  float values[90];
#pragma unroll
  for (int i = 0; i < 90; ++i) values[i] = p[i * n];
  shared[threadIdx.x] = p[0];
  asm volatile("bar.sync 3;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 90; ++i) p[i * n + threadIdx.x] = values[i] * values[89 - i] * shared[i];
})";

Cubin spilling(const arch::Architecture& architecture) {
  testing::TemporaryFolder folder;
  return compile({.header = folder.write("k.cu", std::string(kSpilling)), .kernel = "k"}, architecture);
}

TEST(Elf, AgreesWithTheAssemblerOnEveryArchitecture) {
  for (const arch::Architecture& architecture : arch::architectures()) {
    SCOPED_TRACE(architecture.name());
    const Cubin cubin = spilling(architecture);
    ASSERT_GT(cubin.report.spill_bytes(), 0);
    const Report expected{.registers = cubin.report.registers,
                          .barriers = 4,
                          .stack_bytes = cubin.report.stack_bytes,
                          .static_shared_bytes = 1200,
                          .hides_spills = true};
    EXPECT_EQ(read_kernel(image_of(cubin), cubin.mangled_name, architecture).report, expected);
    EXPECT_EQ(cubin_at(cubin.image.data()), image_of(cubin));
  }
}

TEST(Elf, RefusesAnotherKernelAndSurvivesDamage) {
  const arch::Architecture& hopper = arch::find_architecture(90);
  const Cubin cubin = spilling(hopper);
  EXPECT_THROW(read_kernel(image_of(cubin), "absent", hopper), Error);
  EXPECT_THROW(read_kernel(image_of(cubin).substr(0, cubin.image.size() / 2), cubin.mangled_name, hopper), Error);

  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged(image_of(cubin));
    for (int byte = 0; byte < 100; ++byte) damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      read_kernel(damaged, cubin.mangled_name, hopper);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace ridgeline::compile
