// The workbench's `tune` on a Python callable, over a C interface for ctypes. Both directions speak JSON.
#include <array>
#include <exception>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "base/names.hpp"
#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "report/report.hpp"
#include "spec/elements.hpp"

namespace ridgeline::tuner {
namespace {

// Python finds a tiling by its text, so the names must keep their order.
using Json = nlohmann::ordered_json;

enum Answer : int { kDone, kFailed, kInterrupted };

/// Does what `message` asks. After `kFailed`, `failure` says why.
using Callback = int (*)(const char* message, char* failure, std::size_t capacity);

void tell(Callback callback, const Json& message) {
  constexpr std::size_t kMaxFailureBytes = 512;
  std::array<char, kMaxFailureBytes> failure{};
  const int answer = callback(message.dump(-1, ' ', false, Json::error_handler_t::replace).c_str(), failure.data(),
                              failure.size() - 1);
  if (answer == kFailed) throw Error(failure.data());
  // The search outlives an Error, and nothing else.
  if (answer != kDone) throw std::runtime_error("interrupted");
}

std::vector<std::uintptr_t> numbers(plan::Addresses addresses) {
  std::vector<std::uintptr_t> all;
  for (const void* address : addresses) all.push_back(reinterpret_cast<std::uintptr_t>(address));
  return all;
}

plan::Tolerance read_tolerance(const Json& given, DataType type) {
  if (given.is_null()) return spec::tolerance_of(spec::element(type).tolerance);
  if (given.is_number()) return spec::tolerance_of(given.get<double>());
  return {.relative_l2 = given.value("l2", 0.0),
          .absolute = given.value("absolute", 0.0),
          .relative = given.value("relative", 0.0),
          .of_rms = given.value("rms", 0.0)};
}

plan::Buffer read_buffer(const Json& described, const Json& tolerance) {
  plan::Buffer buffer;
  buffer.name = described.at("name");
  buffer.type = base::parse_name<DataType>("type", described.at("type").get<std::string>(), spec::type_names());
  buffer.shape = described.at("shape").get<std::vector<std::int64_t>>();
  buffer.role = base::parse_name<plan::Role>("role", described.at("role").get<std::string>(),
                                             std::to_array<std::string_view>({"in", "out", "inout"}));
  buffer.tolerance = read_tolerance(tolerance, buffer.type);
  return buffer;
}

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

}  // namespace
}  // namespace ridgeline::tuner

/// The last message is "finish", with the report of `tune --json`, or else with the class and the text of an error.
extern "C" void ridgeline_tune(const char* request, ridgeline::tuner::Callback callback) {
  ridgeline::tuner::Json last = {{"verb", "finish"}};
  const auto fail = [&last](const char* kind, const std::exception& error) {
    last.update({{"error", kind}, {"reason", error.what()}});
  };
  try {
    last["report"] = ridgeline::tuner::tune(ridgeline::tuner::Json::parse(request), callback);
  } catch (const ridgeline::InputError& error) {
    fail("InputError", error);
  } catch (const ridgeline::NoDeviceError& error) {
    fail("NoDeviceError", error);
  } catch (const std::exception& error) {
    fail("Error", error);
  }
  callback(last.dump(-1, ' ', false, ridgeline::tuner::Json::error_handler_t::replace).c_str(), nullptr, 0);
}
