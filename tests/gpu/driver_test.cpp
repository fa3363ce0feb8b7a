#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>
#include <vector>

#include "arch/occupancy.hpp"
#include "compile/compiler.hpp"
#include "gpu/driver.hpp"
#include "gpu/kernel.hpp"
#include "gpu/tensor_map.hpp"
#include "plan/plan.hpp"
#include "support/gpu.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::gpu {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::thrown_message;

constexpr std::string_view kSource = R"cuda(
__constant__ int offset;
__global__ void add_offset(int* values) { values[threadIdx.x] += offset; }

template <int kUnique>
__global__ void add(int* values, int amount) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  values[threadIdx.x] += amount;
}

__global__ void write_cluster_size(int* sizes, int last_word) {
  extern __shared__ volatile int words[];
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  words[last_word] = size;
  sizes[blockIdx.x] = words[last_word];
}

struct alignas(64) Map { unsigned long long opaque[16]; };
__global__ void load_box(const __grid_constant__ Map map, int* box, int column, int row) {
  __shared__ alignas(128) int tile[8];
  __shared__ unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), full = __cvta_generic_to_shared(&barrier);
  asm volatile(
      "{ .reg .pred done;\n"
      "mbarrier.init.shared::cta.b64 [%1], 1;\n"
      "fence.proxy.async.shared::cta;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 32;\n"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];\n"
      "wait: mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;\n"
      "@!done bra wait; }" :: "r"(to), "r"(full), "l"(&map), "r"(column), "r"(row) : "memory");
  for (int i = 0; i < 8; ++i) box[i] = tile[i];
}
)cuda";

constexpr std::size_t kValues = 32;
constexpr LaunchShape kOneWarp{.block = {kValues}};

class DriverTest : public testing::GpuTest {
 protected:
  compile::Variant variant(const std::string& kernel) { return {folder_.write("kernels.cu", kSource), kernel}; }
  DeviceBuffer zeros() { return DeviceBuffer::from(std::vector<int>(kValues), stream()); }

 private:
  testing::TemporaryFolder folder_;
};

