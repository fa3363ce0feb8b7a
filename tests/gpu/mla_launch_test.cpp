// Results do not depend on how, when or beside what a call is launched.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>
#include <iostream>
#include <latch>
#include <span>

#include "gpu/kernel.hpp"
#include "gpu/mla_scenario.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "plan/plan.hpp"
#include "support/sandbox.hpp"
#include "targets/mla/problem.hpp"

namespace ridgeline::testing {
namespace {

using MlaLaunch = MlaTest;
using targets::mla::Spread;
using targets::mla::spread_lengths;

/// Each shape of kernel, with requests that are split and requests that are not.
std::vector<MlaCase> kernels() {
  const Integers lengths = {5000, 40, 0, 900};
  return {{.heads = 16, .lengths = lengths},
          {.heads = 16, .q_len = 2, .q_lens = {2, 1, 1, 2}, .lengths = lengths, .page_size = 4, .two_tensor_q = true},
          {.heads = 64, .lengths = lengths},
          {.heads = 64, .q_len = 2, .lengths = lengths, .rank = 1, .world_size = 2},
          {.types = kE4m3, .heads = 16, .lengths = lengths},
          {.types = kV32, .heads = 64, .lengths = lengths}};
}

TEST_F(MlaLaunch, SameBits300Times) {
  constexpr int kCalls = 300;
  for (const MlaCase& shape : kernels()) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    const std::size_t out_bytes = scenario.region(kOut).bytes();
    const std::size_t bytes = out_bytes + scenario.region(kLse).bytes();
    const gpu::DeviceBuffer history(kCalls * bytes);
    for (int call = 0; call < kCalls; ++call) {
      scenario.poison_outputs();
      gpu::memset(scenario.workspace().data, static_cast<std::uint8_t>(call), scenario.workspace().bytes, stream());
      scenario.launch();
      std::byte* const record = history.as<std::byte>() + call * bytes;
      gpu::copy(record, scenario.region(kOut).data(), out_bytes, stream());
      gpu::copy(record + out_bytes, scenario.region(kLse).data(), bytes - out_bytes, stream());
    }
    EXPECT_TRUE(scenario.right());
    const auto all = history.download<std::uint8_t>(stream());
    EXPECT_EQ(std::memcmp(all.data(), &all[bytes], all.size() - bytes), 0) << describe(shape);
  }
}

TEST_F(MlaLaunch, GraphFollowsNewLengths) {
  for (MlaCase shape : kernels()) {
    shape.lengths = {8192, 8192, 8192, 8192};
    shape.rank = 0;
    shape.world_size = 1;
    Scenario scenario(shape, stream());
    scenario.set(kLengths, {1, 1, 1, 1});
    const auto graph = gpu::Graph::capture(stream(), [&] { scenario.launch(); });
    for (const Integers& lengths : {Integers{8192, 3, 0, 700}, {0, 0, 0, 0}, {65, 8191, 4000, 1}, {2, 2, 2, 2}}) {
      scenario.set(kLengths, lengths);
      scenario.fill(InputKind::telescope);
      graph.replay(stream());
      EXPECT_TRUE(scenario.right()) << "replayed with " << ::testing::PrintToString(lengths);
    }
  }
}

/// In a process of its own, where nothing has been planned or loaded. The workspace is sized without a query.
TEST_F(MlaLaunch, FirstCallDuringCapture) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto first_call = [this] {
    constexpr std::size_t kAmpleWorkspace = std::size_t{256} << 20U;
    Scenario scenario({.lengths = {3000, 20}}, stream(), Scenario::kGuardBytes, kAmpleWorkspace);
    scenario.fill(InputKind::random);
    gpu::Graph::capture(stream(), [&] { scenario.launch(); }).replay(stream());
    const auto result = scenario.right();
    std::cerr << result.message();
    std::_Exit(result ? 0 : 1);
  };
  EXPECT_EXIT(first_call(), ::testing::ExitedWithCode(0), "");
}

