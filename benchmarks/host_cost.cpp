// What `mla_decode` costs the host beyond its bare launches. Exits with 1 if that is over the limit, and 3 without a
// GPU.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <vector>

#include "gpu/device.hpp"
#include "gpu/handles.hpp"
#include "measure/timing.hpp"
#include "ops/mla/decode_plan.hpp"
#include "ridgeline/mla.hpp"
#include "targets/mla/reference.hpp"

namespace ridgeline {
namespace {

constexpr double kLimitUs = 5;
constexpr int kRounds = 101;
/// Few enough that the driver's queue never fills, so no call waits for the GPU.
constexpr int kCallsInARound = 100;

constexpr int kBatch = 32;
constexpr int kPageSize = 64;
constexpr int kTableWidth = 2048;
constexpr std::int64_t kLatent = 512;
constexpr std::int64_t kWidth = 576;

template <class Action>
double microseconds_a_call(Stream stream, const Action& action) {
  gpu::synchronize(stream);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCallsInARound; ++call) action();
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / kCallsInARound;
}

/// The host cannot see lengths, so all requests are empty and one buffer of zeros serves as every input.
MlaDecode make_call(int heads, const gpu::DeviceBuffer& zeros, const gpu::DeviceBuffer& out) {
  MlaDecode call;
  call.batch = kBatch;
  call.heads = heads;
  call.q = {zeros.data(), heads * kWidth, 0, kWidth};
  call.cache = {zeros.data(), CacheLayout::plain, 2, kPageSize, kPageSize * kWidth, kWidth};
  call.table = {zeros.as<std::int32_t>(), kTableWidth, kTableWidth};
  call.lengths = zeros.as<std::int32_t>();
  call.out = {out.data(), heads * kLatent, 0, kLatent};
  call.softmax_scale = 1;
  return call;
}

/// Prints a line, and returns the cost beyond the launches.
double report(int heads, Stream stream) {
  const gpu::DeviceBuffer zeros(kWidth * kBatch * heads * sizeof(std::uint16_t));
  const gpu::DeviceBuffer out(kLatent * kBatch * heads * sizeof(std::uint16_t));
  zeros.memset(0, stream);
  const MlaDecode call = make_call(heads, zeros, out);
  const gpu::DeviceBuffer workspace(mla_decode_workspace_bytes(call));
  const auto whole_call = [&] { mla_decode(call, {workspace.data(), workspace.bytes()}, stream); };

  // Given no requests, the reference kernel returns at once.
  const gpu::Kernel idle = plan::load(targets::mla::reference_variants().front());
  const arch::Card& card = gpu::current_device().card;
  const plan::Plan plan = ops::mla::plan_decode(call, ops::mla::default_decode_tiling(call, card), card);
  const auto bare_launches = [&] {
    for (const plan::Launch& launch : plan.launches) {
      gpu::launch(idle, {.dependent_launch = launch.shape.dependent_launch}, stream, mla::reference::View{}, out.data(),
                  out.data());
    }
  };

  std::vector<double> whole;
  std::vector<double> bare;
  for (int round = 0; round < kRounds; ++round) {
    whole.push_back(microseconds_a_call(stream, whole_call));
    bare.push_back(microseconds_a_call(stream, bare_launches));
  }
  gpu::synchronize(stream);
  const double whole_us = measure::summarise(whole).median_us;
  const double bare_us = measure::summarise(bare).median_us;
  fmt::print("{:3} heads: {:.2f} us beyond {} bare launches (limit {} us): a call takes {:.2f} us, they take {:.2f}\n",
             heads, whole_us - bare_us, plan.launches.size(), kLimitUs, whole_us, bare_us);
  return whole_us - bare_us;
}

bool within_limit() {
  constexpr std::array kHeads = {16, 128};
  const gpu::OwnedStream stream;
  double worst = 0;
  for (const int heads : kHeads) worst = std::max(worst, report(heads, stream.get()));
  return worst <= kLimitUs;
}

}  // namespace
}  // namespace ridgeline

int main() {
  constexpr int kSkipped = 3;
  try {
    return ridgeline::within_limit() ? 0 : 1;
  } catch (const ridgeline::NoDeviceError& error) {
    std::fprintf(stderr, "skipped: %s\n", error.what());
    return kSkipped;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