TEST_F(DriverTest, TheTableAgreesWithTheDriver) {
  const auto attribute = [](CUdevice_attribute which) {
    int value = 0;
    check(driver().device_get_attribute(&value, which, current_device().ordinal), "read an attribute");
    return static_cast<std::size_t>(value);
  };
  const arch::Architecture& architecture = *card().architecture;
  EXPECT_EQ(architecture.shared_bytes_per_block, attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  EXPECT_EQ(architecture.shared_bytes_per_sm, attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR));
  EXPECT_EQ(card().l2_bytes, attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  EXPECT_LE(free_memory_bytes(), current_device().memory_bytes);
  EXPECT_THROW(select_device(static_cast<int>(devices().size())), InputError);
}

TEST_F(DriverTest, ADeviceScopeRestoresTheContext) {
  const auto has_context = [] {
    CUcontext context = nullptr;
    check(driver().ctx_get_current(&context), "find the current context");
    return context != nullptr;
  };
  std::thread([&] {
    {
      const DeviceScope outer(0);
      { const DeviceScope inner(0); }
      EXPECT_TRUE(has_context());
    }
    EXPECT_FALSE(has_context());
  }).join();
}

TEST_F(DriverTest, BuffersAreFilledCopiedAndRead) {
  const DeviceBuffer source = DeviceBuffer::from(std::vector{1, 2}, stream());
  const DeviceBuffer target(3 * sizeof(int));
  target.memset(0xff, stream());
  target.copy_from(source, stream());
  EXPECT_THAT(target.download<int>(stream()), ElementsAre(1, 2, -1));
  EXPECT_THROW(source.copy_from(target, stream()), Error);
  EXPECT_TRUE(DeviceBuffer(0).download<int>(stream()).empty());
}

TEST_F(DriverTest, AKernelLoadsDuringCaptureAndTheGraphReplays) {
  const DeviceBuffer values = zeros();
  const Graph graph = Graph::capture(stream(), [&] {
    const Kernel kernel = plan::load(variant("add<1>"));
    launch(kernel, kOneWarp, stream(), values.data(), 1);
    launch(kernel, {.block = {kValues}, .dependent_launch = true}, stream(), values.data(), 10);
  });
  const Event start;
  const Event end;
  start.record(stream());
  graph.replay(stream());
  graph.replay(stream());
  end.record(stream());
  EXPECT_GT(end.microseconds_since(start), 0);
  EXPECT_TRUE(end.done());
  EXPECT_THAT(values.download<int>(stream()), Each(22));
}

TEST_F(DriverTest, TheStreamOutlivesAFailedCapture) {
  EXPECT_THROW(Graph::capture(stream(), [] { throw InputError("refused"); }), InputError);
  EXPECT_THAT(zeros().download<int>(stream()), Each(0));
}

TEST_F(DriverTest, ThreadsWithoutAContextShareOneKernel) {
  const DeviceBuffer values = zeros();
  const compile::Variant add = variant("add<2>");
  std::array<CUkern_st*, 4> handles{};
  std::vector<std::jthread> threads;
  threads.reserve(handles.size());
  for (CUkern_st*& handle : handles) {
    threads.emplace_back([&] {
      handle = plan::load(add).handle;
      launch({handle}, kOneWarp, stream(), values.data(), 1);
    });
  }
  threads.clear();
  EXPECT_THAT(handles, Each(handles[0]));
  EXPECT_THAT(values.download<int>(stream()), Each(4));
}

TEST_F(DriverTest, ClustersLaunchWithAllTheSharedMemory) {
  const Kernel kernel = plan::load(variant("write_cluster_size"));
  const DeviceBuffer sizes = zeros();
  LaunchShape shape{.grid = {kValues}, .cluster = {2}, .shared_bytes = card().architecture->shared_bytes_per_block};
  const int last_word = static_cast<int>(shape.shared_bytes / sizeof(int)) - 1;
  launch(kernel, shape, stream(), sizes.data(), last_word);
  EXPECT_THAT(sizes.download<int>(stream()), Each(2));
  EXPECT_GT(max_active_clusters(kernel, shape), 0);
  EXPECT_LE(max_active_clusters(kernel, shape), card().sm_count / 2);
  EXPECT_THAT(parameter_bytes(kernel), ElementsAre(sizeof(int*), sizeof(int)));

  shape.shared_bytes += 1024;
  EXPECT_THAT(thrown_message<Error>([&] { launch(kernel, shape, stream(), sizes.data(), last_word); }),
              HasSubstr("cannot launch a grid of 32x1x1"));
}

TEST_F(DriverTest, OccupancyAgreesWithTheDriver) {
  const compile::Variant wanted = variant("write_cluster_size");
  const compile::Report report = compile::obtain(wanted, *card().architecture).report;
  const Kernel kernel = plan::load(wanted);
  for (const std::uint32_t threads : {32, 96, 384, 1024}) {
    for (const std::size_t bytes : {0, 10'000, 100'000, 200'000}) {
      const arch::BlockResources block{static_cast<int>(threads), report.registers, bytes, report.barriers};
      EXPECT_EQ(arch::occupancy(*card().architecture, block).blocks_per_sm,
                max_active_blocks(kernel, {.block = {threads}, .shared_bytes = bytes}))
          << threads << " threads, " << bytes << " bytes";
    }
  }
}

TEST_F(DriverTest, ConstantMemoryIsWrittenByName) {
  compile::Variant wanted = variant("add_offset");
  wanted.symbols = {"offset"};
  const compile::Cubin cubin = compile::compile(wanted, *card().architecture);
  const Module module(cubin.image);
  const DeviceSymbol symbol = module.symbol(cubin.mangled_symbols.at(0));
  const int offset = 7;
  ASSERT_EQ(symbol.bytes, sizeof offset);
  upload(symbol.address, &offset, sizeof offset, stream());

  const DeviceBuffer values = zeros();
  launch(module.kernel(cubin.mangled_name), kOneWarp, stream(), values.data());
  EXPECT_THAT(values.download<int>(stream()), Each(offset));
}

TEST_F(DriverTest, ATensorMapLoadsABoxAndZerosBeyondTheEdge) {
  std::vector<int> matrix(kValues);
  std::iota(matrix.begin(), matrix.end(), 0);
  const DeviceBuffer source = DeviceBuffer::from(matrix, stream());
  TensorMapSpec spec{.base = source.data(),
                     .element = DataType::int32,
                     .rank = 2,
                     .extents = {6, 4},
                     .stride_bytes = {0, 8 * sizeof(int)},
                     .box = {4, 2}};
  const DeviceBuffer box(8 * sizeof(int));
  launch(plan::load(variant("load_box")), {}, stream(), encode_tensor_map(spec), box.data(), 4, 1);
  EXPECT_THAT(box.download<int>(stream()), ElementsAre(12, 13, 0, 0, 20, 21, 0, 0));

  spec.stride_bytes[1] = 36;
  EXPECT_THAT(thrown_message([&] { return encode_tensor_map(spec); }), HasSubstr("strides of [36] bytes"));
}

}  // namespace
}  // namespace ridgeline::gpu
