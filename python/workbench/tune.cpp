// The workbench's `tune` on a Python callable.
#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "messages.hpp"
#include "report/report.hpp"

namespace ridgeline::from_python {
namespace {

class CallableOp final : public plan::Op {
 public:
  CallableOp(const Json& request, Callback callback)
      : name_(request.at("name")), callback_(callback), has_reference_(request.at("has_reference")) {
    for (const Json& tiling : request.at("tilings")) tilings_.push_back(plan::Tiling::parse(tiling.get<std::string>()));
    for (const Json& described : request.at("buffers")) {
      const plan::Buffer& buffer = buffers_.emplace_back(read_buffer(described, request.at("tolerance")));
      work_.bytes += static_cast<double>(plan::byte_count(buffer));
    }
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] std::string describe() const override { return name_; }
  [[nodiscard]] arch::Work work() const override { return work_; }
  [[nodiscard]] arch::Work least_work() const override { return {.bytes = plan::written_bytes(buffers())}; }
  [[nodiscard]] std::vector<plan::Tiling> tilings() const override { return tilings_; }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& /*card*/) const override { return tilings_.at(0); }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& /*tiling*/,
                                                   const arch::Architecture& /*architecture*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& /*card*/) const override {
    return {tiling, {}};
  }
  [[nodiscard]] std::string problem_class() const override { return {}; }
  [[nodiscard]] std::vector<plan::Buffer> buffers() const override { return buffers_; }
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"the given"}; }

  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses buffers, Stream /*stream*/) const override {
    tell(callback_, {{"verb", "fill"}, {"is_decoy", seed == measure::kDecoySeed}, {"addresses", numbers(buffers)}});
  }
  [[nodiscard]] bool has_reference() const override { return has_reference_; }
  void reference(plan::Addresses /*buffers*/, plan::Addresses expected, Stream /*stream*/) const override {
    tell(callback_, {{"verb", "expect"}, {"addresses", numbers(expected)}});
  }
  void launch(const plan::Prepared& prepared, plan::Addresses buffers, Workspace /*workspace*/,
              Stream stream) const override {
    tell(callback_, {{"verb", "launch"},
                     {"addresses", numbers(buffers)},
                     {"tiling", prepared.plan.tiling.to_string()},
                     {"stream", reinterpret_cast<std::uintptr_t>(stream)}});
  }

 private:
  std::string name_;
  Callback callback_;
  bool has_reference_;
  std::vector<plan::Tiling> tilings_;
  std::vector<plan::Buffer> buffers_;
  arch::Work work_;
};

}  // namespace

Json tune(const Json& request, Callback callback) {
  const CallableOp op(request, callback);
  const gpu::DeviceScope scope(request.at("device").get<int>());
  const workbench::DeviceChoice where{gpu::current_device().card, workbench::Status::ok, ""};
  workbench::TuneOptions options;
  options.search = {.budget = request.at("budget"), .seed = request.at("seed")};
  const auto log = [callback](const std::string& line) { tell(callback, {{"verb", "log"}, {"line", line}}); };
  return Json::parse(
      report::to_json(workbench::tune_op(op, where, options, *measure::local_trials(op), plan::Store::shared(), log)));
}

}  // namespace ridgeline::from_python
