// The `ridgeline` command on a .py target. python/ridgeline/_target/host.py answers its messages.
#include <algorithm>
#include <charconv>
#include <map>

#include "base/files.hpp"
#include "cli/commands.hpp"
#include "compile/compiler.hpp"
#include "compile/elf.hpp"
#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "messages.hpp"
#include "plan/literal.hpp"
#include "plan/store.hpp"
#include "ridgeline/error.hpp"
#include "spec/elements.hpp"
#include "workbench/subject.hpp"

namespace ridgeline::from_python {
namespace {

Json limits_of(const arch::Architecture& architecture) {
  std::vector<std::string_view> features;
  for (const arch::Feature feature : arch::all_features()) {
    if (architecture.has(feature)) features.push_back(arch::to_string(feature));
  }
  return {{"sm", architecture.sm},
          {"target", architecture.target()},
          {"features", features},
          {"shared_bytes_per_block", architecture.shared_bytes_per_block},
          {"shared_bytes_per_sm", architecture.shared_bytes_per_sm},
          {"registers_per_sm", architecture.registers_per_sm},
          {"threads_per_sm", architecture.warps_per_sm * arch::kWarpThreads}};
}

Json json_of(const arch::Card& card) {
  return {{"name", card.full_name},
          {"sm_count", card.sm_count},
          {"l2_bytes", card.l2_bytes},
          {"limits", limits_of(*card.architecture)}};
}

Json json_of(const plan::Tiling& tiling) {
  Json values = Json::object();
  for (const auto& [name, code] : tiling.entries())
    values[name] = std::visit([](const auto& value) { return Json(value); }, plan::literal_of(code));
  return values;
}

plan::Tiling tiling_of(const Json& values) {
  plan::Tiling tiling;
  for (const auto& [name, value] : values.items()) {
    if (value.is_boolean()) tiling.set(name, plan::code_of(value.get<bool>()));
    if (value.is_number_integer()) tiling.set(name, plan::code_of(value.get<std::int64_t>()));
    if (value.is_number_float()) tiling.set(name, plan::code_of(value.get<double>()));
    if (value.is_string()) tiling.set(name, plan::code_of(value.get<std::string>()));
  }
  return tiling;
}

/// `kernel` has its name, and its cubin as hex digits.
std::pair<compile::Cubin, compile::KernelRecord> cubin_of(const Json& kernel, const arch::Architecture& architecture) {
  constexpr int kHex = 16;
  compile::Cubin cubin{
      .image = {}, .mangled_name = kernel.at("symbol"), .mangled_symbols = {}, .log = {}, .report = {}};
  const auto& digits = kernel.at("cubin").get_ref<const std::string&>();
  for (std::size_t at = 0; at + 2 <= digits.size(); at += 2) {
    std::uint8_t byte = 0;
    std::from_chars(&digits[at], &digits[at + 2], byte, kHex);
    cubin.image.push_back(std::byte{byte});
  }
  const compile::KernelRecord record = compile::read_kernel(image_of(cubin), cubin.mangled_name, architecture);
  cubin.report = record.report;
  return {std::move(cubin), record};
}

plan::Launch launch_of(const Json& kernel, const arch::Architecture& architecture) {
  const auto dimensions = [](const std::array<std::uint32_t, 3>& sizes) {
    return gpu::Dim3{std::max(sizes[0], 1U), std::max(sizes[1], 1U), std::max(sizes[2], 1U)};
  };
  auto [cubin, record] = cubin_of(kernel, architecture);
  gpu::LaunchShape shape{.grid = dimensions(kernel.at("grid")), .shared_bytes = kernel.at("shared_bytes")};
  if (kernel.at("block").is_null()) {
    // The compiler chose the block, and the grid counts clusters.
    shape.block = dimensions(record.block);
    const gpu::Dim3 cluster = dimensions(record.cluster);
    shape.grid = {shape.grid.x * cluster.x, shape.grid.y * cluster.y, shape.grid.z * cluster.z};
  } else {
    shape.block = dimensions(kernel.at("block"));
  }
  cubin.ptx = kernel.at("ptx");
  compile::export_ptx(cubin);
  plan::Launch launch{.variant = {.header = {}, .kernel = kernel.at("name")},
                      .shape = shape,
                      .has_loaders = record.has_roles,
                      .foreign = std::make_shared<compile::Cubin>(std::move(cubin))};
  if (const Json& hints = kernel.at("hints"); !hints.is_null()) {
    launch.tile_hints.emplace();
    for (const auto& [name, advice] : hints.items()) launch.tile_hints->push_back({name, advice});
  }
  return launch;
}

class FileOp final : public plan::Op, plan::Foreign {
 public:
  FileOp(Json description, Callback callback) : description_(std::move(description)), callback_(callback) {
    for (const Json& values : description_.at("tilings")) tilings_.push_back(tiling_of(values));
    for (const Json& buffer : description_.at("buffers"))
      buffers_.push_back(read_buffer(buffer, description_.at("tolerance")));
    for (const Json& name : description_.at("needs")) needs_.push_back(arch::parse_feature(name.get<std::string>()));
    const Json& work = description_.at("work");
    work_ = {.flops = work.value("flops", 0.0),
             .bytes = work.value("bytes", description_.at("tensor_bytes").get<double>()),
             .unit = work.contains("unit") ? arch::parse_unit(work.at("unit").get<std::string>())
                                           : spec::element(buffers_.at(0).type).unit,
             .knows_flops = work.contains("flops")};
  }