TEST_F(MlaLaunch, ThreadsAndStreams) {
  constexpr int kCalls = 50;
  const std::vector<MlaCase> shapes = kernels();
  std::latch ready(2 * std::ssize(shapes));
  const auto work = [&ready](MlaCase shape, std::size_t seed) {
    ready.arrive_and_wait();
    const gpu::OwnedStream own;
    shape.seed = seed;
    Scenario scenario(shape, own.get());
    scenario.fill(InputKind::random);
    for (int call = 0; call < kCalls; ++call) {
      scenario.poison_outputs();
      scenario.launch();
    }
    return scenario.right();
  };
  std::vector<std::future<::testing::AssertionResult>> threads;
  for (std::size_t index = 0; index < 2 * shapes.size(); ++index) {
    threads.push_back(std::async(std::launch::async, work, shapes[index / 2], index));
  }
  for (auto& thread : threads) EXPECT_TRUE(thread.get());
}

TEST_F(MlaLaunch, CallsBackToBackShareAWorkspace) {
  std::vector<Scenario> scenarios;
  Workspace shared;
  for (MlaCase shape : kernels()) {
    for (const int longest : {20000, 300}) {
      shape.lengths.front() = longest;
      const Scenario& scenario = scenarios.emplace_back(shape, stream());
      scenarios.back().fill(InputKind::random);
      if (scenario.workspace().bytes > shared.bytes) shared = scenario.workspace();
    }
  }
  const auto launch_all = [&] {
    for (const Scenario& scenario : scenarios) mla_decode(scenario.call(), shared, stream());
  };
  launch_all();
  for (const Scenario& scenario : scenarios) EXPECT_TRUE(scenario.right()) << "eagerly";
  for (const Scenario& scenario : scenarios) scenario.poison_outputs();
  gpu::Graph::capture(stream(), launch_all).replay(stream());
  for (const Scenario& scenario : scenarios) EXPECT_TRUE(scenario.right()) << "from a graph";
}

constexpr std::string_view kLateWriter = R"(
struct Copy { int* to; const int* from; unsigned long long bytes; };
__global__ void write_late(const Copy* copies, int count) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (const long long start = clock64(); clock64() - start < 1000000;) {}
  for (const Copy* copy = copies; copy < copies + count; ++copy) {
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < copy->bytes / 4; i += gridDim.x * blockDim.x) {
      copy->to[i] = copy->from[i];
    }
  }
})";

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  std::size_t bytes = 0;
};

/// The kernel before ours lets it start at once, and only later writes every input and spoils the outputs and
/// workspace.
TEST_F(MlaLaunch, WaitsForAKernelThatSignalsEarly) {
  TemporaryFolder folder;
  const gpu::Kernel writer = plan::load({folder.write("late_writer.cu", kLateWriter), "write_late"});
  for (const MlaCase& shape : kernels()) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    std::vector<Copy> copies = {{.to = scenario.workspace().data, .bytes = scenario.workspace().bytes}};
    for (std::size_t region = 0; region < kRegions; ++region) {
      copies.push_back({.to = scenario.region(region).data(), .bytes = scenario.region(region).bytes()});
    }
    std::vector<gpu::DeviceBuffer> originals;
    for (Copy& copy : copies) {
      copy.from = originals.emplace_back(copy.bytes).data();
      gpu::copy(originals.back().data(), copy.to, copy.bytes, stream());
    }
    const auto list = gpu::DeviceBuffer::from(copies, stream());
    const auto enqueue = [&] {
      for (const Copy& copy : copies) gpu::memset(copy.to, measure::kGarbageByte, copy.bytes, stream());
      gpu::launch(writer, {.grid = {16}, .block = {256}}, stream(), list.data(), static_cast<int>(copies.size()));
      scenario.launch();
    };
    gpu::Graph::capture(stream(), enqueue).replay(stream());
    EXPECT_TRUE(scenario.right()) << "from a graph";
    enqueue();
    EXPECT_TRUE(scenario.right()) << "eagerly";
  }
}

/// The call that serves only some of a call's requests.
MlaDecode slice(MlaDecode call, Requests requests) {
  call.batch = requests.end - requests.first;
  call.table.data += requests.first * call.table.stride;
  call.lengths += requests.first;
  if (call.q_starts != nullptr) {
    call.q_starts += requests.first;
    return call;
  }
  const std::int64_t q_bytes = call.q.request_stride * ops::mla::q_element_bytes(call.dtype);
  call.q.data = static_cast<const std::byte*>(call.q.data) + requests.first * q_bytes;
  call.out.data = static_cast<std::uint16_t*>(call.out.data) + requests.first * call.out.request_stride;
  call.lse.data += requests.first * call.lse.request_stride;
  return call;
}

