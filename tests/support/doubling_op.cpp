#include "support/doubling_op.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "arch/occupancy.hpp"
#include "base/files.hpp"

namespace ridgeline::testing {
namespace {

constexpr int kDefaultThreads = 256;
constexpr int kBlocks = 1024;

constexpr std::string_view kSource = R"(
enum Flaw { none, wrong_value, skips_last, writes_past_end, writes_before_start, changes_input, overruns_workspace,
            needs_zeroed_workspace, wrong_on_negatives, wrong_when_launched_again, does_not_compile, faults,
            takes_three_seconds };

__device__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

template <int kThreads, bool kCompiles>
__global__ void __launch_bounds__(kThreads) doubling(float* in, float* out, int* workspace, long long size, int flaw) {
  static_assert(kCompiles, "broken on purpose");
  const long long thread = blockIdx.x * kThreads + threadIdx.x;
  for (long long i = thread; i < size - (flaw == skips_last); i += gridDim.x * kThreads) {
    out[i] = 2 * (flaw == wrong_on_negatives ? fabsf(in[i]) : in[i]);
  }
  if (thread != 0) return;
  if (flaw == wrong_value) out[0] += 1;
  if (flaw == writes_past_end) out[size + 1] = 0;
  if (flaw == writes_before_start) out[-1] = 0;
  if (flaw == changes_input) in[0] += 1;
  if (flaw == overruns_workspace) workspace[1] = 0;
  if (flaw == needs_zeroed_workspace) out[0] += workspace[0];
  if (flaw == wrong_when_launched_again && atomicExch(workspace, 1) == 1) out[0] += 1;
  if (flaw == faults) __trap();
  for (const auto start = nanoseconds(); flaw == takes_three_seconds && nanoseconds() - start < 3000000000ULL;) {
  }
}
)";

/// The tests may run far from their source tree, so the kernel's file is written where it is needed.
std::string source_file() {
  const auto file = std::filesystem::absolute(base::cache_folder() / "tests" / (base::digest(kSource) + ".cuh"));
  if (!std::filesystem::exists(file)) {
    base::write_file_atomically(file, kSource);
  }
  return file;
}

class DoublingOp final : public plan::Op {
 public:
  DoublingOp(std::int64_t elements, std::vector<Flaw> flaws) : elements_(elements), flaws_(std::move(flaws)) {}

  [[nodiscard]] std::string name() const override { return "doubling"; }
  [[nodiscard]] std::string describe() const override { return fmt::format("{} elements", elements_); }
  [[nodiscard]] std::string problem_class() const override { return "any size"; }
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"positive", "negative"}; }

  [[nodiscard]] arch::Work work() const override {
    const auto elements = static_cast<double>(elements_);
    return {.flops = elements, .bytes = 2 * sizeof(float) * elements, .unit = arch::Unit::fp32};
  }

  [[nodiscard]] std::vector<plan::Tiling> tilings() const override {
    std::vector<plan::Tiling> tilings = {doubling_tiling(32), doubling_tiling(kDefaultThreads), doubling_tiling(2048)};
    for (const Flaw flaw : flaws_) {
      tilings.push_back(doubling_tiling(kDefaultThreads, flaw));
    }
    return tilings;
  }

  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& /*card*/) const override {
    return doubling_tiling(kDefaultThreads);
  }

  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const override {
    const auto refusal = arch::feature_refusal(architecture, {arch::Feature::wgmma});
    return refusal ? refusal : arch::block_refusal(architecture, {.threads = static_cast<int>(tiling.at("threads"))});
  }

  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& /*card*/) const override {
    const auto threads = static_cast<std::uint32_t>(tiling.at("threads"));
    const bool compiles = static_cast<Flaw>(tiling.at("flaw")) != Flaw::does_not_compile;
    const plan::Launch launch{{source_file(), fmt::format("doubling<{}, {}>", threads, compiles)},
                              {.grid = {kBlocks}, .block = {threads}}};
    return {tiling, {launch}, sizeof(int)};
  }

  [[nodiscard]] std::vector<std::unique_ptr<plan::Op>> others_of_class() const override {
    std::vector<std::unique_ptr<plan::Op>> others;
    others.push_back(make_doubling_op(2 * elements_, flaws_));
    return others;
  }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override {
    return {{"in", DataType::fp32, {elements_}, plan::Role::in, {}},
            {"out", DataType::fp32, {elements_}, plan::Role::out, {}}};
  }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses buffers, Stream stream) const override {
    std::vector<float> values(elements_);
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = static_cast<float>(1 + (index + seed) % 1000) * (kind == 0 ? 1.0F : -1.0F);
    }
    gpu::upload(buffers[0], values.data(), values.size() * sizeof(float), stream);
  }

  void reference(plan::Addresses buffers, plan::Addresses expected, Stream stream) const override {
    const std::vector<float> values = gpu::download<float>(buffers[0], elements_, stream);
    std::vector<double> doubled(values.size());
    std::ranges::transform(values, doubled.begin(), [](double value) { return 2 * value; });
    gpu::upload(expected[1], doubled.data(), doubled.size() * sizeof(double), stream);
  }

  void launch(const plan::Prepared& prepared, plan::Addresses buffers, Workspace workspace,
              Stream stream) const override {
    gpu::launch(prepared.kernels.front(), prepared.plan.launches.front().shape, stream, buffers[0], buffers[1],
                workspace.data, elements_, static_cast<int>(prepared.plan.tiling.at("flaw")));
  }

 private:
  std::int64_t elements_;
  std::vector<Flaw> flaws_;
};

}  // namespace

std::unique_ptr<plan::Op> make_doubling_op(std::int64_t elements, std::vector<Flaw> flaws) {
  return std::make_unique<DoublingOp>(elements, std::move(flaws));
}

plan::Tiling doubling_tiling(int threads, Flaw flaw) {
  return {{"threads", threads}, {"flaw", static_cast<std::int64_t>(flaw)}};
}

}  // namespace ridgeline::testing