  [[nodiscard]] std::string name() const override { return description_.at("name"); }
  [[nodiscard]] std::string describe() const override { return description_.at("problem"); }
  [[nodiscard]] arch::Work work() const override { return work_; }
  [[nodiscard]] arch::Work least_work() const override {
    return {work_.flops, description_.at("work").value("bytes", plan::written_bytes(buffers_)), work_.unit};
  }

  [[nodiscard]] std::vector<plan::Tiling> tilings() const override { return tilings_; }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& card) const override {
    const auto valid =
        std::ranges::find_if(tilings_, [&](const auto& one) { return accepts(one, *card.architecture); });
    return valid == tilings_.end() ? tilings_.at(0) : *valid;
  }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const override {
    if (auto lack = arch::feature_refusal(architecture, needs_)) return lack;
    const Json reason =
        tell(callback_, {{"verb", "refusal"}, {"tiling", json_of(tiling)}, {"limits", limits_of(architecture)}});
    return reason.is_null() ? std::nullopt : std::optional(reason.get<std::string>());
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& card) const override {
    const auto built = launches_.find({card.name, tiling.to_string()});
    return {tiling, built == launches_.end() ? std::vector<plan::Launch>{} : built->second};
  }

  [[nodiscard]] std::string problem_class() const override { return tell(callback_, {{"verb", "problem_class"}}); }
  /// It is stored with the winner, and lets a program work the class out again.
  [[nodiscard]] std::string unlisted_sources(const plan::Tiling& /*tiling*/,
                                             const arch::Card& /*card*/) const override {
    return description_.at("manifest").dump();
  }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override { return buffers_; }
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"the file's"}; }
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses buffers, Stream /*stream*/) const override {
    gpu::synchronize_device();
    tell(callback_, {{"verb", "fill"},
                     {"card", json_of(gpu::current_device().card)},
                     {"seed", seed == measure::kDecoySeed ? Json() : Json(seed)},
                     {"addresses", numbers(buffers)}});
  }
  [[nodiscard]] bool has_reference() const override { return description_.at("has_reference"); }
  void reference(plan::Addresses /*buffers*/, plan::Addresses expected, Stream /*stream*/) const override {
    tell(callback_, {{"verb", "reference"}, {"addresses", numbers(expected)}});
  }
  void launch(const plan::Prepared& prepared, plan::Addresses buffers, Workspace /*workspace*/,
              Stream stream) const override {
    tell(callback_, {{"verb", "launch"},
                     {"addresses", numbers(buffers)},
                     {"tiling", prepared.plan.is_reference ? Json() : json_of(prepared.plan.tiling)},
                     {"is_captured", gpu::is_capturing(stream)},
                     {"stream", reinterpret_cast<std::uintptr_t>(stream)}});
  }

  [[nodiscard]] const Foreign* foreign() const override { return this; }

 private:
  void expect(std::span<const plan::Tiling> tilings, const arch::Card& card) const override {
    Json all = Json::array();
    for (const plan::Tiling& tiling : tilings) all.push_back(json_of(tiling));
    tell(callback_, {{"verb", "expect"}, {"tilings", all}, {"card", json_of(card)}});
  }

  [[nodiscard]] std::optional<plan::BuildFailure> build(const plan::Tiling& tiling,
                                                        const arch::Card& card) const override {
    const Json built = tell(callback_, {{"verb", "build"}, {"tiling", json_of(tiling)}, {"card", json_of(card)}});
    if (built.contains("failure"))
      return plan::BuildFailure{built.at("failure"), built.at("details"), built.at("would_fail_again")};
    std::vector<plan::Launch> launches;
    for (const Json& kernel : built.at("kernels")) launches.push_back(launch_of(kernel, *card.architecture));
    launches_[{card.name, tiling.to_string()}] = std::move(launches);
    return std::nullopt;
  }

  void copy_outputs(plan::Addresses buffers, Copy direction) const override {
    tell(callback_,
         {{"verb", "copy_outputs"}, {"addresses", numbers(buffers)}, {"to_launch", direction == Copy::to_launch}});
  }

  Json description_;
  Callback callback_;
  std::vector<plan::Tiling> tilings_;
  std::vector<plan::Buffer> buffers_;
  std::vector<arch::Feature> needs_;
  arch::Work work_;
  mutable std::map<std::pair<std::string, std::string>, std::vector<plan::Launch>> launches_;  ///< by card and tiling
};

}  // namespace