class MlaBatchInvariant : public MlaTest {
 protected:
  /// Runs each part of the batch on its own, with the bound on q_len that the part needs and with a looser one.
  void expect_invariant(MlaCase shape, std::initializer_list<Requests> parts) const {
    shape.batch_invariant = true;
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    scenario.launch();
    EXPECT_TRUE(scenario.right());
    const Outputs whole = scenario.outputs();
    for (const Requests part : parts) {
      MlaDecode call = slice(scenario.call(), part);
      const auto lengths = std::span(shape.lengths).subspan(part.first, call.batch);
      call.table.width = std::ranges::max(lengths) / shape.page_size + 1;
      for (const int q_len : q_len_bounds(shape, part)) {
        call.q_len = q_len;
        const gpu::DeviceBuffer workspace(mla_decode_workspace_bytes(call));
        scenario.poison_outputs();
        mla_decode(call, {workspace.data(), workspace.bytes()}, stream());
        EXPECT_TRUE(scenario.part(scenario.outputs(), part) == scenario.part(whole, part))
            << describe(shape) << ": requests " << part.first << " to " << part.end << " alone, with q_len " << q_len;
      }
    }
  }

 private:
  static Integers q_len_bounds(const MlaCase& shape, Requests part) {
    if (shape.q_lens.empty()) return {shape.q_len};
    return {std::ranges::max(std::span(shape.q_lens).subspan(part.first, part.end - part.first)), 4 * shape.q_len};
  }
};

TEST_F(MlaBatchInvariant, AloneAndInOtherBatches) {
  for (const Types types : {kBf16, kFp8, kE4m3, kV32}) {
    for (const int heads : {16, 32, 64, 128}) {
      expect_invariant({.types = types, .heads = heads, .lengths = {700, 20000, 0, 3, 4100, 64}},
                       {{0, 1}, {1, 2}, {4, 5}, {1, 5}, {3, 6}});
    }
  }
  expect_invariant({.q_len = 2, .lengths = {700, 9000, 3}, .page_size = 1}, {{0, 1}, {1, 3}});
}

TEST_F(MlaBatchInvariant, UnderOtherBoundsOnQueryTokens) {
  for (const int heads : {8, 16, 64}) {
    expect_invariant({.heads = heads, .q_len = 6, .q_lens = {1, 6, 0, 2, 1}, .lengths = {5000, 900, 50, 3000, 20}},
                     {{0, 1}, {1, 2}, {3, 4}, {2, 5}});
  }
}

// Without `q_starts`, blocks have 32 rows where they had 16. Needles make some rows of a tile raise their max.
TEST_F(MlaBatchInvariant, WhetherOrNotAllRequestsHaveAsManyQueryTokens) {
  for (const Types types : {kBf16, kFp16, kFp8}) {
    for (const InputKind kind : {InputKind::random, InputKind::needles}) {
      Scenario scenario({.types = types, .q_len = 4, .q_lens = {4, 4}, .lengths = {1500, 200}, .batch_invariant = true},
                        stream());
      scenario.fill(kind);
      scenario.launch();
      EXPECT_TRUE(scenario.right());
      const Outputs packed = scenario.outputs();

      MlaDecode call = scenario.call();
      call.q_starts = nullptr;
      call.q.request_stride = call.q_len * call.q.token_stride;
      call.out.request_stride = call.q_len * call.out.token_stride;
      call.lse.request_stride = call.q_len * call.lse.token_stride;
      const gpu::DeviceBuffer workspace(mla_decode_workspace_bytes(call));
      scenario.poison_outputs();
      mla_decode(call, {workspace.data(), workspace.bytes()}, stream());
      EXPECT_TRUE(scenario.part(scenario.outputs(), {0, 2}) == scenario.part(packed, {0, 2}));
    }
  }
}

TEST_F(MlaBatchInvariant, InABatchOf1000) {
  Integers lengths = spread_lengths(1000, 300, Spread::skewed);
  lengths[500] = 40000;
  expect_invariant({.heads = 8, .lengths = lengths}, {{0, 1}, {500, 501}, {999, 1000}, {400, 600}});
}

}  // namespace
}  // namespace ridgeline::testing
