// A dependent kernel may read the results of the kernel two back without waiting, as some of SGLang's do. That is right
// only if the kernel between them waits before it admits the next.
#include <functional>

#include "gpu/mla_scenario.hpp"
#include "gpu/test_kernels.hpp"
#include "ridgeline/gemm.hpp"

namespace ridgeline::testing {
namespace {

class DependentLaunch : public GpuTest {
 protected:
  /// Whether a kernel after `middle` that does not wait sees what the slow one before it wrote.
  [[nodiscard]] bool sees_two_back(const std::function<void()>& middle) const {
    const gpu::DeviceBuffer flag(sizeof(int));
    const gpu::DeviceBuffer seen(sizeof(int));
    for (int round = 0; round < 2; ++round) {  // The first loads the kernels.
      gpu::memset(flag.data(), 0, flag.bytes(), stream());
      launch("write_slowly", flag.data());
      middle();
      launch("read_at_once", flag.data(), seen.data());
      gpu::synchronize(stream());
    }
    return seen.download<int>(stream()).front() == 1;
  }

  template <class... Arguments>
  void launch(const std::string& kernel, Arguments... arguments) const {
    static const gpu::Module& kernels = *new gpu::Module(load_test_kernels("dependent.cu", "write_slowly"));
    gpu::launch(kernels.kernel(kernel), {.dependent_launch = true}, stream(), arguments...);
  }
};

TEST_F(DependentLaunch, TheProbeSeesAKernelThatAdmitsFirst) {
  EXPECT_FALSE(sees_two_back([&] { launch("admit_then_wait"); }));
}

TEST_F(DependentLaunch, EveryKernelWaitsFirst) {
  constexpr int kSide = 512;
  const gpu::DeviceBuffer in(2 * kSide * kSide);
  const gpu::DeviceBuffer out(2 * kSide * kSide);
  const Gemm product{
      .m = 16, .n = kSide, .k = kSide, .a = {in.data(), kSide}, .b = {in.data(), kSide}, .out = {out.data(), kSide}};
  EXPECT_TRUE(sees_two_back([&] { gemm(product, {}, stream()); }));

  const PackBits bits{.rows = 1, .k = kSide, .values = {in.data()}, .bits = {out.as<std::uint8_t>()}};
  EXPECT_TRUE(sees_two_back([&] { gemm_pack_bits(bits, stream()); }));

  Scenario scenario({.lengths = {500}}, stream());
  scenario.fill(InputKind::random);
  EXPECT_TRUE(sees_two_back([&] { scenario.launch(); }));
}

}  // namespace
}  // namespace ridgeline::testing