Json command(const Json& request, Callback callback) {
  const auto read_python = [callback](const cli::Arguments& arguments) -> std::unique_ptr<plan::Op> {
    const auto device = arguments.options.find("--device");
    const arch::Card& card =
        device == arguments.options.end() ? workbench::nearest_card() : arch::find_card(device->second);
    const bool measures = arguments.command != cli::Command::plan && arguments.command != cli::Command::check;
    return std::make_unique<FileOp>(
        tell(callback,
             {{"verb", "describe"},
              {"path", arguments.target},
              {"settings", arguments.problem.empty() ? "" : arguments.problem.at("--set")},
              {"card", json_of(card)},
              {"measures", measures},
              {"is_worker", arguments.options.contains("--worker") || arguments.options.contains("--sanitized")},
              {"jobs", compile::job_count()},
              {"emulator", (base::resource_folder() / "libridgeline-emulator.so").string()}}),
        callback);
  };
  return cli::execute(request.at("words").get<std::vector<std::string>>(), targets::built_in_targets(),
                      {request.at("program"), read_python});
}

Json winners(const Json& request, Callback /*callback*/) {
  const gpu::DeviceScope scope(request.at("device").get<int>());
  const std::string op = request.at("op");
  // The shared store would miss what was tuned since this process first read it.
  plan::Store store(base::cache_folder() / "tuned", base::resource_folder() / "kernels");
  Json all = Json::array();
  for (const plan::Winner& winner : store.winners(gpu::current_device().card, op)) {
    // A spec of the same name has no manifest.
    if (const std::string manifest = winner.unlisted_sources.value_or(""); manifest.starts_with('{'))
      all.push_back({{"class", winner.problem_class}, {"manifest", manifest}, {"tiling", json_of(winner.tiling)}});
  }
  return all;
}

Json read_cubin(const Json& request, Callback /*callback*/) {
  const compile::Report report = cubin_of(request, arch::find_architecture(request.at("sm"))).first.report;
  return {{"registers", report.registers}, {"stack_bytes", report.stack_bytes}};
}

}  // namespace ridgeline::from_python
