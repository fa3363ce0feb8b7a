// The emulator finds each kind of mistake, and passes the same kernel without it. A real GPU would hang on some.
#include <gmock/gmock.h>

#include "gpu/test_kernels.hpp"
#include "measure/check.hpp"
#include "spec/spec_op.hpp"
#include "support/gpu.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class Emulator : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    if (!card().full_name.starts_with("Emulated")) GTEST_SKIP() << "this test is for the emulator";
    module_.emplace(load_test_kernels("broken.cu", "traps"));
  }

  /// Launches the kernel twice, so that there is an earlier one.
  [[nodiscard]] std::vector<int> run(const std::string& name, bool broken) const {
    const auto data = gpu::DeviceBuffer::from(std::vector<int>(1024), stream());
    const gpu::LaunchShape shape{{2}, {256}, {2}, 8192, name.starts_with("earlier_kernel")};
    for (int turn = 0; turn < 2; ++turn)
      gpu::launch(module_->kernel(name), shape, stream(), data.data(), broken ? 1 : 0);
    return data.download<int>(stream());
  }

  [[nodiscard]] std::string refusal(const gpu::LaunchShape& shape) const {
    return thrown_message<Error>([&] { gpu::launch(module_->kernel("traps"), shape, stream(), nullptr, 0); });
  }

 private:
  std::optional<gpu::Module> module_;
};

TEST_F(Emulator, NamesEachMistakeAndItsPlace) {
  const std::vector<std::array<const char*, 3>> mistakes = {
      {"global_overrun", "4 bytes at offset 4096 of a global allocation of 4096", "st.global"},
      {"shared_overrun", "4 bytes at byte 8192 of the block's 8192", "st.shared"},
      {"local_overrun", "4 bytes at byte 16 of the thread's 16", "st."},
      {"misaligned", "is not a multiple of 16", "st.global.v4"},
      {"traps", "lane 0 traps", "trap"},
      {"copy_not_waited_for", "is read before the copy into it has been waited for", "ld.shared"},
      {"bulk_load_not_waited_for", "is read before the copy into it has been waited for", "ld.shared"},
      {"too_many_bytes_expected", "lacks 0 of 1 arrivals and 16 bytes", ""},
      {"too_many_arrivals", "more arrivals than the 1 of a phase", "mbarrier.arrive"},
      {"byte_count_overflows", "overflows", "mbarrier.arrive"},
      {"barrier_not_initialised", "the mbarrier at byte 8160 is not initialised", "mbarrier.arrive"},
      {"exit_under_a_load", "has exited while its mbarrier is still a target", "cp.async.bulk"},
      {"exit_under_a_store", "exits before cp.async.bulk.wait_group", "ret"},
      {"peer_has_exited", "has exited while its shared memory is still a target", "st.shared::cluster"},
      {"barrier_short_of_a_warp", "deadlock", "bar.sync 1, 128"},
      {"shuffle_short_of_a_lane", "lanes 0xfffffffe", "shfl.sync"},
      {"flag_never_set", "deadlock", "ld.volatile"},
      {"no_proxy_fence", "no fence.proxy.async", "wgmma.mma_async"},
      {"sum_read_early", "an accumulator is read before wgmma.wait_group", "cvt"},
      {"operand_overwritten", "is overwritten before the wgmma", "st.shared"},
      {"warpgroup_short_of_a_warp", "have not run the same wgmma", "ret"},
      {"barrier_counts_differ", "barrier 1 is in use for", "bar.sync"},
      {"barrier_arrived_at_twice", "arrives twice in one phase of barrier 1", "bar.arrive"},
      {"too_many_registers", "more registers than the block has", "setmaxnreg.inc"},
      {"earlier_kernel_not_waited_for", "before griddepcontrol.wait", "ld.global"},
      {"earlier_kernel_fences_too_late", "before griddepcontrol.wait", "ld.global"},
      {"unknown_instruction", "does not support this opcode", "pmevent"}};
  for (const auto& [name, message, instruction] : mistakes) {
    const auto outcome = [this, kernel = name](bool broken) {
      return thrown_message<Error>([&] { return run(kernel, broken); });
    };
    EXPECT_EQ(outcome(false), "nothing was thrown") << name;
    EXPECT_THAT(outcome(true), AllOf(HasSubstr(message), ContainsRegex(std::string("ptx:[0-9]+: ") + instruction)))
        << name;
  }
}

TEST_F(Emulator, FindsEachRaceWithEverySeed) {
  for (const char* name : {"missing_block_barrier", "overwritten_before_it_is_read", "two_writers",
                           "atomic_before_the_clearing", "flag_without_a_fence", "copy_over_what_is_being_read",
                           "copy_waited_for_by_another_warp", "written_after_the_arrival", "peer_not_waited_for"}) {
    for (int seed = 0; seed < 16; ++seed) {
      const ScopedEnvironment order("RIDGELINE_EMULATOR_SEED", std::to_string(seed));
      EXPECT_EQ(thrown_message<Error>([&] { return run(name, false); }), "nothing was thrown") << name;
      EXPECT_THAT(thrown_message<Error>([&] { return run(name, true); }), HasSubstr("race: byte")) << name;
    }
  }
}

TEST_F(Emulator, OneThreadMayReleaseWhatItsWarpgroupHasMultiplied) {
  int found = 0;
  for (int seed = 0; seed < 32; ++seed) {
    const ScopedEnvironment order("RIDGELINE_EMULATOR_SEED", std::to_string(seed));
    const auto outcome = [this](bool broken) {
      return thrown_message<Error>([&] { return run("stage_released_by_one_thread", broken); });
    };
    EXPECT_EQ(outcome(false), "nothing was thrown");
    found += outcome(true) == "nothing was thrown" ? 0 : 1;
  }
  EXPECT_GT(found, 0);
}

TEST_F(Emulator, RefusesWhatHopperWouldNotLaunch) {
  EXPECT_THAT(refusal({.block = {257}}), HasSubstr("INVALID_VALUE"));
  EXPECT_THAT(refusal({.grid = {1, 65536}}), HasSubstr("INVALID_VALUE"));
  EXPECT_THAT(refusal({.grid = {0}}), HasSubstr("INVALID_VALUE"));
  EXPECT_THAT(refusal({.grid = {3}, .cluster = {2}}), HasSubstr("INVALID_CLUSTER_SIZE"));
  EXPECT_THAT(refusal({.grid = {17}, .cluster = {17}}), HasSubstr("INVALID_CLUSTER_SIZE"));
  EXPECT_EQ(refusal({.grid = {16}, .block = {256}, .cluster = {16}}), "nothing was thrown");
}

TEST_F(Emulator, PassesTheExampleGemm) {
  const auto op = spec::make_op(spec::read_spec("examples/specs/gemm.toml", "m=130,n=130,k=392"));
  EXPECT_EQ(measure::Checker(*op).check(plan::prepare(op->plan(op->default_tiling(card()), card()))).failure, "");
}

TEST_F(Emulator, FreshMemoryIsPoisoned) {
  EXPECT_THAT(gpu::DeviceBuffer(64).download<int>(stream()), ::testing::Each(-1));
}

}  // namespace
}  // namespace ridgeline::testing
